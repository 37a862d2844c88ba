"""The JSON that the gateway takes and gives. The OpenAPI document is made from these."""

import base64
from typing import Annotated, ClassVar, Self

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from veilmatch.client.health import Cause, Part
from veilmatch.gateway import request_warnings
from veilmatch.shared import limits
from veilmatch.shared.errors import Reason
from veilmatch.shared.protocol.sealed import Purpose

Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_BYTES, description="At most 255 bytes of UTF-8.")]
DisplayName = Annotated[str, Field(max_length=limits.NAME_BYTES)]
Consent = Annotated[str, Field(max_length=limits.CONSENT_BYTES, description="A note of the person's consent.")]
Time = Annotated[AwareDatetime, Field(strict=False, description="In ISO 8601, with a zone.")]
_Token = Annotated[str, Field(description="The decision as a JWT, for a relying party.")]
_LONGEST_SEALED = 2**17
_WARNING_BYTES = 256


def _decoded(photo: object) -> object:
    """JSON has a photo as text, and a form has it as bytes already."""
    try:
        return base64.urlsafe_b64decode(photo.rpartition(",")[2] + "==") if isinstance(photo, str) else photo
    except ValueError:
        raise ValueError("it is not in base64") from None


_Photo = Annotated[bytes, BeforeValidator(_decoded), WithJsonSchema({"type": "string"})]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, hide_input_in_errors=True)

    most_samples: ClassVar[int] = 0
    """With one, the field is `sample`, and with more it is `samples`. The limits on the body follow from this."""
    most_bytes: ClassVar[int] = 2**14
    """The room for all that is not a sample."""


class Answer(BaseModel):
    warnings: list[str] = Field(
        default_factory=request_warnings.so_far,
        exclude_if=lambda found: not found,
        description="What someone should look into, though the request was carried out. It is left out if empty.",
    )


class Sample(Body):
    """Exactly one of the three."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1, "maxProperties": 1})

    embedding: list[float] | None = Field(
        default=None, min_length=limits.DIMENSIONS[0], max_length=limits.DIMENSIONS[-1], fail_fast=True
    )
    photo: _Photo | None = Field(default=None, description="An image file in base64 or base64url, or its data: URL.")
    sealed: str | None = Field(default=None, max_length=_LONGEST_SEALED, description="What `seal` returned.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.embedding, self.photo, self.sealed].count(None) != 2:
            raise ValueError("a sample has exactly one of embedding, photo and sealed")
        return self


class _Query(Body):
    nonce: str | None = Field(
        default=None,
        min_length=limits.NONCE_BYTES[0],
        max_length=limits.NONCE_BYTES[-1],
        description="The relying party's nonce, as text. If it is left out, a sealed sample keeps that of its "
        "challenge, and anything else gets a random one.",
    )

    @property
    def nonce_bytes(self) -> bytes | None:
        return None if self.nonce is None else self.nonce.encode()


class Enroll(Body):
    most_samples = limits.TEMPLATES_PER_SUBJECT

    subject: Name
    samples: list[Sample] = Field(min_length=1, max_length=limits.TEMPLATES_PER_SUBJECT, fail_fast=True)
    replace: bool = Field(default=False, description="Delete the subject's earlier templates.")
    display_name: DisplayName | None = None
    consent: Consent | None = None
    until: Time | None = Field(default=None, description="When the subject is refused, and then erased.")
    force: bool = Field(default=False, description="Skip the checks against mixing people up. It needs `manage`.")


class Verify(_Query):
    """It names either a subject or a group."""

    most_samples = 1

    subject: Name | None = None
    group: Name | None = None
    sample: Sample

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.subject is None) == (self.group is None):
            raise ValueError("name either a subject or a group")
        return self


class Identify(_Query):
    most_samples = 1

    sample: Sample
    limit: int = Field(default=5, ge=limits.CANDIDATES[0], le=limits.CANDIDATES[-1])


class Join(Body):
    subject: Name
    group: Name


class Revoke(Body):
    subject: Name


class AskChallenge(_Query):
    """To enrol it names a subject, to verify a subject or a group, and to identify neither."""

    purpose: Purpose
    subject: Name | None = None
    group: Name | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.group is not None and (self.purpose != "verify" or self.subject is not None):
            raise ValueError("a challenge for a group has the purpose verify, and names no subject")
        return self


class Enrolled(Answer):
    templates: int = Field(description="How many the subject now has.")
    pseudonym: str = Field(description="What stands for the subject in decisions, in hex.")


class Verified(Answer):
    accepted: bool
    token: _Token

    def filled(self) -> bytes:
        """Returns its JSON, whose size does not show the outcome to someone on the network."""
        return self.model_dump_json().encode() + b" " * self.accepted


class Identified(Answer):
    subjects: list[str] = Field(description="Best first. Empty for a stranger.")
    token: _Token

    def filled(self, limit: int) -> bytes:
        """Returns its JSON, filled up with spaces to the size that `limit` of the longest names would give it.

        There is room for the warning that many matches bring.
        """
        room = limit * (2 * limits.PSEUDONYM_BYTES[-1] + len('"",')) + _WARNING_BYTES
        empty = self.model_copy(update={"subjects": [], "warnings": []})
        return self.model_dump_json().encode().ljust(len(empty.model_dump_json()) + room)


class Joined(Answer):
    members: int = Field(description="How many the group now has.")


class Revoked(Answer):
    revoked: str


class Health(BaseModel):
    ready: bool


class Fault(BaseModel):
    part: Part
    cause: Cause
    detail: str


class Problem(BaseModel):
    """An error, as in RFC 9457. It is never a non-match. `reason` is stable, and `detail` is not."""

    title: str
    status: int
    detail: str
    reason: Reason
    faults: list[Fault] = Field(
        default=[], exclude_if=lambda found: not found, description="Only from the health check."
    )
