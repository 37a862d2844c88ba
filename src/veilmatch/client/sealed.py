"""Sealed samples in the SDK: it hands out challenges, and opens its own share of what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from veilmatch.client.collection_keys import CollectionKeys
from veilmatch.client.session import nonce_or_new
from veilmatch.inputs.extractors.base import Origin
from veilmatch.shared import limits
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.protocol import sealed
from veilmatch.shared.protocol.splitting import Shares
from veilmatch.shared.vectors import Preprocessing
from veilmatch.v1 import common_pb2
from veilmatch.v1 import sealed_pb2 as pb
from veilmatch.v1.sealed_pb2_grpc import SealedServiceStub


@dataclass(frozen=True)
class Sealed:
    """A sample that a device has sealed under a challenge. It can be used once, wherever a sample is asked for."""

    text: str = field(repr=False)
    """The text that the device's `seal` returned."""


@dataclass(frozen=True)
class Sealing:
    """Makes challenges and opens sealed samples, for a collection or, with a `group_key_id`, for one group."""

    keys: CollectionKeys
    preprocessing: Preprocessing
    origin: Origin | None
    possible: bool
    group_key_id: bytes = b""

    def __post_init__(self) -> None:
        if not self.possible:
            raise InvalidInputError(sealed.NOT_SEALABLE)

    def challenge(self, purpose: sealed.Purpose, pseudonym: bytes, nonce: bytes | None) -> dict[str, Any]:
        wanted, server = self._terms(purpose, pseudonym, nonce_or_new(nonce)), self.keys.session.server
        request = pb.GetShareKeyRequest(collection=self.keys.reference)
        server_key = server.call(SealedServiceStub(server.channel).GetShareKey, request).key
        model = self.origin.digest if self.origin else b""
        made = sealed.challenge(purpose, wanted, self.keys.key, server_key, self.preprocessing, model)
        return made.model_dump(mode="json")

    def open(
        self, samples: Sequence[object], purpose: sealed.Purpose, pseudonym: bytes, nonce: bytes | None = None
    ) -> tuple[Shares, bytes]:
        """Returns the samples' shares, and the nonce that the first was sealed with."""
        limits.check_range("the number of samples", len(samples), range(1, limits.TEMPLATES_PER_SUBJECT + 1))
        texts = [each.text for each in samples if isinstance(each, Sealed)]
        if len(texts) < len(samples):
            raise InvalidInputError("one enrolment takes sealed samples or plain ones, and not both")
        wanted = self._terms(purpose, pseudonym, b"" if nonce is None else limits.check_nonce(nonce))
        width = self.preprocessing.output_dimension
        pads, theirs = zip(*(sealed.open_as_client(each, self.keys.key, wanted, width) for each in texts), strict=True)
        return Shares(np.array(pads), sealed=theirs), theirs[0].terms.nonce

    def _terms(self, purpose: sealed.Purpose, pseudonym: bytes, nonce: bytes) -> pb.Terms:
        return pb.Terms(
            collection_id=self.keys.reference.id,
            purpose=common_pb2.PURPOSE_VERIFY_MEMBER if self.group_key_id else sealed.PURPOSES[purpose],
            pseudonym=pseudonym,
            key_id=self.group_key_id,
            nonce=nonce,
        )
