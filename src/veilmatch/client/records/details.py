"""All that a client encrypts about a person, and the record that carries it to the server."""

import os
from datetime import datetime
from types import EllipsisType
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from google.protobuf.message import DecodeError

from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.shared import access, limits
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.pseudonyms import check_visible
from veilmatch.v1 import people_pb2

_SIZE_STEP = 128
_NONCE_BYTES = 12


class Details(NamedTuple):
    display_name: str = ""
    consent: str = ""


_NONE, _UNREADABLE = Details(), Details(consent="(The details do not open: they were altered.)")


def encrypt_details(keys: CollectionKeys, pseudonym: bytes, details: Details) -> bytes:
    """Returns nothing for empty details."""
    if not any(details):
        return b""
    message = people_pb2.Details(**details._asdict(), filler=b"")
    message.filler = bytes(-message.ByteSize() % _SIZE_STEP)
    return _encrypt(keys, pseudonym, message.SerializeToString())


def reencrypted(encrypted: bytes, old: CollectionKeys, pseudonym: bytes, new: CollectionKeys, renamed: bytes) -> bytes:
    return _encrypt(new, renamed, _decrypt(old, pseudonym, encrypted))


def open_details(keys: CollectionKeys, pseudonym: bytes, encrypted: bytes) -> Details:
    """Decrypts a person's details, or returns a note that they are unreadable.

    So details that some client has made up spoil no list, and the person can still be revoked.
    """
    if not encrypted:
        return _NONE
    try:
        message = people_pb2.Details.FromString(_decrypt(keys, pseudonym, encrypted))
    except (InvalidTag, ValueError, DecodeError):
        return _UNREADABLE
    return Details(message.display_name, message.consent)


def _encrypt(keys: CollectionKeys, pseudonym: bytes, content: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + keys.details_cipher.encrypt(nonce, content, pseudonym)


def _decrypt(keys: CollectionKeys, pseudonym: bytes, encrypted: bytes) -> bytes:
    return keys.details_cipher.decrypt(encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:], pseudonym)


class Changes(NamedTuple):
    """What is to be written to a record. An ellipsis leaves a field as it is."""

    display_name: str | EllipsisType | None = ...
    consent: str | EllipsisType | None = ...
    until: datetime | EllipsisType | None = ...

    @classmethod
    def given(cls, display_name: str | None, consent: str | None, until: datetime | None) -> "Changes":
        """Returns the changes of an enrolment, in which None leaves a field as it is."""
        return cls(*(... if each is None else each for each in (display_name, consent, until)))  # type: ignore[arg-type]

    @property
    def has_details(self) -> bool:
        return self.display_name is not ... or self.consent is not ...

    def details(self, earlier: Details) -> Details:
        return Details(
            _text(self.display_name, earlier.display_name, "a display name", limits.NAME_BYTES),
            _text(self.consent, earlier.consent, "a note of consent", limits.CONSENT_BYTES),
        )

    def seconds(self) -> int | None:
        """Returns 0 for no end, and None if the end stays as it is."""
        if self.until is ...:
            return None
        return 0 if self.until is None else access.in_seconds(access.check_until(self.until))


def _text(given: str | EllipsisType | None, earlier: str, what: str, most_bytes: int) -> str:
    if given is ...:
        return earlier
    if not isinstance(given := "" if given is None else given, str):
        raise InvalidInputError(f"{what} must be text, not {type(given).__name__}")
    if (size := len((text := given.strip()).encode(errors="surrogatepass"))) > most_bytes:
        raise InvalidInputError(f"{what} can take {most_bytes} bytes of UTF-8, not {size:,}")
    return check_visible(text, what)
