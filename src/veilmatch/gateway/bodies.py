"""The JSON that the gateway takes and gives. The OpenAPI document is made from these."""

import base64
from typing import Annotated, ClassVar, Self

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from veilmatch.client.health import Cause, Part
from veilmatch.gateway import request_warnings
from veilmatch.shared import limits
from veilmatch.shared.errors import Reason
from veilmatch.shared.protocol.sealed import Purpose

Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_BYTES)]
DisplayName = Annotated[str, Field(max_length=limits.NAME_BYTES)]
Consent = Annotated[str, Field(max_length=limits.CONSENT_BYTES)]
Time = Annotated[AwareDatetime, Field(strict=False)]
_LONGEST_SEALED = 2**17
_WARNING_BYTES = 256


def _decoded(photo: object) -> object:
    """Returns a photo's bytes. JSON has a photo as text, and a form has it as bytes already."""
    try:
        return base64.urlsafe_b64decode(photo.rpartition(",")[2] + "==") if isinstance(photo, str) else photo
    except ValueError:
        raise ValueError("it is not in base64") from None


_Photo = Annotated[bytes, BeforeValidator(_decoded), WithJsonSchema({"type": "string"})]


class Documented(BaseModel):
    """A model whose fields' docstrings become their descriptions in the OpenAPI document."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Body(Documented):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, hide_input_in_errors=True)

    most_samples: ClassVar[int] = 0
    """The most samples in a body.

    With one, the field is `sample`, and with more it is `samples`. The limits on the body follow from this.
    """
    most_bytes: ClassVar[int] = 2**14
    """The room for all that is not a sample."""


class Answer(Documented):
    """An answer that has nothing to report but any warnings."""

    warnings: list[str] = Field(default_factory=request_warnings.so_far, exclude_if=lambda found: not found)
    """What someone should look into, though the request was carried out. It is left out if empty."""


class Sample(Body):
    """A sample has exactly one of these three fields."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1, "maxProperties": 1})

    embedding: list[float] | None = Field(
        default=None, min_length=limits.DIMENSIONS[0], max_length=limits.DIMENSIONS[-1], fail_fast=True
    )
    """The numbers that an extractor made of a photo."""
    photo: _Photo | None = None
    """An image file in base64 or base64url, or its data: URL."""
    sealed: str | None = Field(default=None, max_length=_LONGEST_SEALED)
    """The text that `seal` returned on the device."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.embedding, self.photo, self.sealed].count(None) != 2:
            raise ValueError("a sample has exactly one of embedding, photo and sealed")
        return self


class _Query(Body):
    nonce: str | None = Field(default=None, min_length=limits.NONCE_BYTES[0], max_length=limits.NONCE_BYTES[-1])
    """The relying party's nonce, as text.

    If it is left out, a sealed sample keeps that of its challenge, and anything else gets a random one.
    """

    @property
    def nonce_bytes(self) -> bytes | None:
        return None if self.nonce is None else self.nonce.encode()


class Enroll(Body):
    most_samples = limits.TEMPLATES_PER_SUBJECT

    subject: Name
    """The person's name or id, in at most 255 bytes of UTF-8."""
    samples: list[Sample] = Field(min_length=1, max_length=limits.TEMPLATES_PER_SUBJECT, fail_fast=True)
    """Up to 16 samples of the person. Each becomes one template."""
    replace: bool = False
    """Whether to delete the subject's earlier templates."""
    display_name: DisplayName | None = None
    """The name to show for the person, if `subject` is an id."""
    consent: Consent | None = None
    """A note of the person's consent, in at most 500 bytes."""
    until: Time | None = None
    """When the subject is refused and then erased, in ISO 8601 with a zone."""
    force: bool = False
    """Whether to skip the checks against mixing people up. That needs the right `manage`."""


class Verify(_Query):
    """A verification names either a subject or a group."""

    most_samples = 1

    subject: Name | None = None
    """The subject whom the person claims to be."""
    group: Name | None = None
    """The group that the person claims to be in."""
    sample: Sample
    """The sample to compare."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.subject is None) == (self.group is None):
            raise ValueError("name either a subject or a group")
        return self


class Identify(_Query):
    most_samples = 1

    sample: Sample
    """The sample to search with."""
    limit: int = Field(default=5, ge=limits.CANDIDATES[0], le=limits.CANDIDATES[-1])
    """The most subjects to name. The default is 5."""


class Join(Body):
    subject: Name
    """The member's name or id."""
    group: Name
    """The group's name."""


class Revoke(Body):
    subject: Name
    """The name or id of the person to revoke."""


class AskChallenge(_Query):
    """A challenge to enrol names a subject, one to verify a subject or a group, and one to identify neither."""

    purpose: Purpose
    """The call that the sealed sample will be sent to."""
    subject: Name | None = None
    """The subject to enrol or verify."""
    group: Name | None = None
    """The group to verify against."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.group is not None and (self.purpose != "verify" or self.subject is not None):
            raise ValueError("a challenge for a group has the purpose verify, and names no subject")
        return self


class Enrolled(Answer):
    templates: int
    """How many templates the subject now has."""
    pseudonym: str
    """The pseudonym that stands for the subject in decisions, in hex."""


class Verified(Answer):
    accepted: bool
    """Whether the sample matched."""
    token: str
    """The signed decision as a JWT, for a relying party."""

    def filled(self) -> bytes:
        """Returns its JSON, whose size does not show the outcome to someone on the network."""
        return self.model_dump_json().encode() + b" " * self.accepted


class Identified(Answer):
    subjects: list[str]
    """The names of the subjects who match, best first. The list is empty for a stranger."""
    token: str
    """The signed decision as a JWT, for a relying party."""

    def filled(self, limit: int) -> bytes:
        """Returns its JSON, filled up with spaces to the size that `limit` of the longest names would give it.

        There is room for the warning that many matches bring.
        """
        room = limit * (2 * limits.PSEUDONYM_BYTES[-1] + len('"",')) + _WARNING_BYTES
        empty = self.model_copy(update={"subjects": [], "warnings": []})
        return self.model_dump_json().encode().ljust(len(empty.model_dump_json()) + room)


class Joined(Answer):
    members: int
    """How many members the group now has."""


class Revoked(Answer):
    revoked: str
    """The name of the subject or the credential that was revoked."""


class Health(Documented):
    ready: bool
    """Whether a device would get an answer now."""


class Fault(Documented):
    """One thing that keeps the gateway from answering devices."""

    part: Part
    """The program that is at fault."""
    cause: Cause
    """The kind of fault, for a program to act on."""
    detail: str
    """What is wrong, in words."""


class Problem(Documented):
    """An error, as in RFC 9457. It is never a non-match. `reason` is stable, and `detail` is not."""

    title: str
    """The name of the HTTP status."""
    status: int
    """The HTTP status, as a number."""
    detail: str
    """What went wrong, in words that may change between releases."""
    reason: Reason
    """The kind of error, for a program to act on."""
    faults: list[Fault] = Field(default=[], exclude_if=lambda found: not found)
    """What keeps the gateway from answering. Only the health check gives this."""
