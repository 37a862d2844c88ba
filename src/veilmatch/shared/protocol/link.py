"""The link key, which the two services agree on and no client has. It is never stored, and never travels.

Each service takes its own signing key and the other's public one over to Curve25519, as libsodium does, and both then
reach the same X25519 secret. So changing either signing key changes the link key.
"""

from collections.abc import Iterable, Sequence

from nacl.bindings import crypto_scalarmult
from nacl.signing import SigningKey, VerifyKey

from veilmatch.shared.keys import Key

_ID_BYTES = 8


def agree(signing_key: bytes, peer_key: bytes) -> Key:
    own = SigningKey(signing_key)
    shared = crypto_scalarmult(
        bytes(own.to_curve25519_private_key()), bytes(VerifyKey(peer_key).to_curve25519_public_key())
    )
    return Key(shared).derive("link", *sorted((bytes(own.verify_key), peer_key)))


def link_keys(signing_keys: Iterable[bytes], peer_keys: Sequence[bytes]) -> dict[bytes, Key]:
    """Returns a key for each pair, by its id. The server uses the first, and the key holder accepts any."""
    agreed = (agree(own, peer) for own in signing_keys for peer in peer_keys)
    return {key.derive("id").secret[:_ID_BYTES]: key for key in agreed}
