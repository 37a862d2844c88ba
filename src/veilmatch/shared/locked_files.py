"""Secret files under a passphrase: scrypt, then AES-256-GCM."""

import os
from typing import Literal, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from pydantic import BaseModel, ConfigDict, Field

from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.keys import Key

VARIABLE = "VEILMATCH_PASSPHRASE"
_CONTEXT = b"locked file"


class Locked(BaseModel):
    """The content of a locked file. `lock` fixes scrypt's cost, so that a file cannot ask for more memory."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64", hide_input_in_errors=True)

    format: Literal[1] = 1
    lock: Literal["scrypt-17-8-1"] = "scrypt-17-8-1"
    salt: bytes = Field(min_length=16, max_length=16)
    sealed: bytes

    @classmethod
    def of(cls, content: bytes, passphrase: str) -> Self:
        salt = os.urandom(16)
        return cls(salt=salt, sealed=_key(passphrase, salt).encrypt(content, _CONTEXT))

    def open(self, passphrase: str | None) -> bytes:
        if not passphrase:
            raise InvalidInputError(f"it is locked; give its passphrase in {VARIABLE}")
        try:
            return _key(passphrase, self.salt).decrypt(self.sealed, _CONTEXT)
        except InvalidTag:
            raise InvalidInputError("the passphrase is wrong, or the file is damaged") from None


def _key(passphrase: str, salt: bytes) -> Key:
    return Key(Scrypt(salt, 32, n=2**17, r=8, p=1).derive(os.fsencode(passphrase)))
