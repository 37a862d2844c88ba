"""Preprocessing, encrypted by the client and kept by the server, so that every device of a deployment has it."""

from collections.abc import Sequence

import numpy as np
from cryptography.exceptions import InvalidTag

from veilmatch.inputs.extractors.base import Origin
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import Reason, RefusedError
from veilmatch.shared.keys import Key, frame
from veilmatch.shared.vectors import Preprocessing
from veilmatch.v1 import enrollment_pb2 as pb


def encrypt_preprocessing(
    owner: pb.Collection | pb.Group,
    collection_key: Key,
    preprocessing: Preprocessing,
    correlation: float = 0,
    origin: Origin | None = None,
) -> None:
    message = pb.Preprocessing(mean=preprocessing.mean.astype("<f4").tobytes(), correlation=correlation)
    if preprocessing.matrix is not None:
        message.matrix = preprocessing.matrix.astype("<f4").tobytes()
    if origin:
        message.extractor, message.extractor_digest = origin.name, origin.digest
    _encrypt(owner, collection_key, message)


def reencrypt(
    owner: pb.Collection | pb.Group, old: Key, new: Key, *, pseudonym: bytes = b"", former_keys: Sequence[bytes] = ()
) -> None:
    """Moves the preprocessing to a new collection key. A group also gets its new `pseudonym`."""
    message = _decrypt(owner, old)
    message.former_pseudonym_keys[:] = former_keys
    if isinstance(owner, pb.Group):
        owner.pseudonym = pseudonym
    _encrypt(owner, new, message)


def decrypt_preprocessing(owner: pb.Collection | pb.Group, collection_key: Key) -> tuple[Preprocessing, float]:
    """Returns the preprocessing and the correlation, which only a group has."""
    message = _decrypt(owner, collection_key)
    mean = _floats(message.mean)
    matrix = _floats(message.matrix).reshape(len(mean), -1) if message.matrix else None
    return Preprocessing(mean, matrix), message.correlation


def decrypt_origin(collection: pb.Collection, collection_key: Key) -> Origin | None:
    message = _decrypt(collection, collection_key)
    return Origin(message.extractor, message.extractor_digest) if message.extractor else None


def decrypt_former_keys(collection: pb.Collection, collection_key: Key) -> list[bytes]:
    return list(_decrypt(collection, collection_key).former_pseudonym_keys)


def _encrypt(owner: pb.Collection | pb.Group, collection_key: Key, message: pb.Preprocessing) -> None:
    owner.encrypted_preprocessing = collection_key.derive("settings").encrypt(
        message.SerializeToString(), _context(owner)
    )


def _decrypt(owner: pb.Collection | pb.Group, collection_key: Key) -> pb.Preprocessing:
    try:
        opened = collection_key.derive("settings").decrypt(owner.encrypted_preprocessing, _context(owner))
    except InvalidTag:
        raise RefusedError(
            "the collection is under another client secret than this profile's, or was altered. If its secret was "
            "replaced, ask for a new profile. If `collection replace-secret` was cut off, run it again",
            Reason.KEY_MISMATCH,
        ) from None
    return pb.Preprocessing.FromString(opened)


def _context(owner: pb.Collection | pb.Group) -> bytes:
    if isinstance(owner, pb.Collection):
        return frame("collection", owner.name, owner.scheme, owner.dimension, owner.code_length, int(owner.shared_key))
    return frame(
        "group", owner.pseudonym, owner.key_id, owner.method, owner.code_length, int(bool(owner.encryption_key_id))
    )


def _floats(packed: bytes) -> Floats:
    return np.frombuffer(packed, "<f4").astype(np.float64)
