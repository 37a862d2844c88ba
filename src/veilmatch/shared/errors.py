"""The one error tree. A message names the cause and the way out, and never holds a key or an embedding."""

from collections.abc import Sequence
from enum import StrEnum


class Reason(StrEnum):
    """Why something failed. These are the names of `ErrorReason` on the wire."""

    INVALID_INPUT = "INVALID_INPUT"
    UNKNOWN_COLLECTION = "UNKNOWN_COLLECTION"
    UNKNOWN_SUBJECT = "UNKNOWN_SUBJECT"
    UNKNOWN_GROUP = "UNKNOWN_GROUP"
    ALREADY_EXISTS = "ALREADY_EXISTS"
    KEY_MISMATCH = "KEY_MISMATCH"
    UNAUTHENTICATED = "UNAUTHENTICATED"
    RESULT_INVALID = "RESULT_INVALID"
    RESULT_EXPIRED = "RESULT_EXPIRED"
    RESULT_REPLAYED = "RESULT_REPLAYED"
    PROBE_REFUSED = "PROBE_REFUSED"
    UNAVAILABLE = "UNAVAILABLE"
    INTERNAL = "INTERNAL"
    UNKNOWN_MEMBER = "UNKNOWN_MEMBER"
    CONFLICT = "CONFLICT"
    NOT_ALLOWED = "NOT_ALLOWED"
    RATE_LIMITED = "RATE_LIMITED"
    OVERLOADED = "OVERLOADED"
    UNKNOWN_CREDENTIAL = "UNKNOWN_CREDENTIAL"
    UPGRADE_NEEDED = "UPGRADE_NEEDED"
    GATEWAY_REFUSED = "GATEWAY_REFUSED"
    SAMPLES_DIFFER = "SAMPLES_DIFFER"
    NOT_THE_SUBJECT = "NOT_THE_SUBJECT"
    DUPLICATE_FACE = "DUPLICATE_FACE"
    SIMILAR_NAME = "SIMILAR_NAME"
    TOO_MANY_TEMPLATES = "TOO_MANY_TEMPLATES"
    GROUP_STOPPED = "GROUP_STOPPED"


class VeilmatchError(Exception):
    """The base of every error that veilmatch raises on purpose. `reason` is stable; the message is not."""

    reason = Reason.INTERNAL

    def __init__(self, message: str, reason: Reason | None = None) -> None:
        super().__init__(message)
        if reason is not None:
            self.reason = reason


class InvalidInputError(VeilmatchError, ValueError):
    """A sample, file, name or argument cannot be used."""

    reason = Reason.INVALID_INPUT


class UnusablePhotoError(InvalidInputError):
    """A photo cannot be decoded, or does not show exactly one face that can be recognised. Another photo may do."""


class ModelError(InvalidInputError):
    """An extractor's model, or a library that it needs, cannot be had or loaded. No other photo will do better."""


class NotFoundError(InvalidInputError):
    """There is no such collection, subject, group, member or credential."""


class AlreadyExistsError(InvalidInputError):
    """Something of that name exists."""

    reason = Reason.ALREADY_EXISTS


class MismatchError(InvalidInputError):
    """The samples of an enrolment do not match each other, or the subject whom they are for. Nothing was stored."""

    reason = Reason.NOT_THE_SUBJECT


class DuplicateError(InvalidInputError):
    """A new subject's sample matches people who are enrolled. `subjects` names them if the caller may search."""

    reason = Reason.DUPLICATE_FACE

    def __init__(self, message: str, reason: Reason | None = None, subjects: Sequence[str] = ()) -> None:
        super().__init__(message, reason)
        self.subjects = list(subjects)


class SimilarNameError(InvalidInputError):
    """A new name looks like that of `subject`, who is enrolled."""

    reason = Reason.SIMILAR_NAME

    def __init__(self, message: str, reason: Reason | None = None, subject: str = "") -> None:
        super().__init__(message, reason)
        self.subject = subject


class ServiceError(VeilmatchError):
    """A service failed or refused. This is never a non-match."""


class UnavailableError(ServiceError):
    """A service cannot be reached or cannot answer now. Trying again later may help."""

    reason = Reason.UNAVAILABLE


class RefusedError(ServiceError):
    """A service will not act on this credential, key, result or probe."""


class RateLimitedError(RefusedError):
    """The credential has had too many attempts. `retry_after` is the seconds until the next."""

    reason = Reason.RATE_LIMITED

    def __init__(self, message: str, reason: Reason | None = None, retry_after: int = 0) -> None:
        super().__init__(message, reason)
        self.retry_after = retry_after


class InvalidDecisionError(VeilmatchError):
    """A decision is forged or stale, or answers another question."""

    reason = Reason.RESULT_INVALID


class NoMatchError(InvalidDecisionError):
    """A decision is genuine, and says no."""


ON_THE_WIRE: dict[Reason, tuple[str, type[VeilmatchError]]] = {
    Reason.INVALID_INPUT: ("INVALID_ARGUMENT", InvalidInputError),
    Reason.UNKNOWN_COLLECTION: ("NOT_FOUND", NotFoundError),
    Reason.UNKNOWN_SUBJECT: ("NOT_FOUND", NotFoundError),
    Reason.UNKNOWN_GROUP: ("NOT_FOUND", NotFoundError),
    Reason.UNKNOWN_MEMBER: ("NOT_FOUND", NotFoundError),
    Reason.CONFLICT: ("ABORTED", UnavailableError),
    Reason.ALREADY_EXISTS: ("ALREADY_EXISTS", AlreadyExistsError),
    Reason.KEY_MISMATCH: ("FAILED_PRECONDITION", RefusedError),
    Reason.UNAUTHENTICATED: ("UNAUTHENTICATED", RefusedError),
    Reason.GATEWAY_REFUSED: ("UNAUTHENTICATED", RefusedError),
    Reason.RESULT_INVALID: ("PERMISSION_DENIED", RefusedError),
    Reason.RESULT_EXPIRED: ("FAILED_PRECONDITION", RefusedError),
    Reason.RESULT_REPLAYED: ("FAILED_PRECONDITION", RefusedError),
    Reason.PROBE_REFUSED: ("PERMISSION_DENIED", RefusedError),
    Reason.UNAVAILABLE: ("UNAVAILABLE", UnavailableError),
    Reason.NOT_ALLOWED: ("PERMISSION_DENIED", RefusedError),
    Reason.RATE_LIMITED: ("RESOURCE_EXHAUSTED", RateLimitedError),
    Reason.OVERLOADED: ("RESOURCE_EXHAUSTED", UnavailableError),
    Reason.UNKNOWN_CREDENTIAL: ("NOT_FOUND", NotFoundError),
    Reason.UPGRADE_NEEDED: ("FAILED_PRECONDITION", RefusedError),
    Reason.SAMPLES_DIFFER: ("FAILED_PRECONDITION", MismatchError),
    Reason.NOT_THE_SUBJECT: ("FAILED_PRECONDITION", MismatchError),
    Reason.DUPLICATE_FACE: ("ALREADY_EXISTS", DuplicateError),
    Reason.SIMILAR_NAME: ("ALREADY_EXISTS", SimilarNameError),
    Reason.TOO_MANY_TEMPLATES: ("INVALID_ARGUMENT", InvalidInputError),
    Reason.GROUP_STOPPED: ("FAILED_PRECONDITION", InvalidInputError),
    Reason.INTERNAL: ("INTERNAL", ServiceError),
}
"""For each reason, the gRPC status that a service sends and the class that the SDK raises."""
