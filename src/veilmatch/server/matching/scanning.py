"""Multiplies a probe with a collection's blocks, on this machine or on a cluster."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import numpy as np

from veilmatch.server.matching.cache import GalleryCache
from veilmatch.server.storage.blocks import Blocks, Summary, arrangement_of, usable
from veilmatch.shared.arrays import Integers, Words
from veilmatch.shared.encryption import ring
from veilmatch.shared.encryption.formats import Product, PublicKey
from veilmatch.shared.encryption.lanes import ROTATIONS_A_PRODUCT, Arrangement
from veilmatch.shared.encryption.matching import Multiplier
from veilmatch.shared.protocol import search
from veilmatch.shared.protocol.protection import Encrypted
from veilmatch.shared.protocol.splitting import Joined

_AHEAD_FOR_EACH_WORKER = 2


class Task(Protocol):
    def done(self) -> bool: ...

    def result(self) -> list[Product]: ...


class Scanner(Protocol):
    """A scanner is this machine's threads, or a cluster. What `share` and `place` return can be passed to `submit`."""

    at_once: int
    """The number of blocks that one task takes."""
    in_memory: bool
    """True if a block that was placed takes this process's memory."""

    @property
    def workers(self) -> int: ...

    def share(self, probe: Words) -> Any: ...

    def place(self, block: Words) -> Any: ...

    def has(self, placed: Any) -> bool: ...

    def submit(self, work: Callable[..., list[Product]], key: PublicKey, *arguments: object) -> Task:
        """Calls `work` with the key's `Multiplier` and the arguments."""


@dataclass(frozen=True, eq=False)
class Selection:
    """The templates that one product scores: some of those in one row, or of those in a block's diagonals."""

    block_id: bytes
    key: PublicKey
    positions: range
    """The positions of the selected ciphertexts in the block."""
    places: Integers
    """The places of the selected templates, counted from the first lane of those ciphertexts."""
    roster: bytes = b""


@dataclass(frozen=True, eq=False)
class _Listing:
    """What a search needs of a block's roster."""

    arrangement: Arrangement
    usable: Integers
    selections: list[Selection]


@dataclass(frozen=True)
class Scan:
    """One snapshot of a collection's blocks. What a search needs of them stays loaded if there is room."""

    scanner: Scanner
    cache: GalleryCache
    blocks: Blocks
    protection: Encrypted
    rotation_keys: Callable[[PublicKey], bytes]

    def everyone(self) -> list[Selection]:
        return [each for block in self._summaries() for each in self._listing(block).selections]

    def members(self, group: bytes) -> list[Selection]:
        """Selects the templates of a group of enrolled people, from rows or from diagonals, whichever is cheaper."""
        wanted, by_rows, by_diagonals = self.blocks.places_of_members(group), [], []
        for block in (each for each in self._summaries() if each.id in wanted):
            listing = self._listing(block)
            places = np.intersect1d(wanted[block.id], listing.usable)
            by_rows += self._select(block, listing.arrangement, places, diagonals=False)
            by_diagonals += self._select(block, listing.arrangement, places, diagonals=True)

        def cost(selected: list[Selection]) -> float:
            return max((len(each.positions) for each in selected), default=0) + ROTATIONS_A_PRODUCT * len(selected)

        return min(by_rows, by_diagonals, key=cost)

    def loading(self) -> Iterator[object]:
        """Loads a block at each step. It skips old suites, which cannot be searched, and templates not yet packed."""
        in_use = {key.key_id for key in self.protection.in_use}
        for block in self._summaries():
            if block.packed and block.encryption_key_id in in_use:
                yield from map(self._loaded, self._listing(block).selections)

    def scores(self, probe: Joined, selected: Sequence[Selection]) -> Iterator[Product]:
        """Yields the probe's product with each selection.

        A few tasks run ahead, which keeps the workers busy while earlier results are sent, and keeps memory bounded.
        """
        pending: deque[tuple[Task, Sequence[Selection]]] = deque()
        ahead = _AHEAD_FOR_EACH_WORKER * self.scanner.workers
        for key, (ciphertext,) in probe.ciphertexts.items():
            for started in self._start(
                key, ciphertext.words, [each for each in selected if each.key.key_id == key.key_id]
            ):
                pending.append(started)
                while len(pending) > ahead or (pending and pending[0][0].done()):
                    yield from _with_rosters(*pending.popleft())
        for started in pending:
            yield from _with_rosters(*started)

    def _start(
        self, key: PublicKey, probe: Words, selected: Sequence[Selection]
    ) -> Iterator[tuple[Task, Sequence[Selection]]]:
        """Starts the tasks for one key.

        The rotations for the blocks with the most diagonals include those for all others.
        """
        by_rotations: dict[int, list[Selection]] = defaultdict(list)
        for each in selected:
            by_rotations[len(each.positions)].append(each)
        scanner, width, most = self.scanner, self.protection.layout.lane_width, max(by_rotations, default=1)
        rotated = ring.rotations(key.suite, self.rotation_keys(key), probe, width // most, most)
        for count, alike in by_rotations.items():
            shared = scanner.share(ring.interleaved(rotated[:: most // count]))
            for start in range(0, len(alike), scanner.at_once):
                blocks = [(self._loaded(each), each.places) for each in alike[start : start + scanner.at_once]]
                task = scanner.submit(Multiplier.scores, key, width // count, shared, blocks)
                yield task, alike[start : start + scanner.at_once]

    def _summaries(self) -> list[Summary]:
        """Returns the blocks' summaries, and unloads the blocks that are gone."""
        found = self.blocks.summaries()
        current = {*found, *(each.id for each in found)}
        self.cache.keep_only(
            self.blocks.collection_id, lambda name: (name[0] if isinstance(name, tuple) else name) in current
        )
        return found

    def _listing(self, block: Summary) -> _Listing:
        def load() -> tuple[_Listing, int]:
            roster = self.blocks.roster(block.id)
            arrangement, places, pseudonyms = (
                arrangement_of(roster, self.protection.layout),
                usable(roster),
                list(roster.pseudonyms),
            )
            selections, names = [], (pseudonyms[place] for place in places.tolist())
            for each in self._select(block, arrangement, places, diagonals=True):
                selections.append(dataclasses.replace(each, roster=search.roster(islice(names, len(each.places)))))
            return _Listing(arrangement, places, selections), 2 * places.nbytes + roster.ByteSize()

        return self.cache.get(self.blocks.collection_id, block, load)

    def _select(
        self, block: Summary, arrangement: Arrangement, places: Integers, *, diagonals: bool
    ) -> list[Selection]:
        key = self.protection.key(block.encryption_key_id)
        if diagonals and arrangement.diagonals and len(places):
            return [Selection(block.id, key, arrangement.diagonals, places)]
        rows = arrangement.layout.lanes_by_row(places.tolist())
        return [Selection(block.id, key, range(row, row + 1), lanes) for row, lanes in rows.items()]

    def _loaded(self, selection: Selection) -> Any:
        def load() -> tuple[Any, int]:
            parts = [self.blocks.part(selection.block_id, selection.key, at).words for at in selection.positions]
            return self.scanner.place(code := ring.interleaved(parts)), code.nbytes * self.scanner.in_memory

        name = selection.block_id, selection.positions
        return self.cache.get(self.blocks.collection_id, name, load, self.scanner.has)


def _with_rosters(task: Task, selected: Sequence[Selection]) -> Iterator[Product]:
    for product, selection in zip(task.result(), selected, strict=True):
        yield dataclasses.replace(product, roster=selection.roster)
