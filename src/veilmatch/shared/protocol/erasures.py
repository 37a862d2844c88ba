"""Copying the server's record of erasures to the key holder, where it outlives the server's database and folder.

1. The key holder tells a client the id of the last entry that it was given.
2. The server encrypts the entries after that one under the link key. The client learns roughly how many there are.
3. The key holder keeps them, if they follow an entry that it has. It cannot open them, so it learns only when each was
   made, and from its size whether it is an erasure or a threshold.
"""

from contextlib import suppress

from cryptography.exceptions import InvalidTag

from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.protocol.parties import KeyHolder, Server
from veilmatch.v1.keyholder_pb2 import ErasurePage


def encrypt_page(server: Server, page: ErasurePage) -> bytes:
    return next(iter(server.link_keys.values())).derive("erasures").encrypt(page.SerializeToString(), b"")


def open_page(keyholder: KeyHolder, encrypted: bytes) -> ErasurePage:
    for key in keyholder.link_keys.values():
        with suppress(InvalidTag):
            return ErasurePage.FromString(key.derive("erasures").decrypt(encrypted, b""))
    raise RefusedError("these erasures are not from this deployment's server", Reason.RESULT_INVALID)
