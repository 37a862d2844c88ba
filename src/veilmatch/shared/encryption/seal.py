"""The only module that touches TenSEAL. It carries checked coefficient arrays into SEAL's objects and back.

The binding saves and loads by path only, never releases the GIL, and cannot pickle its objects.
"""

import os
import struct
import tempfile
import threading
from array import array
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import zstandard
from tenseal import sealapi

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import (
    FRESH,
    MASKED_CODE,
    PLAIN_MODULUS,
    PRIMES,
    PUBLIC_KEY,
    SECRET_KEY,
    SLOTS,
    PublicKey,
    Shape,
    Suite,
)
from veilmatch.shared.errors import InvalidInputError

Native = Any
"""One of SEAL's objects."""

_SCHEME_NUMBERS = {Suite.BFV: 1, Suite.BGV: 3}  # The binding has no name for BGV.
_HEADER = struct.Struct("<HBBBBHQ")


class Engine:
    """One suite's context over the first so many primes, with SEAL's evaluator."""

    def __init__(self, suite: Suite, primes: int = len(PRIMES)) -> None:
        if not Path("/dev/fd").is_dir():
            raise InvalidInputError(
                "encryption needs /dev/fd, which this system lacks; on Windows, run veilmatch in WSL or in a container"
            )
        parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE(_SCHEME_NUMBERS[suite]))
        parameters.set_poly_modulus_degree(SLOTS)
        parameters.set_coeff_modulus([sealapi.Modulus(prime) for prime in PRIMES[:primes]])
        parameters.set_plain_modulus(sealapi.Modulus(PLAIN_MODULUS))
        self._context = sealapi.SEALContext(parameters, True, sealapi.SEC_LEVEL_TYPE.TC128)
        self._encoder = sealapi.BatchEncoder(self._context)
        self._suite = suite
        self._key_shape = Shape(PUBLIC_KEY.polynomials, primes)
        self.levels = {
            3: self._context.key_parms_id(),
            2: self._context.first_parms_id(),
            1: self._context.last_parms_id(),
        }
        self.evaluator: Native = sealapi.Evaluator(self._context)

    def generate_keys(self) -> tuple[bytes, bytes]:
        """The coefficients of a public key and of its secret key."""
        generator, public = sealapi.KeyGenerator(self._context), sealapi.PublicKey()
        generator.create_public_key(public)
        return self.dump(public, PUBLIC_KEY), self.dump(generator.secret_key(), SECRET_KEY)

    def encryptor(self, coefficients: bytes) -> Native:
        """A public key is also one modulo fewer of its primes."""
        own = PUBLIC_KEY.view(coefficients)[:, : self._key_shape.primes].tobytes()
        key = self._load(sealapi.PublicKey(), self._metadata(self._key_shape, is_key=True), own, _anonymous_file())
        return sealapi.Encryptor(self._context, key)

    def decryptor(self, coefficients: bytes) -> Native:
        metadata = struct.pack("<4QQd", *self.levels[SECRET_KEY.primes], SECRET_KEY.words, 1.0)
        key = self._load(sealapi.SecretKey(), metadata, coefficients, _anonymous_file())
        return sealapi.Decryptor(self._context, key)

    def encode(self, slots: Integers) -> Native:
        plain = sealapi.Plaintext()
        self._encoder.encode((slots % PLAIN_MODULUS).tolist(), plain)
        return plain

    def decrypt(self, decryptor: Native, ciphertext: Native) -> Integers:
        """The slots, each from 0 to the plain modulus."""
        plain = sealapi.Plaintext()
        decryptor.decrypt(ciphertext, plain)
        return np.array(array("L", self._encoder.decode_uint64(plain)), np.int64)

    def empty(self) -> Native:
        return sealapi.Ciphertext()

    def load(self, coefficients: bytes, shape: Shape = FRESH) -> Native:
        return self._load(sealapi.Ciphertext(), self._metadata(shape), coefficients, _reused_file())

    def dump(self, native: Native, shape: Shape = FRESH) -> bytes:
        with _anonymous_file() as file:
            native.save(_path(file))
            file.seek(_HEADER.size)
            saved = zstandard.ZstdDecompressor().decompressobj().decompress(file.read())
        return saved[-8 * shape.words :]

    def _metadata(self, shape: Shape, *, is_key: bool = False) -> bytes:
        bgv = self._suite is Suite.BGV
        # Dropping a prime multiplies BGV's plaintext by that prime's inverse, which SEAL undoes on decrypting.
        correction = pow(PRIMES[1], -1, PLAIN_MODULUS) if bgv and shape.primes == 1 and not is_key else 1
        ntt_form = bgv or is_key
        level = self.levels[shape.primes]
        return struct.pack("<4Q?QQQdQ", *level, ntt_form, shape.polynomials, SLOTS, shape.primes, 1.0, correction)

    def _load(
        self, native: Native, metadata: bytes, coefficients: bytes, through: AbstractContextManager[IO[bytes]]
    ) -> Native:
        words = _header(8 + len(coefficients)) + struct.pack("<Q", len(coefficients) // 8)
        with through as file:
            file.seek(0)
            file.write(_header(len(metadata) + len(words) + len(coefficients)) + metadata + words)
            file.write(coefficients)
            file.flush()
            file.seek(0)
            native.load(self._context, _path(file))
        return native


@cache
def engine(suite: Suite, primes: int = len(PRIMES)) -> Engine:
    return Engine(suite, primes)


@lru_cache(maxsize=16)
def encryptor(key: PublicKey, primes: int = len(PRIMES)) -> Native:
    return engine(key.suite, primes).encryptor(key.coefficients)


def zero(key: PublicKey) -> Native:
    """A fresh encryption of zero."""
    native = sealapi.Ciphertext()
    encryptor(key).encrypt_zero(native)
    return native


def last_zero(key: PublicKey) -> bytes:
    """The coefficients of a fresh encryption of zero that has one prime left, as a result has.

    SEAL makes it modulo that prime alone, in half the time that it takes to drop another. Its noise is then four bits
    higher, which hides no less, and is below the rounding noise of a product.
    """
    native = sealapi.Ciphertext()
    encryptor(key, MASKED_CODE.primes).encrypt_zero(native)
    return engine(key.suite, MASKED_CODE.primes).dump(native, MASKED_CODE)


def _header(size: int) -> bytes:
    """SEAL 4.3's header for `size` uncompressed bytes."""
    return _HEADER.pack(0xA15E, _HEADER.size, 4, 3, 0, 0, _HEADER.size + size)


def _anonymous_file() -> IO[bytes]:
    """A file with a path but no name in any folder. On Linux it never leaves memory."""
    return os.fdopen(os.memfd_create("seal"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _path(file: IO[bytes]) -> str:
    return f"/dev/fd/{file.fileno()}"


@contextmanager
def _reused_file() -> Iterator[IO[bytes]]:
    """For ciphertexts, which load in half the time if their file has its pages already. No key is left in it."""
    lock, file = _file_of(os.getpid())
    with lock:
        yield file


@cache
def _file_of(process: int) -> tuple[AbstractContextManager[object], IO[bytes]]:
    return threading.Lock(), _anonymous_file()
