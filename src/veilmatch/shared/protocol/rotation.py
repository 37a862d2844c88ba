"""Rotation: changing the encryption keys. The client carries signed messages, and only public keys travel.

1. The server signs the list of the keys that it uses. A client takes the keys themselves from the key holder alone.
2. The key holder checks that it holds all of those, makes a later generation, and signs its public and rotation keys.
3. The server starts to use that generation beside the one before it. `repacking` then moves all that is stored.
4. Shown a later list, the key holder destroys the generations that are older than any on it.

An upgrade is a rotation whose earlier keys are of the old suites.
"""

from collections.abc import Iterable, Sequence

from veilmatch.shared import wire
from veilmatch.shared.encryption.formats import ROTATION_KEYS, PublicKey
from veilmatch.shared.errors import Reason, RefusedError, UnavailableError
from veilmatch.shared.protocol.parties import KeyHolder, Server
from veilmatch.shared.signing import Signer, open_signed
from veilmatch.v1 import maintenance_pb2 as pb
from veilmatch.v1.common_pb2 import Signed

PROTOCOL = 3
"""The version of the encrypted exchanges. A client sends it when it asks for keys, which it does before any of them."""


def check_protocol(version: int) -> None:
    if version != PROTOCOL:
        raise RefusedError(
            "this client is of another release of veilmatch than the services, and encrypts in another way; install "
            "the same release on both. The client's profile stays as it is",
            Reason.UPGRADE_NEEDED,
        )


def sign_keys(server: Server, in_use: Iterable[tuple[int, PublicKey]]) -> Signed:
    """Signs the list of the keys that the server uses (step 1)."""
    keys = (pb.KeyInUse(generation=n, suite=wire.SUITE_NUMBERS[key.suite], key_id=key.key_id) for n, key in in_use)
    return server.signer.sign(pb.KeysInUse(keys=keys))


def read_keys(signed: Signed, server_keys: Iterable[bytes]) -> pb.KeysInUse:
    if (in_use := open_signed(signed, pb.KeysInUse, server_keys)) is None:
        raise RefusedError("the list of keys was not signed by this deployment's server", Reason.RESULT_INVALID)
    return in_use


def generations_in_use(keyholder: KeyHolder, signed: Signed) -> range:
    """Checks the server's list, and returns the generations on it (steps 2 and 4).

    A new generation comes after these, and those before them may be destroyed.
    """
    keys = read_keys(signed, keyholder.peer_keys).keys
    for key in keys:
        keyholder.keys.public_key(key.key_id)
    return range(keys[-1].generation, keys[0].generation + 1)


def sign_generation(keyholder: Signer, number: int, keys: Iterable[tuple[PublicKey, bytes]]) -> Signed:
    """Signs a generation's public keys, each of which comes with its rotation keys."""
    return keyholder.sign(pb.Generation(number=number, keys=[wire.public_key_message(*each) for each in keys]))


def open_generation(signed: Signed, keyholder_keys: Iterable[bytes]) -> tuple[int, list[tuple[PublicKey, bytes]]]:
    if (new := open_signed(signed, pb.Generation, keyholder_keys)) is None:
        raise RefusedError("these keys were not signed by this deployment's key holder", Reason.RESULT_INVALID)
    return new.number, [
        (wire.parse_public_key(each), ROTATION_KEYS.check(each.rotation_keys, "a rotation key")) for each in new.keys
    ]


def read_generation(
    server: Server, signed: Signed, in_use: Sequence[tuple[int, PublicKey]]
) -> tuple[int, list[tuple[PublicKey, bytes]]]:
    """Returns the new generation's number and the keys to add, which are none if they were added before (step 3)."""
    number, keys = open_generation(signed, server.peer_keys)
    (newest, key), oldest = in_use[0], in_use[-1][0]
    if number == newest:
        return newest, []
    if number < newest or (oldest != newest and not key.suite.old):
        raise UnavailableError(f"generation {number} of the keys cannot follow {newest}; rotate again", Reason.CONFLICT)
    return number, keys
