"""Searches and groups of enrolled people against NumPy, through random changes of a real deployment."""

import os
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from tests.deployments import Carrier, Raw
from tests.thresholds import MARGIN
from veilmatch import Embeddings
from veilmatch.server.folder import ServerKeys
from veilmatch.shared.encryption.formats import Reading
from veilmatch.shared.protocol import results
from veilmatch.v1.enrollment_pb2 import UpdateCollectionRequest
from veilmatch.v1.keyholder_pb2 import ResultHeader

pytestmark = pytest.mark.filterwarnings(
    "ignore:at (a|the collection.s) threshold", "ignore:one search matched", "ignore:these 2 samples"
)


class Model:
    """A collection, beside a dictionary of its subjects' codes and a set for each of its groups."""

    def __init__(self, own, admin, scheme, dimension, seed):
        self.rng, self.admin, self.names = np.random.default_rng(seed), admin, map(str, count())
        self.gallery = admin.create_collection("g", scheme=scheme, dimension=dimension, threshold=0.5, shared_key=True)
        self.raw, self.centre = Raw(self.gallery), self.rng.normal(size=dimension)
        self.layout, self.codes = self.raw.protector.scheme.layout, {}
        self.groups = {name: (self.gallery.create_group(name, subjects=[]), set()) for name in ("few", "most")}
        self.keyholder = SimpleNamespace(link_keys=ServerKeys.load(own.folder / "server").link_keys)
        self.seen = {name: set() for name in ("search", *self.groups)}

    def faces(self, number):
        return self.centre + 0.7 * self.rng.normal(size=(number, len(self.centre)))

    def some(self, number, among=None):
        return self.rng.permutation(sorted(self.codes if among is None else among))[:number].tolist()

    def bulk(self, templates):
        """Two subjects are replaced, and the newcomers have up to three templates."""
        names = [*self.some(2), *(next(self.names) for _ in range(templates))]
        data = Embeddings(self.faces(templates), np.repeat(names, self.rng.integers(1, 4, len(names)))[:templates])
        self.gallery.enroll_many(data, replace=True, force=True)
        self.codes |= {name: self.raw.values(rows) for name, rows in data.by_subject().items()}

    def enroll(self):
        for name, replace in ((newcomer := next(self.names), False), *zip(self.some(2), (False, True), strict=True)):
            self.gallery.enroll(name, *(faces := self.faces(self.rng.integers(1, 3))), replace=replace, force=True)
            self.codes[name] = np.vstack([*([] if replace else self.codes.get(name, [])), self.raw.values(faces)])
        group, members = self.groups["most"]
        group.add(newcomer), members.add(newcomer)

    def revoke(self):
        for name in {*self.some(2), *self.some(1, self.groups["few"][1])}:
            self.gallery.revoke(name)
            del self.codes[name]
            for _, members in self.groups.values():
                members.discard(name)

    def regroup(self):
        for name, size in (("few", 3), ("most", len(self.codes) - 3)):
            *members, late, gone = self.some(size + 1)
            group = self.gallery.create_group(name, subjects=[*members, gone], replace=True)
            group.add(late), group.remove(gone)
            self.groups[name] = group, {*members, late}

    def move_one_block(self):
        plan = (carrier := Carrier(self.gallery)).plan()
        del plan.blocks[1:]
        carrier.finish(carrier.repack(carrier.begin(plan)))

    def require(self, product, names):
        """Makes `product` the least that matches among just as many templates as these subjects have."""
        steps = np.arange(25) - np.log2(sum(len(self.codes[name]) for name in names))
        threshold = product / self.layout.squared_length - MARGIN
        request = UpdateCollectionRequest(
            request_id=os.urandom(16),
            collection=self.raw.reference,
            threshold=threshold,
            search_thresholds=np.clip(threshold + min(0.02, threshold) * steps, 0, 1),
        )
        self.raw.enrollment("UpdateCollection", request)

    def decide(self, kind, asked):
        """Notes under how many keys the templates were, and in how many diagonals."""
        parts = [each.result for each in asked.outcomes if each.HasField("result")]
        products = results.read(self.keyholder, ResultHeader.FromString(parts[0].header.body), parts)
        scores = [each for each in products if each.reading is Reading.SCORES]
        self.seen[kind] |= {self.layout.lane_width // each.lane_width for each in scores}
        self.seen[kind] |= {"two keys"} if len({each.key_id for each in scores}) == 2 else set()
        return self.raw.decide(asked)

    def compare(self):
        self.raw.session.forget_keys()
        probe, raw = self.raw.values(self.faces(1))[0], self.raw
        products = {name: codes @ probe for name, codes in self.codes.items()}
        ranked = sorted(products, key=lambda name: (-products[name].max(), raw.pseudonym(name)))
        middle = products[ranked[min(len(ranked) // 2, 99)]].max()
        for least in (1, middle, middle + 1):
            self.require(least, ranked)
            found = self.decide("search", raw.search(raw.encrypted(probe), limit=100))
            expected = [raw.pseudonym(name) for name in ranked if products[name].max() >= least]
            assert [each.pseudonym for each in found.candidates] == expected[:100]
            assert found.matches == sum((each >= least).sum() for each in products.values())
        for kind, (group, members) in self.groups.items():
            assert group.members() == sorted(members)
            outsider, member = self.some(1, self.codes.keys() - members) + self.some(1, members)
            for code in (self.codes[outsider][0], self.codes[member][-1]):
                best = max((self.codes[name] @ code).max() for name in members)
                for least in (best, best + 1) if best < 0.97 * self.layout.squared_length else (0.97 * best // 1,):
                    self.require(least, members)
                    assert self.decide(kind, raw.query_group(group, raw.encrypted(code))).accepted == (best >= least)


@pytest.mark.parametrize(
    ("scheme", "dimension", "batches", "diagonals"),
    [
        ("he", 301, (70, 25, 9), {2, 8}),
        pytest.param("he", 4_097, (16, 4, 4), set(), marks=pytest.mark.thorough),
        pytest.param("he", 1_023, (128, 30, 5), {4}, marks=pytest.mark.thorough),
        pytest.param("he", 7, (40, 20, 5), set(), marks=pytest.mark.thorough),
        pytest.param("he-bfv", 301, (70, 25, 9), {2, 8}, marks=pytest.mark.thorough),
        pytest.param("biohash+he", 37, (128, 30, 5), {4}, marks=pytest.mark.thorough),
    ],
)
def test_decisions_equal_numpys_at_the_threshold_and_one_below(own, admin, scheme, dimension, batches, diagonals):
    model = Model(own, admin, scheme, dimension, seed=dimension)
    model.bulk(batches[0])
    model.regroup()
    alone = min(model.codes, key=lambda name: len(model.codes[name]))
    model.groups["few"] = model.gallery.create_group("few", subjects=[alone], replace=True), {alone}
    model.compare()
    assert (model.seen["few"], max(model.seen["most"])) == ({1}, max(diagonals, default=1))

    for templates in batches[1:]:
        model.bulk(templates)
    for changes in (
        [model.enroll, model.regroup, model.revoke],
        [Carrier(model.gallery).install_keys, model.regroup, model.move_one_block, model.revoke, model.enroll],
        [model.regroup, admin.rotate_keys, model.revoke, lambda: model.bulk(batches[1]), model.enroll],
    ):
        for change in changes:
            change()
        model.compare()
    assert model.seen["search"] & model.seen["most"] >= {1, "two keys", *diagonals}
