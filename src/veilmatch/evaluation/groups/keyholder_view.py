"""What the key holder learns from a group's queries, read from the very messages that it would receive."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee

import numpy as np

from veilmatch.evaluation.parties import Parties, Query
from veilmatch.shared import wire
from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.encryption.checks import sums_of
from veilmatch.shared.encryption.formats import Reading, Row, Shape, Suite
from veilmatch.shared.encryption.lanes import Layout, centred
from veilmatch.shared.protocol import results
from veilmatch.shared.schemes.base import cosines
from veilmatch.v1.keyholder_pb2 import CompareRequest, CompareResponse, ResultHeader

View = tuple[Integers, Integers]
"""A query shows the value of each comparison, and each reading of the probe's length. All else is masked."""


class Watched(Parties):
    """The key holder keeps all that it receives and decrypts.

    Both services reveal scores. That only adds the offsets to the client's last message, so one query shows what the
    key holder sees with them and without.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__(Suite.BGV, layout, reveal_scores=True)
        self._decrypted: dict[bytes, Integers] = {}

    def decrypt(self, key_id: bytes, coefficients: bytes, shape: Shape) -> Integers:
        return self._decrypted.setdefault(coefficients, super().decrypt(key_id, coefficients, shape))

    def compare(self, requests: Iterable[CompareRequest]) -> Iterator[CompareResponse]:
        self._received, passed_on = tee(requests)
        return super().compare(passed_on)

    def views(self, query: Query, rows: list[Row], threshold: float) -> tuple[View, View]:
        """Returns the key holder's view of one query if it is shown scores, and if it is not."""
        self._decrypted.clear()
        self.verify(query, rows, threshold)
        *parts, last = self._received
        header = ResultHeader.FromString(parts[0].result.header.body)
        products = list(results.read(self.keyholder, header, (each.result for each in parts)))
        values, lengths = (
            np.concatenate(
                [sums_of(each, self._decrypted[each.coefficients]) for each in products if each.reading is kind]
            )
            for kind in (Reading.SCORES, Reading.LENGTHS)
        )
        offsets = wire.read_numbers(
            results.key_of(self.keyholder, header, "offsets").decrypt(last.encrypted_offsets, b"")
        )
        return (centred(values - offsets), lengths), (values, lengths)


def likeness(seen: Sequence[View], first: Integers, second: Integers) -> dict[str, Floats]:
    """Returns, for each way that the key holder could link two queries, its score of each pair."""
    values, lengths = (np.array(each) for each in zip(*seen, strict=True))
    spread, gaps = lengths.std(axis=1), centred(values - values[:, :1])
    found = {"spread of the lengths": -np.abs(spread[first] - spread[second])}
    if values.shape[1] == 1:
        return found | {"value": -np.abs(centred(values[first, 0] - values[second, 0])).astype(np.float64)}
    # Were one offset used for all members, the gaps between their values would be those between their scores.
    patterns = {"values": values, "gaps between values": gaps - gaps.mean(axis=1, keepdims=True)}
    return found | {name: cosines(each, each)[first, second] for name, each in patterns.items()}
