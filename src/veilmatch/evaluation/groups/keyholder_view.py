"""What the key holder learns from a group's queries, read from the very messages that it would receive."""

import os
from collections.abc import Sequence
from functools import cache
from typing import cast

import numpy as np

from veilmatch.shared.arrays import Floats, Integers
from veilmatch.shared.encryption.checks import sums_of
from veilmatch.shared.encryption.formats import Product, Reading
from veilmatch.shared.encryption.lanes import Layout, centred
from veilmatch.shared.encryption.opening import SecretKey
from veilmatch.shared.keys import Key
from veilmatch.shared.protocol import blind, results
from veilmatch.shared.protocol.parties import Allowance, Service
from veilmatch.shared.schemes.base import cosines
from veilmatch.shared.signing import Signer
from veilmatch.v1.common_pb2 import Claim

PATHS = ("Decide", "Compare")
"""The key holder's calls for a decision from scores, and for a blind one."""
View = tuple[Integers, Integers]
"""Of one query, the value of each comparison, and each reading of the probe's length. All else is masked."""


def views(key: SecretKey, layout: Layout, products: Sequence[Product]) -> list[View]:
    """Has the server answer with these products on each of `PATHS`, and opens the results as the key holder does."""
    signer, decrypt, found = Signer(os.urandom(32)), cache(key.decrypt), []
    service = Service(signer, [signer.public_key], Key.generate(), cast(Allowance, None), reveal_scores=False)
    plain, blinded = (results.new_header(Claim(), "", layout, 0) for _ in PATHS)
    sent = results.sign(service, plain, products), blind.answer(service, blinded, products).result
    for call, result in zip(PATHS, sent, strict=True):
        received = [each for each, _ in results.read(service, result, call)[1] if each.reading is not Reading.LANES]
        sums = [(each.reading, sums_of(each, decrypt(each.coefficients))) for each in received]
        values = [some[:1] if kind is Reading.COPIES else some for kind, some in sums if kind is not Reading.LENGTHS]
        lengths = [some for kind, some in sums if kind is Reading.LENGTHS]
        found.append((np.concatenate(values), np.concatenate(lengths)))
    return found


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
