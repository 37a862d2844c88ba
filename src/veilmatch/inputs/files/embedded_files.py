"""The `.npz` that `embed` writes. Beside embeddings, it records their extractor, quality and failures."""

import os
import tempfile
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from veilmatch.inputs.extractors.base import Acquired, Failure, Origin
from veilmatch.inputs.files.numpy_files import Arrays
from veilmatch.shared.arrays import Floats
from veilmatch.shared.errors import InvalidInputError

if TYPE_CHECKING:
    from veilmatch.inputs.extractors.batch import Embedded


def write(path: Path, embedded: "Embedded") -> None:
    """Only its owner can read it: embeddings are not protected in any way."""
    arrays: dict[str, Any] = {
        "embeddings": embedded.vectors,
        "quality": embedded.quality,
        "paths": [str(entry.path) for entry in embedded.entries],
        "stamps": np.array(embedded.stamps, "S"),
        "extractor": embedded.origin.name,
        "extractor_digest": embedded.origin.digest.hex(),
        "failures": np.array(list(map(astuple, embedded.failures)), str).reshape(-1, 3),
        "refusals": np.array([(group, *counts) for group, counts in embedded.refusals.items()], str).reshape(-1, 3),
    }
    if embedded.origin.threshold is not None:
        arrays["extractor_threshold"] = embedded.origin.threshold
    if embedded.subjects:
        arrays["subjects"] = embedded.subjects
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".veilmatch-") as folder:
        with Path(folder, "new").open("wb") as file:
            np.savez_compressed(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        Path(folder, "new").chmod(0o600)
        Path(folder, "new").replace(path)


def provenance(path: Path) -> tuple[Origin | None, list[Failure], dict[str, tuple[int, int]]]:
    """Returns the extractor, the failures and the refusals by group. A file from anywhere else has none."""
    arrays = Arrays(path)
    if not {"extractor", "extractor_digest"} <= (names := set(arrays)):
        return None, [], {}
    try:
        threshold = float(arrays["extractor_threshold"].item()) if "extractor_threshold" in names else None
        name, digest = arrays["extractor"].astype(str).item(), bytes.fromhex(arrays["extractor_digest"].item())
        lists = {key: arrays[key].astype(str).tolist() for key in names & {"failures", "refusals"}}
        refusals = {group: (int(refused), int(photos)) for group, refused, photos in lists.get("refusals", ())}
        return Origin(name, digest, threshold), [Failure(*row) for row in lists.get("failures", ())], refusals
    except (ValueError, TypeError):
        raise InvalidInputError(f"{path}: its record of the extractor is damaged; run `embed` again") from None


def quality(path: Path, count: int) -> Floats:
    """Returns that of each of the file's photos. It is NaN in a file of version 0.1.0, or from anywhere else."""
    arrays = Arrays(path)
    if {"quality", "extractor_digest"} <= set(arrays) and arrays["quality"].shape == (count,):
        with suppress(ValueError, TypeError):
            return arrays["quality"].astype(np.float64)
    return np.full(count, np.nan)


def by_stamp(path: Path) -> dict[str, Acquired]:
    with suppress(InvalidInputError):
        arrays = Arrays(path)
        if {"stamps", "embeddings", "extractor_digest"} <= set(arrays):
            stamps, vectors = arrays["stamps"].astype(str).tolist(), arrays["embeddings"]
            known = map(Acquired, vectors, quality(path, len(vectors)).tolist())
            return dict(zip(stamps, known, strict=True)) if len(stamps) == len(vectors) else {}
    raise InvalidInputError(f"{path} exists, and `embed` did not write it; choose another name, or remove it")
