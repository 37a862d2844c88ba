"""Turns every error into `application/problem+json`. No answer repeats a sample or names a service's address."""

import json
import logging
from collections.abc import Sequence
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from veilmatch.gateway.bodies import Fault, Problem
from veilmatch.gateway.decision_log import NotRecordedError
from veilmatch.shared.errors import ON_THE_WIRE, ModelError, RateLimitedError, Reason, VeilmatchError

MEDIA_TYPE = "application/problem+json"
_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "FAILED_PRECONDITION": 409,
    "RESOURCE_EXHAUSTED": 503,
    "UNAVAILABLE": 503,
    "INTERNAL": 502,
}
OWN_WORDS = {
    Reason.UNAUTHENTICATED: "the API key is missing, unknown, revoked or expired; send `Authorization: Bearer KEY`, "
    "with a key from `veilmatch access issue --api-key`",
    Reason.GATEWAY_REFUSED: "the services refuse this gateway's own credential, so it serves no API key; its operator "
    "must give it a new profile, from `veilmatch access issue --right gateway`",
    Reason.UNAVAILABLE: "a service behind the gateway cannot answer now; try again shortly",
    Reason.INTERNAL: "the gateway or a service behind it failed; the gateway's log says why",
}
_NO_MODEL = "the gateway cannot load this collection's model, so no photo will do for now; its log says why"
_log = logging.getLogger(__name__)


class ProblemResponse(Response):
    media_type = MEDIA_TYPE

    def __init__(
        self,
        status: int,
        reason: Reason,
        detail: str,
        headers: dict[str, str] | None = None,
        faults: Sequence[Fault] = (),
    ) -> None:
        problem = Problem(
            title=HTTPStatus(status).phrase, status=status, detail=detail, reason=reason, faults=list(faults)
        )
        super().__init__(json.dumps(problem.model_dump()), status, headers)
        self.reason = reason


def problem_of(request: Request, error: Exception) -> ProblemResponse:
    match error:
        case RateLimitedError():
            return ProblemResponse(429, error.reason, str(error), {"Retry-After": str(error.retry_after)})
        case ModelError() | NotRecordedError():
            _log.error("%s", error)
            detail = _NO_MODEL if isinstance(error, ModelError) else str(error)
            return ProblemResponse(503, Reason.UNAVAILABLE, detail, {"Retry-After": "5"})
        case VeilmatchError(reason=Reason.GATEWAY_REFUSED):  # A 401 would tell the device that its key is bad.
            _log.error("%s", error)
            return ProblemResponse(503, error.reason, OWN_WORDS[error.reason])
        case VeilmatchError(reason=reason):
            if (status := _STATUSES[ON_THE_WIRE[reason][0]]) >= 500:
                _log.warning("%s", error)
            headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
            return ProblemResponse(status, reason, OWN_WORDS.get(reason, str(error)), headers)
        case RequestValidationError():
            fault = error.errors()[0]
            return ProblemResponse(400, Reason.INVALID_INPUT, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}")
        case HTTPException():
            return ProblemResponse(error.status_code, Reason.INVALID_INPUT, error.detail, dict(error.headers or {}))
    _log.error("a request failed", exc_info=error)
    return ProblemResponse(500, Reason.INTERNAL, OWN_WORDS[Reason.INTERNAL])
