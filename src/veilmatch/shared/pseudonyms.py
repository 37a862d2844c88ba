"""Names never reach the server: two leaked databases could be joined by name, whatever protects the templates."""

import unicodedata
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.keys import Key

Kind = Literal["subject", "group", "member"]
_BLOCK = 64
"""Names are padded to a multiple of this, since their lengths would help to join databases too."""


def clean_name(name: str) -> str:
    """The one spelling of a name, however its accents were typed and whatever spaces surround it."""
    if not isinstance(name, str):
        raise InvalidInputError(f"a name must be text, not {type(name).__name__}")
    cleaned = unicodedata.normalize("NFC", name.strip())
    try:
        size = len(cleaned.encode())
    except UnicodeEncodeError:
        raise InvalidInputError("a name holds bytes that are not text; check the terminal's encoding") from None
    if not 1 <= size <= limits.NAME_BYTES:
        raise InvalidInputError(f"a name must take 1 to {limits.NAME_BYTES} bytes of UTF-8, not {size}")
    return cleaned


class Pseudonyms:
    """Stable within one collection, unrelated between collections, and reversible with the key."""

    def __init__(self, collection_key: Key) -> None:
        self._cipher = AESSIV(collection_key.derive("pseudonym").secret)

    def hide(self, kind: Kind, name: str, *within: bytes) -> bytes:
        marked = clean_name(name).encode() + b"\x80"
        return self._cipher.encrypt(marked + bytes(-len(marked) % _BLOCK), [kind.encode(), *within])

    def name_of(self, kind: Kind, pseudonym: bytes, *within: bytes) -> str | None:
        """Returns None unless the pseudonym was made with this key, for this kind."""
        try:
            return self._cipher.decrypt(pseudonym, [kind.encode(), *within]).rstrip(b"\0")[:-1].decode()
        except (InvalidTag, UnicodeDecodeError):
            return None

    def reveal(self, kind: Kind, pseudonym: bytes, *within: bytes) -> str:
        """A pseudonym that some client made up is given in hex, so that it spoils no list and can be revoked."""
        return self.name_of(kind, pseudonym, *within) or pseudonym.hex()
