"""Rotation: changing the encryption keys. The client carries signed messages, and only public keys travel.

1. The server signs the list of the keys that it uses. A client takes the keys themselves from the key holder alone.
2. The key holder checks that it holds all of those, makes the next generation, and signs its public keys.
3. The server starts to use that generation beside the one before it. `repacking` then moves all that is stored.
4. Shown a later list, the key holder destroys the generations that are older than any on it.
"""

from collections.abc import Iterable

from veilmatch.shared import wire
from veilmatch.shared.encryption.formats import PublicKey
from veilmatch.shared.errors import Reason, RefusedError, UnavailableError
from veilmatch.shared.protocol.parties import KeyHolder, Server
from veilmatch.shared.signing import open_signed
from veilmatch.v1 import maintenance_pb2 as pb
from veilmatch.v1.common_pb2 import Signed


def sign_keys(server: Server, in_use: Iterable[tuple[int, PublicKey]]) -> Signed:
    """Step 1."""
    keys = (pb.KeyInUse(generation=n, suite=wire.SUITE_NUMBERS[key.suite], key_id=key.key_id) for n, key in in_use)
    return server.signer.sign(pb.KeysInUse(keys=keys))


def read_keys(signed: Signed, server_keys: Iterable[bytes]) -> pb.KeysInUse:
    if (in_use := open_signed(signed, pb.KeysInUse, server_keys)) is None:
        raise RefusedError("the list of keys was not signed by this deployment's server", Reason.RESULT_INVALID)
    return in_use


def generations_in_use(keyholder: KeyHolder, signed: Signed) -> range:
    """The check of steps 2 and 4. The next generation is the one past the end, and those before the start may go."""
    keys = read_keys(signed, keyholder.peer_keys).keys
    for key in keys:
        keyholder.keys.public_key(key.key_id)
    return range(keys[-1].generation, keys[0].generation + 1)


def sign_generation(keyholder: KeyHolder, number: int, keys: Iterable[PublicKey]) -> Signed:
    return keyholder.signer.sign(pb.Generation(number=number, keys=map(wire.public_key_message, keys)))


def read_generation(server: Server, signed: Signed, in_use: list[int]) -> tuple[int, list[PublicKey]]:
    """Step 3. Returns the new generation and the keys to add, which are none if they were added before."""
    if (new := open_signed(signed, pb.Generation, server.peer_keys)) is None:
        raise RefusedError("these keys were not signed by this deployment's key holder", Reason.RESULT_INVALID)
    if in_use != [new.number - 1] and in_use[0] != new.number:
        raise UnavailableError(
            f"generation {new.number} of the keys cannot follow {' and '.join(map(str, in_use))}; rotate again",
            Reason.CONFLICT,
        )
    return new.number, [] if new.number in in_use else [wire.parse_public_key(key) for key in new.keys]
