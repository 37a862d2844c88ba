"""Sealed samples: a device enrols or queries through a client that never sees its sample.

1. The client hands the device a challenge: the terms, the preprocessing, its own HPKE key, and the server's under the
   server's signature.
2. The device checks that signature with keys that it has pinned. It quantises its embedding to q, draws a uniform pad
   p, and seals p to the client and q − p to the server, each bound to the terms. Either share alone is uniform. A
   device can choose q, but never a ciphertext.
3. The client opens p, and encrypts it as it would a code. It sends the server's share along, unread.
4. The server checks the terms against the request, opens its share, and spends it for good: a client that could use it
   twice could change p and read q from the decisions. It adds the share to the ciphertexts, which then hold q. A probe
   goes on as `verification` or `search` says.
5. Templates are not stored yet. The server signs the checks that a probe gets, and gives the client the templates under
   a key of its own, since the client could otherwise subtract its ciphertexts and read the server's shares.
6. The key holder opens the checks as `results` says, so a malformed template is a strike. It signs a receipt, and
   learns who enrols and each template's squared length, with noise.
7. The server stores the templates when the same credential brings them back with that receipt, before it expires.
"""

import base64
import hashlib
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from google.protobuf.message import DecodeError
from pydantic import BaseModel

from veilmatch.shared import limits, wire
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.encryption.encrypting import subtract
from veilmatch.shared.encryption.formats import PLAIN_MODULUS
from veilmatch.shared.errors import InvalidInputError, Reason, RefusedError
from veilmatch.shared.folders import MODEL_CONFIG
from veilmatch.shared.keys import DOMAIN, SYSTEM_DRAWS, Key, frame
from veilmatch.shared.protocol import results, search
from veilmatch.shared.protocol.parties import KeyHolder, Server
from veilmatch.shared.protocol.protection import Encrypted, Protection
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.signing import open_signed
from veilmatch.shared.vectors import Preprocessing
from veilmatch.v1 import common_pb2, keyholder_pb2, query_pb2
from veilmatch.v1 import sealed_pb2 as pb
from veilmatch.v1.enrollment_pb2 import EnrollRequest

Purpose = Literal["enroll", "verify", "identify"]
Query = query_pb2.VerifySubjectRequest | query_pb2.VerifyMemberRequest | query_pb2.IdentifyRequest
CHALLENGE_SECONDS, LONGEST_SECONDS = 120, 300
PURPOSES = {
    "enroll": common_pb2.PURPOSE_ENROLL,
    "verify": common_pb2.PURPOSE_VERIFY_SUBJECT,
    "identify": common_pb2.PURPOSE_IDENTIFY,
}
NOT_SEALABLE = "sealed samples serve the schemes he and he-bfv, and exact groups; send an embedding or a photo here"
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
_VALUE_BYTES = 5


class Challenge(BaseModel):
    """What a device needs to seal a sample. Bytes are in base64url, and `mean` and `matrix` are 32-bit floats."""

    model_config = MODEL_CONFIG

    purpose: Purpose
    collection_id: bytes
    pseudonym: bytes
    group_key_id: bytes
    nonce: bytes
    expires_at: int
    client_key: bytes
    server_key: bytes
    mean: bytes
    matrix: bytes
    model: str


def challenge(
    purpose: Purpose,
    wanted: pb.Terms,
    collection_key: Key,
    server_key: common_pb2.Signed,
    preprocessing: Preprocessing,
    model: bytes,
) -> Challenge:
    """Step 1. `model` is the digest of the collection's extractor, if that is known."""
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
    """Step 2. The package in web/ does the same for browsers."""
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
    pad = SYSTEM_DRAWS.integers(PLAIN_MODULUS, len(code))
    sample = pb.SealedSample(
        terms=terms,
        client_share=_seal_share(pad, given.client_key, "client", terms),
        server_share=_seal_share((code - pad) % PLAIN_MODULUS, server_key.public_key, "server", terms),
    )
    return base64.urlsafe_b64encode(sample.SerializeToString()).decode().rstrip("=")


