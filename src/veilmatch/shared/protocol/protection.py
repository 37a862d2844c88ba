"""Whether codes are hashed or encrypted. A client writes its messages with one of these, and the server reads them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from veilmatch.shared import limits, packing, wire
from veilmatch.shared.arrays import Integers
from veilmatch.shared.encryption.encrypting import encrypt, encrypt_all
from veilmatch.shared.encryption.formats import Ciphertext, PublicKey, Suite, check_key
from veilmatch.shared.encryption.lanes import Layout
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError
from veilmatch.shared.protocol.parties import Client
from veilmatch.shared.schemes.base import Scheme
from veilmatch.v1 import common_pb2, query_pb2
from veilmatch.v1.common_pb2 import ProtectedCode, Signed
from veilmatch.v1.enrollment_pb2 import Group

Encrypt = Callable[[PublicKey, Integers], Ciphertext]
Map = Callable[..., Iterator[list[Ciphertext]]]
"""The built-in `map`, or that of a pool of processes."""
_CIPHERTEXTS_A_MESSAGE = 8


@dataclass(frozen=True)
class Hashed:
    """The server sees the codes and their scores, so it decides."""

    alphabet: int
    length: int
    batch_size, usual_batch, slow = limits.HASHED_BATCH, 512, False

    def write(self, code: Integers, key_id: bytes = b"") -> ProtectedCode:
        return ProtectedCode(key_id=key_id, symbols=packing.pack(code, self.alphabet))

    def blind(self, client: Client) -> bool:
        return False

    def write_earlier(self, code: Integers) -> None:
        """There is no earlier key."""

    def write_search(self, code: Integers) -> query_pb2.IdentifyRequest:
        return query_pb2.IdentifyRequest(probe=self.write(code))

    def write_batch(self, codes: Integers, searchable: bool, run: Map = map) -> list[list[ProtectedCode]]:
        return [[self.write(code) for code in codes]]

    def batch_length(self, templates: int, searchable: bool) -> int:
        return templates

    def read(self, code: ProtectedCode) -> Integers:
        if not code.HasField("symbols"):
            raise InvalidInputError("a hashed code is expected here, and none was sent")
        return packing.unpack(code.symbols, self.alphabet, self.length)

    def decision(
        self, client: Client, servers: Signed, keyholders: Callable[[], Signed]
    ) -> tuple[Signed, Sequence[bytes]]:
        """Returns the decision that counts, and the keys of which one must have signed it."""
        return servers, client.server_keys


@dataclass(frozen=True)
class Encrypted:
    """The server sees ciphertexts alone, so the key holder decides.

    `keys` has the newest key first. During a rotation an earlier one follows, and a probe is sent under both.
    """

    layout: Layout
    keys: Sequence[PublicKey]
    encrypt: Encrypt = encrypt
    slow = True

    @property
    def batch_size(self) -> int:
        return self.layout.block_size

    usual_batch = batch_size

    def key(self, key_id: bytes) -> PublicKey:
        return next(key for key in self.keys if key.key_id == key_id)

    def write_slots(self, slots: Integers, key: PublicKey | None = None) -> common_pb2.Ciphertext:
        return wire.ciphertext_message(self.encrypt(key or self.keys[0], slots))

    def write(self, code: Integers, key_id: bytes = b"") -> ProtectedCode:
        return ProtectedCode(key_id=key_id, ciphertext=self.write_slots(self.layout.spread(code)))

    def blind(self, client: Client) -> bool:
        return client.blind()

    def write_earlier(self, code: Integers) -> common_pb2.Ciphertext | None:
        return self.write_slots(self.layout.spread(code), self.keys[1]) if len(self.keys) > 1 else None

    def write_search(self, code: Integers) -> query_pb2.IdentifyRequest:
        request = query_pb2.IdentifyRequest()
        for key in self.keys:
            pieces = [self.write_slots(slots, key) for slots in self.layout.spread_pieces(code)]
            request.encrypted_probes.add(whole=self.write_slots(self.layout.spread(code), key), pieces=pieces)
        return request

    def write_batch(self, codes: Integers, searchable: bool, run: Map = map) -> list[list[ProtectedCode]]:
        """Packs the codes into one block, and returns its ciphertexts a few for each message."""
        slots, step = self.layout.block(codes, with_pieces=searchable), _CIPHERTEXTS_A_MESSAGE
        shares = [slots[start : start + step] for start in range(0, len(slots), step)]
        encrypted = run(partial(encrypt_all, self.keys[0]), shares)
        return [[ProtectedCode(ciphertext=wire.ciphertext_message(each)) for each in share] for share in encrypted]

    def batch_length(self, templates: int, searchable: bool) -> int:
        return self.layout.row_count(templates) + self.layout.piece_count * searchable

    def read(self, code: ProtectedCode) -> Ciphertext:
        if not code.HasField("ciphertext"):
            raise InvalidInputError("an encrypted code is expected here, and none was sent")
        return self.read_ciphertext(code.ciphertext)

    def read_ciphertext(self, message: common_pb2.Ciphertext, key: PublicKey | None = None) -> Ciphertext:
        return check_key(wire.parse_ciphertext(message), key or self.keys[0])

    def check_probe_count(self, count: int) -> None:
        if count != len(self.keys):
            raise RefusedError(
                f"a probe is needed under each encryption key in use, and there are {len(self.keys)}; "
                "ask for their key ids",
                Reason.KEY_MISMATCH,
            )

    def decision(
        self, client: Client, servers: Signed, keyholders: Callable[[], Signed]
    ) -> tuple[Signed, Sequence[bytes]]:
        return keyholders(), client.keyholder_keys


Protection = Hashed | Encrypted


def protection_of(
    scheme: Scheme, keys: Callable[[Suite], Sequence[PublicKey]], encrypt: Encrypt = encrypt
) -> Protection:
    """`keys` returns those of a suite that are in use."""
    if scheme.suite is None:
        return Hashed(scheme.alphabet, scheme.length)
    return Encrypted(scheme.layout, keys(scheme.suite), encrypt)


def group_protection(group: Group, key: Callable[[bytes], PublicKey], encrypt: Encrypt = encrypt) -> Protection:
    """`key` returns the key of an id. A group is under one key at a time, even during a rotation."""
    if not group.encryption_key_id:
        return Hashed(2, group.code_length)
    return Encrypted(Layout(group.code_length, signs=False), [key(group.encryption_key_id)], encrypt)
