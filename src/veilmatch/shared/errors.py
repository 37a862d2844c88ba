"""The one error tree. A message names the cause and the way out, and never holds a key or an embedding."""

from collections.abc import Sequence
from enum import StrEnum


class Reason(StrEnum):
    """A stable code for the cause of a failure. The names are those of `ErrorReason` on the wire."""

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
    """Raised when a sample, file, name or argument cannot be used."""

    reason = Reason.INVALID_INPUT


class UnusablePhotoError(InvalidInputError):
    """Raised when a photo cannot be decoded, or does not show exactly one recognisable face. Another photo may do."""


class ModelError(InvalidInputError):
    """Raised when an extractor's model or library cannot be had or loaded. No other photo will do better."""


class NotFoundError(InvalidInputError):
    """Raised when there is no such collection, subject, group, member or credential."""


class AlreadyExistsError(InvalidInputError):
    """Raised when a collection, subject, group, member or credential of that name exists already."""

    reason = Reason.ALREADY_EXISTS


class MismatchError(InvalidInputError):
    """Raised when an enrolment's samples do not match each other, or the subject they are for. Nothing is stored."""

    reason = Reason.NOT_THE_SUBJECT


class DuplicateError(InvalidInputError):
    """Raised when a new subject's sample matches enrolled people. `subjects` names them if the caller may search."""

    reason = Reason.DUPLICATE_FACE

    def __init__(self, message: str, reason: Reason | None = None, subjects: Sequence[str] = ()) -> None:
        super().__init__(message, reason)
        self.subjects = list(subjects)


class SimilarNameError(InvalidInputError):
    """Raised when a new name looks like the name of someone who is enrolled. `subject` is that person."""

    reason = Reason.SIMILAR_NAME

    def __init__(self, message: str, reason: Reason | None = None, subject: str = "") -> None:
        super().__init__(message, reason)
        self.subject = subject


class ServiceError(VeilmatchError):
    """Raised when a service fails or refuses. It never stands for a non-match."""


class UnavailableError(ServiceError):
    """Raised when a service cannot be reached or cannot answer now. Trying again later may help."""

    reason = Reason.UNAVAILABLE


class RefusedError(ServiceError):
    """Raised when a service will not act on this credential, key, result or probe."""


class RateLimitedError(RefusedError):
    """Raised when the credential has made too many attempts. It may try again in `retry_after` seconds."""

    reason = Reason.RATE_LIMITED

    def __init__(self, message: str, reason: Reason | None = None, retry_after: int = 0) -> None:
        super().__init__(message, reason)
        self.retry_after = retry_after


class InvalidDecisionError(VeilmatchError):
    """Raised when a decision is forged, is too old, or answers another question than the one that was asked."""

    reason = Reason.RESULT_INVALID


class NoMatchError(InvalidDecisionError):
    """Raised when a decision that is checked is genuine, but is not a match."""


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
