"""Putting a folder's secret files under a passphrase, changing it, or taking it off."""

from pathlib import Path

from veilmatch.service import tls
from veilmatch.shared.errors import InvalidInputError
from veilmatch.shared.folders import KEYS, read_file, read_secret, replace_files, role_of, secret_content


def set_passphrase(folder: Path, old: str | None, new: str | None) -> None:
    """Locks, relocks or unlocks the folder's keys.

    The TLS key gets veilmatch's own lock too, since PEM's would let the passphrase be guessed far faster.
    """
    role = role_of(folder)

    def opened(content: bytes) -> bytes:
        try:
            return read_secret(content, old)
        except InvalidInputError:
            if not new:
                raise
            return read_secret(content, new)  # An earlier try, which was cut off, got this far.

    paths = [path for path in (folder / tls.KEY, folder / tls.NEXT_KEY, folder / KEYS) if path.exists()]
    replace_files({path: secret_content(read_file(path, role, opened), new) for path in paths})
