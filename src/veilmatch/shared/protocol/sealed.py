"""Sealed samples: a device enrols or queries through a client that never sees its sample.

1. The client hands the device a challenge: the terms, the preprocessing, its own HPKE key, and the server's under the
   server's signature.
2. The device checks that signature with keys that it has pinned. It quantises its embedding to q, draws a uniform pad
   p, and seals p to the client and q − p to the server, each bound to the terms. Either share alone is uniform. A
   device can choose q, but never a ciphertext.
3. The client opens p, and goes on as `splitting` says. It sends the server's share along, unread.
4. The server checks the terms against the request, opens its share, and spends it for good: a client that could use it
   twice could change p and read q from the decisions.
"""

import base64
import hashlib
import time
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from google.protobuf.message import DecodeError
from pydantic import BaseModel

from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.encryption.formats import PLAIN_MODULUS
from veilmatch.shared.encryption.lanes import Arrangement
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError
from veilmatch.shared.folders import MODEL_CONFIG
from veilmatch.shared.keys import DOMAIN, SYSTEM_DRAWS, Key, frame
from veilmatch.shared.protocol.parties import Server
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.signing import open_signed
from veilmatch.shared.vectors import Preprocessing
from veilmatch.v1 import common_pb2
from veilmatch.v1 import sealed_pb2 as pb

Purpose = Literal["enroll", "verify", "identify"]
CHALLENGE_SECONDS, LONGEST_SECONDS = 120, 300
PURPOSES = {
    "enroll": common_pb2.PURPOSE_ENROLL,
    "verify": common_pb2.PURPOSE_VERIFY_SUBJECT,
    "identify": common_pb2.PURPOSE_IDENTIFY,
}
NOT_SEALABLE = (
    "sealed samples serve the schemes he and he-bfv, groups of their subjects, and exact groups; send an embedding or "
    "a photo here"
)
SHARE_MODULUS = 1_099_511_480_321
"""A device counts modulo this. As integers, its two shares then add up to q plus this modulus, unless the pad falls
within q of zero. That happens to fewer than one sample in 40 million, which is then refused for its length."""
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
_VALUE_BYTES = 5


class Challenge(BaseModel):
    """What a device needs to seal a sample. Bytes are in base64url, and `mean` and `matrix` are 32-bit floats."""

    model_config = {**MODEL_CONFIG, "use_attribute_docstrings": True}

    purpose: Purpose
    """What the sample will be used for."""
    collection_id: bytes
    """The id of the collection."""
    pseudonym: bytes
    """The subject or the group. It is empty for a search."""
    group_key_id: bytes
    """The id of the group's key, for a group that stores templates."""
    nonce: bytes
    """The nonce that the decision will have."""
    expires_at: int
    """When the challenge ends, in seconds since 1970."""
    client_key: bytes
    """The public key to which the device seals the gateway's share."""
    server_key: bytes
    """The public key for the server's share, with the server's signature."""
    mean: bytes
    """The vector that the device subtracts from its embedding."""
    matrix: bytes
    """The matrix by which it then multiplies, if there is one."""
    model: str
    """The hash of the collection's model in hex, if that is known."""


def challenge(
    purpose: Purpose,
    wanted: pb.Terms,
    collection_key: Key,
    server_key: common_pb2.Signed,
    preprocessing: Preprocessing,
    model: bytes,
) -> Challenge:
    """Makes a device's challenge (step 1). `model` is the digest of the collection's extractor, if that is known."""
    return Challenge(
        purpose=purpose,
        collection_id=wanted.collection_id,
        pseudonym=wanted.pseudonym,
        group_key_id=wanted.key_id,
        nonce=wanted.nonce,
        expires_at=int(time.time()) + CHALLENGE_SECONDS,
        client_key=_private_key(collection_key).public_key().public_bytes_raw(),
        server_key=server_key.SerializeToString(),
        mean=preprocessing.mean.astype("<f4").tobytes(),
        matrix=b"" if preprocessing.matrix is None else preprocessing.matrix.astype("<f4").tobytes(),
        model=model.hex(),
    )


def seal(embedding: Floats, given: Challenge, server_keys: Iterable[bytes]) -> str:
    """Seals an embedding for a challenge (step 2). The package in web/ does the same for browsers."""
    mean, matrix = (np.frombuffer(each, "<f4").astype(np.float64) for each in (given.mean, given.matrix))
    preprocessing = Preprocessing(mean, matrix.reshape(len(mean), -1) if len(matrix) else None)
    return seal_code(quantise(preprocessing.apply(embedding[None]))[0], given, server_keys)