def open_as_client(text: str, collection_key: Key, wanted: pb.Terms, width: int) -> tuple[Integers, pb.Share]:
    """Step 3. Returns the pad, and the share for the server."""
    try:
        sample = pb.SealedSample.FromString(base64.urlsafe_b64decode(text + "=="))
    except (ValueError, TypeError, DecodeError):
        raise InvalidInputError("this is not a sealed sample; pass on the text from `seal` unchanged") from None
    pad = _open_share(pb.Share(terms=sample.terms, sealed=sample.client_share), collection_key, "client", wanted, width)
    return pad, pb.Share(terms=sample.terms, sealed=sample.server_share)


@dataclass(frozen=True)
class Recipient:
    """The server's side. It alone has `key`. `spend` records a share with its expiry, or returns False if it has."""

    server: Server
    key: Key
    spend: Callable[[bytes, int], bool]

    def share_key(self) -> common_pb2.Signed:
        return self.server.signer.sign(pb.ShareKey(public_key=_private_key(self.key).public_key().public_bytes_raw()))

    def complete(self, request: Query, protection: Protection) -> None:
        """Step 4: changes the request's ciphertexts. Their keys are checked first, so a rotation spends no share."""
        protection = _sealable(protection)
        layout, wanted = protection.layout, pb.Terms(collection_id=request.collection.id)
        wanted.nonce = limits.check_nonce(request.nonce)
        if isinstance(request, query_pb2.IdentifyRequest):
            search.read_probes(request, protection)
            wanted.purpose, wholes = common_pb2.PURPOSE_IDENTIFY, [each.whole for each in request.encrypted_probes]
        else:
            wanted.pseudonym, wanted.key_id = request.pseudonym, request.probe.key_id
            wanted.purpose, wholes = common_pb2.PURPOSE_VERIFY_MEMBER, [request.probe.ciphertext]
            if isinstance(request, query_pb2.VerifySubjectRequest):
                wanted.purpose = common_pb2.PURPOSE_VERIFY_SUBJECT
                wholes += [request.earlier_probe] * request.HasField("earlier_probe")
            protection.check_probe_count(len(wholes))
            for whole, key in zip(wholes, protection.keys, strict=True):
                protection.read_ciphertext(whole, key)
        share = self._take(request.share, wanted, layout.width)
        _add(wholes, [layout.spread(share)] * len(wholes))
        for probe in request.encrypted_probes if isinstance(request, query_pb2.IdentifyRequest) else ():
            _add(probe.pieces, layout.spread_pieces(share))

    def begin_enroll(
        self, request: pb.BeginEnrollRequest, protection: Protection, credential: str
    ) -> pb.BeginEnrollResponse:
        """Steps 4 and 5."""
        protection, pads = _sealable(protection), [each.pad for each in request.templates]
        limits.check_range("the number of samples", len(pads), range(1, limits.TEMPLATES_PER_SUBJECT + 1))
        for pad in pads:
            protection.read_ciphertext(pad)
        layout, where, whose = protection.layout, request.collection, request.pseudonym
        wanted = pb.Terms(collection_id=where.id, purpose=common_pb2.PURPOSE_ENROLL, pseudonym=whose)
        _add(pads, [layout.spread(self._take(each.share, wanted, layout.width)) for each in request.templates])
        checks = [self.server.match(protection.keys[0], layout, protection.read_ciphertext(pad), []) for pad in pads]
        claim = common_pb2.Claim(purpose=wanted.purpose, collection=where.name, pseudonym=whose)
        header = results.new_header(claim, credential, layout, 0)
        pending = EnrollRequest(
            request_id=header.result_id,
            collection=where,
            pseudonym=whose,
            templates=[common_pb2.ProtectedCode(ciphertext=pad) for pad in pads],
            replace=request.replace,
        )
        return pb.BeginEnrollResponse(
            result=results.sign(self.server, header, [product for each in checks for product in each]),
            pending=self._pending_key(header.result_id).seal(
                pending.SerializeToString(), frame(credential, where.name, whose)
            ),
        )

    def finish_enroll(self, request: pb.FinishEnrollRequest, credential: str) -> EnrollRequest:
        """Step 7. Returns the enrolment, whose request id is the result's, so that it counts once."""
        if (receipt := open_signed(request.receipt, keyholder_pb2.Receipt, self.server.peer_keys)) is None:
            raise RefusedError("the receipt was altered, or comes from another key holder", Reason.RESULT_INVALID)
        if time.time() > receipt.expires_at:
            raise RefusedError("the receipt has expired; seal the samples again", Reason.RESULT_EXPIRED)
        context = frame(credential, request.collection.name, request.pseudonym)
        try:
            return EnrollRequest.FromString(self._pending_key(receipt.result_id).unseal(request.pending, context))
        except InvalidTag:
            raise RefusedError("the receipt is not for these templates", Reason.RESULT_INVALID) from None

    def _take(self, share: pb.Share, wanted: pb.Terms, width: int) -> Integers:
        values = _open_share(share, self.key, "server", wanted, width)
        if share.terms.expires_at > time.time() + LONGEST_SECONDS:
            raise RefusedError(
                f"the sealed sample would last over {LONGEST_SECONDS} seconds; compare the client's clock with the "
                "server's",
                Reason.RESULT_INVALID,
            )
        if not self.spend(hashlib.sha256(share.sealed).digest(), share.terms.expires_at):
            raise RefusedError("the sealed sample is replayed: it was used before; seal again", Reason.RESULT_REPLAYED)
        return values

    def _pending_key(self, result_id: bytes) -> Key:
        return self.key.derive("pending templates", result_id)


