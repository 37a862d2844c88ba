"""The key holder's part: making keys, and decrypting. No other role can import this module."""

from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.encryption import seal
from veilmatch.shared.encryption.checks import FORGED, Opener
from veilmatch.shared.encryption.formats import RESULT, SECRET_KEY, Product, PublicKey, Shape, Suite
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import Reason, RefusedError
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
    def _decryptor(self) -> seal.Native:
        return seal.engine(self.suite).decryptor(self.coefficients)

    def decrypt(self, coefficients: bytes, shape: Shape = RESULT) -> Integers:
        engine = seal.engine(self.suite)
        return engine.decrypt(self._decryptor, engine.load(coefficients, shape))


def generate_keys(suite: Suite) -> tuple[PublicKey, SecretKey]:
    public_coefficients, secret_coefficients = seal.engine(suite).generate_keys()
    public = PublicKey(suite=suite, coefficients=public_coefficients)
    return public, SecretKey(suite=suite, key_id=public.key_id, coefficients=secret_coefficients)


def open_products(key: SecretKey, layout: Layout, products: Iterable[Product]) -> Floats:
    """Returns the inner product with each template, where all are under one key. A forged probe is refused."""
    opener = Opener(layout)
    found = np.concatenate([opener.open(each, key.decrypt(each.coefficients, each.shape)) for each in products])
    if not opener.well_formed:
        raise RefusedError(FORGED, Reason.PROBE_REFUSED)
    return found
