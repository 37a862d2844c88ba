"""Which arrays of a NumPy file are the embeddings, and which one names the subjects."""

import re
from pathlib import Path

import numpy as np

from veilmatch.inputs.files.embedding_tables import SUBJECT_NAMES
from veilmatch.inputs.files.numpy_files import Array, Arrays, as_labels
from veilmatch.shared.arrays import Strings
from veilmatch.shared.errors import InvalidInputError

_VECTOR_NAMES = ("embeddings", "embedding", "vectors", "vector", "features", "feats", "encodings", "embs", "emb", "x")


def read(path: Path) -> tuple[Array, Strings | None]:
    arrays = Arrays(path)
    subjects = arrays.first_named([name for names in SUBJECT_NAMES for name in names])
    vectors = arrays.first_named(_VECTOR_NAMES)
    if vectors is None:
        if subjects is None and _one_array_a_subject(arrays):
            rows = [np.atleast_2d(array) for array in arrays.values()]
            return np.vstack(rows), np.repeat(list(arrays), [len(each) for each in rows])
        vectors = _only_matrix(arrays, subjects)
    if subjects is None and len(arrays) == 2:
        other = next(name for name in arrays if name != vectors)
        if re.fullmatch(r"arr_\d", other) or arrays[other].dtype.kind in "US":
            subjects = other
    found = arrays[vectors]
    if found.ndim == 3 and found.shape[1] == 1:
        found = found[:, 0]  # Each came out of a model as a batch of one.
    labels = None if subjects is None else as_labels(arrays[subjects], path)
    if found.ndim == 3:  # Subjects by samples by values.
        labels = np.arange(len(found)).astype(str) if labels is None else labels
        return found.reshape(found.shape[0] * found.shape[1], found.shape[2]), np.repeat(labels, found.shape[1])
    return found, labels


def _one_array_a_subject(arrays: Arrays) -> bool:
    return (
        len(arrays) > 1
        and not any(re.fullmatch(r"arr_\d+", name) for name in arrays)
        and all(array.dtype.kind == "f" and array.ndim in (1, 2) for array in arrays.values())
        and len({array.shape[-1] for array in arrays.values()}) == 1
    )


def _only_matrix(arrays: Arrays, subjects: str | None) -> str:
    names = [name for name in arrays if name != subjects]
    if len(names) > 1:
        names = [name for name in names if arrays[name].ndim > 1]
    if len(names) != 1:
        raise InvalidInputError(
            f"{arrays.path}: cannot tell which of {', '.join(list(arrays)[:8]) or 'its 0 arrays'} holds the "
            "embeddings; save them with numpy.savez(path, embeddings=..., subjects=...)"
        )
    return names[0]