def approve(
    keyholder: KeyHolder, request: keyholder_pb2.ApproveRequest, credential: str
) -> keyholder_pb2.ApproveResponse:
    """Step 6."""
    header = results.open_parts(keyholder, [request.result], credential, "Approve", lambda *_: None)
    receipt = keyholder_pb2.Receipt(result_id=header.result_id, expires_at=header.expires_at)
    return keyholder_pb2.ApproveResponse(receipt=keyholder.signer.sign(receipt))


def _sealable(protection: Protection) -> Encrypted:
    if not isinstance(protection, Encrypted) or protection.layout.signs:
        raise InvalidInputError(NOT_SEALABLE)
    return protection


def _add(ciphertexts: Sequence[common_pb2.Ciphertext], slots: Sequence[Integers]) -> None:
    for message, values in zip(ciphertexts, slots, strict=True):
        message.coefficients = subtract(wire.parse_ciphertext(message), -values).coefficients


def _private_key(owners: Key) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(owners.derive("share").secret)


def _info(role: str, terms: pb.Terms) -> bytes:
    return frame(DOMAIN, "share", role, *(getattr(terms, field.name) for field in pb.Terms.DESCRIPTOR.fields))


def _seal_share(values: Integers, public_key: bytes, role: str, terms: pb.Terms) -> bytes:
    packed = values.astype("<i8")[:, None].view(np.uint8)[:, :_VALUE_BYTES].tobytes()
    return _SUITE.encrypt(packed, X25519PublicKey.from_public_bytes(public_key), _info(role, terms))


def _open_share(share: pb.Share, owners: Key, role: str, wanted: pb.Terms, width: int) -> Integers:
    """`wanted` has no expiry, and may leave the nonce open."""
    terms = share.terms
    if terms.collection_id != wanted.collection_id:
        raise RefusedError("the sealed sample was made for another collection, or altered", Reason.RESULT_INVALID)
    try:
        packed = _SUITE.decrypt(share.sealed, _private_key(owners), _info(role, terms))
    except (InvalidTag, ValueError):
        raise RefusedError("the sealed sample was altered: it does not open", Reason.RESULT_INVALID) from None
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
