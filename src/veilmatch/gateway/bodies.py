"""The JSON that the gateway takes and gives. The OpenAPI document is made from these."""

import base64
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from veilmatch.client.sealed import Sealed
from veilmatch.inputs import samples
from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError, Reason
from veilmatch.shared.protocol.sealed import Purpose

Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_BYTES, description="At most 255 bytes of UTF-8.")]
_Token = Annotated[str, Field(description="The decision as a JWT, for a relying party.")]
_LONGEST_SEALED = 2**17


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, hide_input_in_errors=True)


class Sample(_Body):
    """Exactly one of the three."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1, "maxProperties": 1})

    embedding: list[float] | None = Field(
        default=None, min_length=limits.DIMENSIONS[0], max_length=limits.DIMENSIONS[-1], fail_fast=True
    )
    photo: str | None = Field(default=None, description="An image file in base64, or a data: URL of one.")
    sealed: str | None = Field(default=None, max_length=_LONGEST_SEALED, description="What `seal` returned.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.embedding, self.photo, self.sealed].count(None) != 2:
            raise ValueError("a sample has exactly one of embedding, photo and sealed")
        return self

    def for_sdk(self) -> samples.Sample | Sealed:
        """It is never text, which the SDK would take for the path of a file."""
        if self.photo is None:
            return (self.embedding or []) if self.sealed is None else Sealed(self.sealed)
        try:
            return base64.urlsafe_b64decode(self.photo.rpartition(",")[2] + "==")
        except ValueError:
            raise InvalidInputError("the photo is not in base64") from None


class _Query(_Body):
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


class Enroll(_Body):
    subject: Name
    samples: list[Sample] = Field(min_length=1, max_length=limits.TEMPLATES_PER_SUBJECT, fail_fast=True)
    replace: bool = Field(default=False, description="Delete the subject's earlier templates.")


class Verify(_Query):
    """It names either a subject or a group."""

    subject: Name | None = None
    group: Name | None = None
    sample: Sample

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.subject is None) == (self.group is None):
            raise ValueError("name either a subject or a group")
        return self


class Identify(_Query):
    sample: Sample
    limit: int = Field(default=5, ge=limits.CANDIDATES[0], le=limits.CANDIDATES[-1])


class Join(_Body):
    subject: Name
    group: Name


class Revoke(_Body):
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


class Enrolled(BaseModel):
    templates: int = Field(description="How many the subject now has.")
    pseudonym: str = Field(description="What stands for the subject in decisions, in hex.")


class Verified(BaseModel):
    accepted: bool
    token: _Token

    def padded(self) -> bytes:
        """Returns its JSON, whose size does not show the outcome to someone on the network."""
        return self.model_dump_json().encode() + b" " * self.accepted


class Identified(BaseModel):
    subjects: list[str] = Field(description="Best first. Empty for a stranger.")
    token: _Token

    def padded(self, limit: int) -> bytes:
        """Returns its JSON, filled up with spaces to the size that `limit` of the longest names would give it."""
        room = limit * (2 * limits.PSEUDONYM_BYTES[-1] + len('"",'))
        body, empty = (each.model_dump_json().encode() for each in (self, self.model_copy(update={"subjects": []})))
        return body.ljust(len(empty) + room)


class Joined(BaseModel):
    members: int = Field(description="How many the group now has.")


class Revoked(BaseModel):
    revoked: str


class Health(BaseModel):
    ready: bool


class Problem(BaseModel):
    """An error, as in RFC 9457. It is never a non-match. `reason` is stable, and `detail` is not."""

    title: str
    status: int
    detail: str
    reason: Reason
