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
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import zstandard
from tenseal import sealapi

from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import FRESH, PUBLIC_KEY, ROTATION_STEPS, SECRET_KEY, SLOTS, Shape, Suite
from veilmatch.shared.errors import InvalidInputError

Native = Any
"""One of SEAL's objects."""

_BFV, _BGV = 1, 3  # The binding has no name for BGV.
_HEADER = struct.Struct("<HBBBBHQ")


class Engine:
    """One suite's context with SEAL's evaluator."""

    def __init__(self, suite: Suite) -> None:
        if not Path("/dev/fd").is_dir():
            raise InvalidInputError(
                "encryption needs /dev/fd, which this system lacks; on Windows, run veilmatch in WSL or in a container"
            )
        parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE(_BGV if suite.is_bgv else _BFV))
        parameters.set_poly_modulus_degree(SLOTS)
        parameters.set_coeff_modulus([sealapi.Modulus(prime) for prime in suite.primes])
        parameters.set_plain_modulus(sealapi.Modulus(suite.plain_modulus))
        self._context = sealapi.SEALContext(parameters, True, sealapi.SEC_LEVEL_TYPE.TC128)
        self._encoder = sealapi.BatchEncoder(self._context)
        self._suite = suite
        self.levels = {
            3: self._context.key_parms_id(),
            2: self._context.first_parms_id(),
            1: self._context.last_parms_id(),
        }
        self.evaluator: Native = sealapi.Evaluator(self._context)

    def generate_keys(self) -> tuple[bytes, bytes]:
        """Returns the coefficients of a new public key and of its secret key."""
        generator, public = sealapi.KeyGenerator(self._context), sealapi.PublicKey()
        generator.create_public_key(public)
        return self.dump(public, PUBLIC_KEY), self.dump(generator.secret_key(), SECRET_KEY)

    def rotation_keys(self, secret: bytes) -> bytes:
        """Returns two polynomials, shaped like a public key, for each step and each of a ciphertext's two primes."""
        elements, keys = [pow(3, step, 2 * SLOTS) for step in ROTATION_STEPS], sealapi.GaloisKeys()
        sealapi.KeyGenerator(self._context, self._secret_key(secret)).create_galois_keys(elements, keys)
        return b"".join(self.dump(part, PUBLIC_KEY) for element in elements for part in keys.key(element))

    def decryptor(self, secret: bytes) -> Native:
        return sealapi.Decryptor(self._context, self._secret_key(secret))

    def decrypt(self, decryptor: Native, ciphertext: Native) -> Integers:
        """Returns the slots, each from 0 to the plain modulus."""
        plain = sealapi.Plaintext()
        decryptor.decrypt(ciphertext, plain)
        return np.array(array("L", self._encoder.decode_uint64(plain)), np.int64)

    def empty(self) -> Native:
        return sealapi.Ciphertext()

    def load(self, coefficients: bytes, shape: Shape = FRESH) -> Native:
        """Loads a ciphertext from coefficients in NTT form. For BFV it undoes the NTT, as SEAL requires."""
        suite = self._suite
        # Dropping a prime multiplies BGV's plaintext by that prime's inverse, which SEAL undoes on decrypting.
        correction = pow(suite.primes[1], -1, suite.plain_modulus) if suite.is_bgv and shape.primes == 1 else 1
        level = self.levels[shape.primes]
        metadata = struct.pack("<4Q?QQQdQ", *level, True, shape.polynomials, SLOTS, shape.primes, 1.0, correction)
        native = self._load(sealapi.Ciphertext(), metadata, coefficients, _reused_file())
        if not suite.is_bgv:
            self.evaluator.transform_from_ntt_inplace(native)
        return native

    def dump(self, native: Native, shape: Shape = FRESH) -> bytes:
        with _anonymous_file() as file:
            native.save(_path(file))
            file.seek(_HEADER.size)
            saved = zstandard.ZstdDecompressor().decompressobj().decompress(file.read())
        return saved[-8 * shape.words :]

    def _secret_key(self, coefficients: bytes) -> Native:
        metadata = struct.pack("<4QQd", *self.levels[SECRET_KEY.primes], SECRET_KEY.words, 1.0)
        return self._load(sealapi.SecretKey(), metadata, coefficients, _anonymous_file())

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
def engine(suite: Suite) -> Engine:
    return Engine(suite)


def _header(size: int) -> bytes:
    """Returns SEAL 4.3's header for `size` uncompressed bytes."""
    return _HEADER.pack(0xA15E, _HEADER.size, 4, 3, 0, 0, _HEADER.size + size)


def _anonymous_file() -> IO[bytes]:
    """Returns a file that has a path but no name in any folder. On Linux it never leaves memory."""
    return os.fdopen(os.memfd_create("seal"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _path(file: IO[bytes]) -> str:
    return f"/dev/fd/{file.fileno()}"


@contextmanager
def _reused_file() -> Iterator[IO[bytes]]:
    """Yields one file for all ciphertexts, which load in half the time if the file has its pages already.

    Keys never go through it, so none is left in it.
    """
    lock, file = _file_of(os.getpid())
    with lock:
        yield file


@cache
def _file_of(process: int) -> tuple[AbstractContextManager[object], IO[bytes]]:
    return threading.Lock(), _anonymous_file()
