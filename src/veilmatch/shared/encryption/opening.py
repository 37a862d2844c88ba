"""The key holder's part: making keys, and decrypting. No other role can import this module."""

from functools import cached_property
from typing import Self

from pydantic import BaseModel, Field, model_validator

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption import library
from veilmatch.shared.encryption.formats import RESULT, SECRET_KEY, PublicKey, Shape, Suite
from veilmatch.shared.folders import MODEL_CONFIG


class SecretKey(BaseModel):
    model_config = MODEL_CONFIG

    suite: Suite
    key_id: bytes
    coefficients: bytes = Field(repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        SECRET_KEY.check(self.coefficients, "the decryption key")
        return self

    @cached_property
    def _decryptor(self) -> library.Native:
        return library.engine(self.suite).decryptor(self.coefficients)

    def decrypt(self, coefficients: bytes, shape: Shape = RESULT) -> Integers:
        engine = library.engine(self.suite)
        return engine.decrypt(self._decryptor, engine.load(shape.check(coefficients, "the result"), shape))

    def rotation_keys(self) -> bytes:
        """Makes new rotation keys. They are public, and any that were made before stay good."""
        return library.engine(self.suite).rotation_keys(self.coefficients)


def generate_keys(suite: Suite) -> tuple[PublicKey, SecretKey]:
    public_coefficients, secret_coefficients = library.engine(suite).generate_keys()
    public = PublicKey(suite=suite, coefficients=public_coefficients)
    return public, SecretKey(suite=suite, key_id=public.key_id, coefficients=secret_coefficients)
