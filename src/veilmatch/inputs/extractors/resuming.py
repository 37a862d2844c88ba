"""Embedding photos into a file, taking up from wherever an earlier run stopped."""

import base64
import os
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from veilmatch.inputs.extractors.base import Acquired
from veilmatch.inputs.extractors.batch import Embedded, embed_all
from veilmatch.inputs.extractors.extractor import Extractor
from veilmatch.inputs.extractors.listing import list_photos
from veilmatch.inputs.files import embedded_files
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.progress import Progress


def embed_to_file(source: Path, out: Path, extractor: Extractor, workers: int, progress: Progress) -> Embedded:
    """Each embedding goes to OUT.partial as it is made. `out` itself is replaced only at the end, and whole."""
    if out.suffix.lower() != ".npz":
        raise InvalidInputError(
            f"embeddings are saved as NumPy's .npz; write to {out.with_suffix('.npz') if out.name else 'faces.npz'}"
        )
    entries, journal = list_photos(source), out.with_name(f"{out.name}.partial")
    known = (embedded_files.by_stamp(out) if out.exists() else {}) | _recorded(journal)
    out.parent.mkdir(parents=True, exist_ok=True)
    with open(journal, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:

        def record(stamp: str, acquired: Acquired) -> None:
            # The line break comes first, so that a line that was cut short cannot spoil the next run's.
            values = base64.b64encode(acquired.vector.astype("<f4").tobytes())
            line = b"%b %b %r" % (stamp.encode(), values, acquired.quality)
            file.write(b"\n%b %08x" % (line, zlib.crc32(line)))

        try:
            embedded = embed_all(entries, extractor, workers, progress, known, record)
        finally:
            if not file.tell():
                journal.unlink(missing_ok=True)
    embedded_files.write(out, embedded)
    journal.unlink(missing_ok=True)
    return embedded


def _recorded(journal: Path) -> dict[str, Acquired]:
    found = {}
    with suppress(FileNotFoundError), journal.open("rb") as lines:
        for line, _, checksum in (each.rstrip().rpartition(b" ") for each in lines):
            if line and checksum == b"%08x" % zlib.crc32(line):
                stamp, values, quality = [*line.split(), b"nan"][:3]  # Version 0.1.0 wrote no quality.
                found[stamp.decode()] = Acquired(np.frombuffer(base64.b64decode(values), "<f4"), float(quality))
    return found