def seal_code(code: Integers, given: Challenge, server_keys: Iterable[bytes]) -> str:
    server_key = open_signed(common_pb2.Signed.FromString(given.server_key), pb.ShareKey, server_keys)
    if server_key is None:
        raise RefusedError("the challenge has a key that this deployment's server did not sign", Reason.KEY_MISMATCH)
    terms = pb.Terms(
        collection_id=given.collection_id,
        purpose=common_pb2.PURPOSE_VERIFY_MEMBER if given.group_key_id else PURPOSES[given.purpose],
        pseudonym=given.pseudonym,
        key_id=given.group_key_id,
        nonce=given.nonce,
        expires_at=given.expires_at,
    )
    pad = SYSTEM_DRAWS.integers(SHARE_MODULUS, len(code))
    sample = pb.SealedSample(
        terms=terms,
        client_share=_seal_share(pad, given.client_key, "client", terms),
        server_share=_seal_share((code - pad) % SHARE_MODULUS, server_key.public_key, "server", terms),
    )
    return base64.urlsafe_b64encode(sample.SerializeToString()).decode().rstrip("=")


def parse(text: str) -> pb.SealedSample:
    try:
        return pb.SealedSample.FromString(base64.urlsafe_b64decode(text + "=="))
    except (ValueError, TypeError, DecodeError):
        raise InvalidInputError("this is not a sealed sample; pass on the text from `seal` unchanged") from None


def open_as_client(text: str, collection_key: Key, wanted: pb.Terms, width: int) -> tuple[Integers, pb.Share]:
    """Returns the pad, and the share for the server (step 3)."""
    sample = parse(text)
    pad = _open_share(pb.Share(terms=sample.terms, sealed=sample.client_share), collection_key, "client", wanted, width)
    return pad % PLAIN_MODULUS, pb.Share(terms=sample.terms, sealed=sample.server_share)


def share_key(server: Server) -> common_pb2.Signed:
    public_key = _private_key(server.share_secret()).public_key()
    return server.signer.sign(pb.ShareKey(public_key=public_key.public_bytes_raw()))


def spend_shares(server: Server, shares: Sequence[pb.Share], wanted: pb.Terms, arrangement: Arrangement) -> Integers:
    """Opens and spends the server's shares, and returns the rest of each code (step 4)."""
    if arrangement.layout.signs or arrangement.rotations or len(shares) != arrangement.count:
        raise InvalidInputError(NOT_SEALABLE)
    secret = server.share_secret()
    rest = [_open_share(each, secret, "server", wanted, arrangement.layout.width) for each in shares]
    for share in shares:
        if share.terms.expires_at > time.time() + LONGEST_SECONDS:
            raise RefusedError(
                f"the sealed sample would last over {LONGEST_SECONDS} seconds; compare the client's clock with the "
                "server's",
                Reason.RESULT_INVALID,
            )
        if not server.spend_share(hashlib.sha256(share.sealed).digest(), share.terms.expires_at):
            raise RefusedError("the sealed sample is replayed: it was used before; seal again", Reason.RESULT_REPLAYED)
    return (np.array(rest) - SHARE_MODULUS) % PLAIN_MODULUS


def _private_key(owners: Key) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(owners.derive("share").secret)


def _info(role: str, terms: pb.Terms) -> bytes:
    return frame(DOMAIN, "share", role, *(getattr(terms, field.name) for field in pb.Terms.DESCRIPTOR.fields))


def _seal_share(values: Integers, public_key: bytes, role: str, terms: pb.Terms) -> bytes:
    packed = values.astype("<i8")[:, None].view(np.uint8)[:, :_VALUE_BYTES].tobytes()
    return _SUITE.encrypt(packed, X25519PublicKey.from_public_bytes(public_key), _info(role, terms))


def _open_share(share: pb.Share, owners: Key, role: str, wanted: pb.Terms, width: int) -> Integers:
    """Opens a share if it was sealed for the `wanted` terms. Those have no expiry, and may leave the nonce open."""
    terms = share.terms
    if terms.collection_id != wanted.collection_id:
        raise RefusedError("the sealed sample was made for another collection, or altered", Reason.RESULT_INVALID)
    try:
        packed = _SUITE.decrypt(share.sealed, _private_key(owners), _info(role, terms))
    except (InvalidTag, ValueError):
        raise RefusedError(
            "the sealed sample was altered, or sealed before a restore: it does not open; ask for a new challenge",
            Reason.RESULT_INVALID,
        ) from None
    for differs, what in (
        (terms.purpose != wanted.purpose, "purpose"),
        (terms.pseudonym != wanted.pseudonym, "subject or group"),
        (terms.key_id != wanted.key_id, "version of the group"),
        (wanted.nonce not in (b"", terms.nonce), "nonce"),
        (len(packed) != _VALUE_BYTES * width, "dimension"),
    ):
        if differs:
            raise RefusedError(f"the sealed sample was made for another {what}", Reason.RESULT_INVALID)
    if time.time() > terms.expires_at:
        raise RefusedError("the sealed sample has expired; ask for a new challenge", Reason.RESULT_EXPIRED)
    return np.asarray(np.frombuffer(packed, np.uint8).reshape(width, _VALUE_BYTES) @ 256 ** np.arange(_VALUE_BYTES))
