"""Says whether codes are hashed or encrypted, and under which keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from veilmatch.shared import packing
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.formats import PublicKey, Suite
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError
from veilmatch.shared.schemes.base import Scheme
from veilmatch.v1.common_pb2 import ProtectedCode
from veilmatch.v1.enrollment_pb2 import Group


def upgrade_needed() -> RefusedError:
    return RefusedError(
        "this collection was stored by an earlier release, under encryption that is no longer used; an administrator "
        "must run `veilmatch upgrade`, and nobody has to enrol again",
        Reason.UPGRADE_NEEDED,
    )


@dataclass(frozen=True)
class Hashed:
    """The server sees the codes and their scores, so it decides."""

    alphabet: int
    length: int

    def write(self, code: Integers, key_id: bytes = b"") -> ProtectedCode:
        return ProtectedCode(key_id=key_id, symbols=packing.pack(code, self.alphabet))

    def read(self, code: ProtectedCode) -> Integers:
        if not code.HasField("symbols"):
            raise InvalidInputError("a hashed code is expected here, and none was sent")
        return packing.unpack(code.symbols, self.alphabet, self.length)


@dataclass(frozen=True)
class Encrypted:
    """The server sees ciphertexts alone, so the key holder decides."""

    layout: Layout
    in_use: Sequence[PublicKey]
    """The keys in use. A deployment of an earlier release has none until it is given keys of today's suites."""

    @property
    def keys(self) -> Sequence[PublicKey]:
        """The keys in use, newest first. During a rotation there are two, and a probe is sent under both."""
        if not self.in_use:
            raise upgrade_needed()
        return self.in_use

    def key(self, key_id: bytes) -> PublicKey:
        """Returns the key of something that is stored.

        A key that is not in use belongs to an old suite, and is refused.
        """
        for key in self.in_use:
            if key.key_id == key_id:
                return key
        raise upgrade_needed()


Protection = Hashed | Encrypted


def protection_of(scheme: Scheme, keys: Callable[[Suite], Sequence[PublicKey]]) -> Protection:
    """Returns how a scheme's codes are protected. `keys` returns the keys of a suite that are in use."""
    if scheme.suite is None:
        return Hashed(scheme.alphabet, scheme.length)
    return Encrypted(scheme.layout, keys(scheme.suite))


def group_protection(group: Group, key: Callable[[bytes], PublicKey]) -> Protection:
    """Returns how a group's codes are protected.

    `key` finds a key by its id. A group that stores templates is under one key, even during a rotation.
    """
    if not group.encryption_key_id:
        return Hashed(2, group.code_length)
    own = key(group.encryption_key_id)
    return Encrypted(Layout(group.code_length, signs=False).under(own.suite), [] if own.suite.old else [own])
