"""Names never reach the server: two leaked databases could be joined by name, whatever protects the templates."""

import hmac
import re
import unicodedata
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.keys import Key

Kind = Literal["subject", "group", "member"]
_SIZE_STEP = 64
"""Names are filled up to a multiple of this, since their lengths would help to join databases too."""
_BLANK = "\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0\ufffc"
"""These characters show nothing, though Unicode counts them as letters, marks or symbols."""
_SHAPING = re.compile("[\u200c\u200d\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
"""Joiners and variation selectors. Persian, Indic, Mongolian and Japanese names need them after a letter."""
_FIRST_SHAPED_LETTER = "\u0600"
_LOOK_ALIKES = str.maketrans(
    "\u0430\u0432\u0435\u043a\u043c\u043d\u043e\u0440\u0441\u0442\u0443\u0445\u0455\u0456\u0458"  # Cyrillic
    "\u03b1\u03b2\u03b5\u03b6\u03b7\u03b9\u03ba\u03bc\u03bd\u03bf\u03c1\u03c4\u03c5\u03c7"  # Greek
    "\u2010\u2012\u2013\u2014\u2212\u2018\u2019\u02bc",
    "abekmhopctyxsij" + "abezhikmnoptyx" + "-----'''",
)


def clean_name(name: str) -> str:
    """Returns the one spelling of a name, however its accents were typed and whatever spaces surround it."""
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


def check_visible(text: str, what: str = "a name") -> str:
    """Refuses characters that a reader would not see.

    Only new names are checked, since stored ones must keep working.
    """
    for before, each in zip(" " + text, "" if text.isascii() and text.isprintable() else text, strict=False):
        shapes = _SHAPING.match(each) and before >= _FIRST_SHAPED_LETTER and unicodedata.category(before)[0] in "LM"
        if _is_invisible(each) and not shapes:
            raise InvalidInputError(
                f"{what} cannot hold a control or invisible character, and {text[:60]!a} has U+{ord(each):04X}; "
                "type it again"
            )
    return text


def folded(name: str) -> str:
    """Returns what is left of a name without its case, its spaces, and the differences that a reader would miss."""
    if not (name.isascii() and name.isprintable()):
        name = unicodedata.normalize("NFKC", "".join(each for each in name if not _is_invisible(each)))
        name = unicodedata.normalize("NFD", name.casefold()).translate(_LOOK_ALIKES)
    return "".join(name.lower().split())


def under_a_former_key(key: bytes, name: str, kind: Kind = "subject") -> bytes:
    """Returns the pseudonym that a subject or a group had before its collection's secret was replaced."""
    return AESSIV(key).encrypt(_filled(name), [kind.encode()])


def _filled(name: str) -> bytes:
    marked = clean_name(name).encode() + b"\x80"
    return marked + bytes(-len(marked) % _SIZE_STEP)


def _is_invisible(character: str) -> bool:
    unseen = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    return unseen or character in _BLANK or bool(_SHAPING.match(character))


class Pseudonyms:
    """One collection's pseudonyms. They are stable, unrelated to another collection's, and reversible with the key."""

    def __init__(self, collection_key: Key) -> None:
        self.key = collection_key.derive("pseudonym").secret
        self._cipher = AESSIV(self.key)
        self._likeness_key = collection_key.derive("likeness")

    def likeness(self, name: str) -> bytes:
        """Returns a keyed hash that names which look alike share, so the server can find them without reading them."""
        return hmac.digest(self._likeness_key.secret, folded(name).encode(), "sha256")[: limits.ID_BYTES]

    def hide(self, kind: Kind, name: str, *within: bytes) -> bytes:
        return self._cipher.encrypt(_filled(name), [kind.encode(), *within])

    def name_of(self, kind: Kind, pseudonym: bytes, *within: bytes) -> str | None:
        """Returns the name behind a pseudonym, or None unless the pseudonym was made with this key, for this kind."""
        try:
            return self._cipher.decrypt(pseudonym, [kind.encode(), *within]).rstrip(b"\0")[:-1].decode()
        except (InvalidTag, UnicodeDecodeError):
            return None

    def reveal(self, kind: Kind, pseudonym: bytes, *within: bytes) -> str:
        """Returns the name behind a pseudonym.

        One that some client made up is given in hex, so that it spoils no list and can be revoked.
        """
        return self.name_of(kind, pseudonym, *within) or pseudonym.hex()
