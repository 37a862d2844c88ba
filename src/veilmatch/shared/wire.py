"""Conversions between protobuf messages and the encryption's own types. Parsing checks every bound."""

import numpy as np

from veilmatch.shared import limits
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import PLAIN_MODULUS, PUBLIC_KEY, Ciphertext, PublicKey, Suite
from veilmatch.shared.encryption.lanes import MOST_ROTATIONS, Arrangement, Layout
from veilmatch.shared.errors import InvalidInputError
from veilmatch.v1 import common_pb2, storage_pb2

SUITE_NUMBERS = {
    Suite.OLD_BGV: common_pb2.SUITE_BGV_8192,
    Suite.OLD_BFV: common_pb2.SUITE_BFV_8192,
    Suite.BGV: common_pb2.SUITE_BGV_8192_26,
    Suite.BFV: common_pb2.SUITE_BFV_8192_26,
}


def parse_suite(number: int) -> Suite:
    for suite, known in SUITE_NUMBERS.items():
        if number == known:
            return suite
    raise InvalidInputError(f"the encryption suite {number} is unknown")


def parse_ciphertext(message: storage_pb2.Ciphertext) -> Ciphertext:
    return Ciphertext(parse_suite(message.suite), message.key_id, message.coefficients)


def ciphertext_message(ciphertext: Ciphertext) -> storage_pb2.Ciphertext:
    return storage_pb2.Ciphertext(
        suite=SUITE_NUMBERS[ciphertext.suite], key_id=ciphertext.key_id, coefficients=ciphertext.coefficients
    )


def parse_public_key(message: common_pb2.PublicKey) -> PublicKey:
    coefficients = PUBLIC_KEY.check(message.coefficients, "the public key")
    return PublicKey(suite=parse_suite(message.suite), coefficients=coefficients)


def public_key_message(key: PublicKey, rotation_keys: bytes = b"") -> common_pb2.PublicKey:
    suite = SUITE_NUMBERS[key.suite]
    return common_pb2.PublicKey(suite=suite, coefficients=key.coefficients, rotation_keys=rotation_keys)


def parse_arrangement(message: common_pb2.Arrangement) -> Arrangement:
    width = limits.check_range("the code's length", message.code_length, range(2, limits.CODE_LENGTHS.stop))
    layout = Layout(width, message.signs)
    # A renewal sends its witness as one more template.
    most = MOST_ROTATIONS * layout.lanes if message.rotations else limits.TEMPLATES_PER_SUBJECT + 1
    count = limits.check_range("the number of templates", message.count, range(1, most + 1))
    if message.rotations not in (0, 1, layout.packed(count).rotations):
        raise InvalidInputError(f"{count:,} templates of this length do not lie in {message.rotations:,} diagonals")
    return Arrangement(layout, count, message.rotations)


def arrangement_message(arrangement: Arrangement) -> common_pb2.Arrangement:
    layout = arrangement.layout
    return common_pb2.Arrangement(
        code_length=layout.width, signs=layout.signs, count=arrangement.count, rotations=arrangement.rotations
    )


def write_numbers(numbers: Integers) -> bytes:
    return numbers.astype("<u4").tobytes()


def read_numbers(packed: bytes) -> Integers:
    return np.frombuffer(packed, "<u4").astype(np.int64)


def parse_shares(packed: bytes, arrangement: Arrangement) -> Integers:
    """Returns a row of values modulo the plain modulus for each code."""
    shape = arrangement.count, arrangement.layout.width
    if len(packed) != 4 * shape[0] * shape[1] or (values := read_numbers(packed)).max() >= PLAIN_MODULUS:
        raise InvalidInputError(f"a share needs {shape[0] * shape[1]:,} values, each below the plain modulus")
    return values.reshape(shape)
