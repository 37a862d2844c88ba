"""A device that calls a gateway on this machine."""

import http.client
import importlib.util
import json
import time
from dataclasses import dataclass
from typing import Any

from veilmatch.client.client import Client
from veilmatch.evaluation.simulation.deployment import TIMEOUT_SECONDS
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError, UnavailableError
from veilmatch.shared.protocol import sealed

_IDLE_SECONDS = 60
"""A device connects again after this long, since the gateway closes a connection soon after."""


def check_gateway_is_installed() -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "psutil"))):
        raise InvalidInputError("this starts a gateway, which is not installed; run: pip install 'veilmatch[gateway]'")


@dataclass(frozen=True)
class Request:
    """One call of the gateway, with the bytes that it took and the times at which it began and ended."""

    call: str
    sent: dict[str, Any]
    answer: dict[str, Any]
    status: int
    sizes: tuple[int, int]
    times: tuple[float, float]


class Device:
    """A device that calls a gateway. It keeps one connection open, and makes one call at a time."""

    def __init__(self, address: str, api_key: str, admin: Client) -> None:
        self._connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=TIMEOUT_SECONDS)
        self._headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
        self._server_keys, self._used = admin._session.party.server_keys, 0.0

    def close(self) -> None:
        self._connection.close()

    def present(self, collection: str, call: str, whom: dict[str, str], face: Floats, *, seal: bool) -> list[Request]:
        """Enrols, verifies or identifies a face. The last of the requests has the answer."""
        made, sample = [], dict[str, object](embedding=face.tolist())
        if seal:
            made.append(self._post(collection, "challenge", {"purpose": call, **whom}))
            if made[0].status != http.client.OK:
                return made
            challenge = sealed.Challenge.model_validate_json(json.dumps(made[0].answer))
            sample = {"sealed": sealed.seal(face, challenge, self._server_keys)}
        body = {"samples": [sample]} if call == "enroll" else {"sample": sample}
        return [*made, self._post(collection, call, {**whom, **body})]

    def _post(self, collection: str, call: str, sent: dict[str, Any]) -> Request:
        body, start = json.dumps(sent, separators=(",", ":")).encode(), time.perf_counter()
        if start - self._used > _IDLE_SECONDS:
            self.close()
        self._used = start
        try:
            self._connection.request("POST", f"/v1/collections/{collection}/{call}", body, self._headers)
            content = (response := self._connection.getresponse()).read()
        except (OSError, http.client.HTTPException) as error:
            self.close()  # The next request connects again.
            raise UnavailableError(f"the gateway did not answer: {error}") from None
        times, sizes = (start, time.perf_counter()), (len(body), len(content) + len(response.headers.as_bytes()))
        return Request(call, sent, json.loads(content), response.status, sizes, times)
