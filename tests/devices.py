"""What a device does: it seals samples, and calls a gateway that runs as a process."""

import json
from contextlib import contextmanager

import httpx
import numpy as np

from veilmatch import Sealed
from veilmatch.client.decisions import DecisionKeys
from veilmatch.evaluation.simulation.deployment import ServiceProcess
from veilmatch.shared.protocol import sealed


def sealed_for(deployment, challenge, embedding=None, *, code=None):
    """A dishonest device chooses the `code` itself."""
    given, keys = sealed.Challenge.model_validate_json(json.dumps(challenge)), DecisionKeys.load(deployment.profile)
    if code is None:
        return Sealed(sealed.seal(np.asarray(embedding, float), given, [keys.server]))
    return Sealed(sealed.seal_code(code, given, [keys.server]))


@contextmanager
def gateway_of(profile, *options):
    with ServiceProcess("gateway", profile, "--listen", "127.0.0.1:0", *map(str, options)) as process:
        yield process.wait_for_address()


class Device:
    def __init__(self, url, api_key, collection, **options):
        headers = {"Authorization": f"Bearer {api_key}"}
        self.http = httpx.Client(
            base_url=f"{url}/v1/collections/{collection}/", headers=headers, timeout=60, trust_env=False, **options
        )
        self.body_bytes = 0

    def post(self, call, **body):
        response = self.http.post(call, json=body)
        self.body_bytes += len(response.request.content) + len(response.content)
        return response

    def __call__(self, call, **body):
        response = self.post(call, **body)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, call, **body):
        return problem(self.post(call, **body))


def problem(response):
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["reason"], response.json()["detail"]
