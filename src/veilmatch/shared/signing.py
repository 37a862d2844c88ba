"""Ed25519 signatures over protobuf messages, bound to their type so that one kind cannot pass for another.

The same key signs tokens. What a JWT's signature covers is text, and a frame starts with a zero byte, so they differ.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar

import jwt
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from google.protobuf.message import Message
from jwt.utils import base64url_encode

from veilmatch.shared.keys import DOMAIN, frame
from veilmatch.v1 import common_pb2

M = TypeVar("M", bound=Message)


class Signer:
    def __init__(self, secret: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(secret)

    @property
    def public_key(self) -> bytes:
        return self._key.public_key().public_bytes_raw()

    def sign(self, message: Message) -> common_pb2.Signed:
        body = message.SerializeToString()
        return common_pb2.Signed(body=body, signature=self.signature(message.DESCRIPTOR.full_name, body))

    def signature(self, kind: str, body: bytes) -> bytes:
        return self._key.sign(frame(DOMAIN, kind, body))

    def sign_token(self, claims: dict[str, Any]) -> str:
        return jwt.encode(claims, self._key, "EdDSA", {"kid": web_key(self.public_key)["kid"]})


def web_key(public_key: bytes) -> dict[str, str]:
    """Returns the key as a JWK (RFC 8037), whose `kid` is its thumbprint (RFC 7638)."""
    key = {"crv": "Ed25519", "kty": "OKP", "x": base64url_encode(public_key).decode()}
    thumbprint = hashlib.sha256(json.dumps(key, separators=(",", ":")).encode()).digest()
    return key | {"kid": base64url_encode(thumbprint).decode(), "alg": "EdDSA", "use": "sig"}


def open_signed(signed: common_pb2.Signed, kind: type[M], public_keys: Iterable[bytes]) -> M | None:
    """Returns the message if one of the keys signed it as this kind, or None.

    Nothing is parsed before that is known.
    """
    holds = is_signed(kind.DESCRIPTOR.full_name, signed.body, signed.signature, public_keys)
    return kind.FromString(signed.body) if holds else None


def is_signed(kind: str, body: bytes, signature: bytes, public_keys: Iterable[bytes]) -> bool:
    covered = frame(DOMAIN, kind, body)
    for public_key in public_keys:
        with suppress(InvalidSignature):
            Ed25519PublicKey.from_public_bytes(public_key).verify(signature, covered)
            return True
    return False
