"""What the client and the server both do with the entries of a collection whose secret is being replaced."""

import hashlib
from collections.abc import Iterable, Iterator

from veilmatch.shared.keys import frame
from veilmatch.v1.renaming_pb2 import Entry

_BYTES_A_PAGE = 2**20


def digest_of(entries: Iterable[Entry]) -> bytes:
    digest = hashlib.sha256()
    for each in entries:
        digest.update(frame(each.pseudonym, each.encrypted, int(each.lost), int(each.left)))
    return digest.digest()


def in_pages(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    page: list[Entry] = []
    size = 0
    for each in entries:
        if (size := size + each.ByteSize()) > _BYTES_A_PAGE and page:
            yield page
            page, size = [], each.ByteSize()
        page.append(each)
    yield page
