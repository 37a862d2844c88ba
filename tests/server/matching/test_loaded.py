"""What searches keep loaded: within its budget, ready before it is asked for, and never stale."""

from contextlib import closing

import numpy as np
import pytest

from tests.deployments import FACES
from veilmatch import Embeddings, Key
from veilmatch.server.folder import ServerKeys
from veilmatch.server.galleries import Searcher
from veilmatch.server.matching import hashed
from veilmatch.server.matching.cache import GalleryCache
from veilmatch.server.matching.matcher import Matcher
from veilmatch.server.preloading import Preloader
from veilmatch.server.storage.store import Store
from veilmatch.server.storage.tables import SERVER
from veilmatch.shared import packing, schemes


def test_a_collection_takes_room_from_the_one_searched_longest_ago_and_never_from_itself():
    memory, loads = GalleryCache(30), []

    def search(collection, *names):
        memory.keep_only(collection, names.__contains__)
        loads.clear()
        for name in names:
            assert memory.get(collection, name, lambda name=name: (loads.append(name) or name, 10)) == name
        return "".join(loads)

    assert [search(b"a", *"12"), search(b"b", "3"), search(b"a", *"12")] == ["12", "3", ""]
    assert [search(b"c", "4"), search(b"a", *"12"), search(b"b", "3")] == ["4", "", "3"]
    assert [search(b"d", *"5678"), search(b"d", *"5678"), memory.free] == ["5678", "8", 0]
    assert [search(b"d", "5"), memory.free] == ["", 20]


@pytest.mark.parametrize("name", [name for name in schemes.available() if schemes.named(name)(64).suite is None])
def test_scores_from_packed_bits_are_the_schemes_own(name, rng):
    for dimension in (37, 128):
        scheme = schemes.named(name)(dimension)
        codes = scheme.encode(rng.normal(size=dimension) + 0.7 * rng.normal(size=(50, dimension)), Key(bytes(32)))
        packed = [packing.pack(code, scheme.alphabet) for code in codes]
        found = hashed.scorer(scheme, packed[0])(hashed.columns(scheme, packed))
        assert found.tolist() == scheme.compare(codes, codes[:1])[:, 0].tolist()


def test_a_hashed_search_sees_every_change_at_once(admin, rng):
    faces = rng.normal(size=(300, 64))
    staff = admin.create_collection("staff", scheme="biohash", dimension=64, threshold=0.95, shared_key=True)
    staff.enroll_many(Embeddings(faces[:-1], range(299)))
    assert [staff.identify(face).subjects for face in faces] == [*([str(each)] for each in range(299)), []]
    staff.revoke("0")
    staff.enroll("1", faces[-1], force=True)
    staff.enroll_many(Embeddings(faces[:1], ["2"]), replace=True, force=True)
    assert [staff.identify(face).subjects for face in faces[[0, 1, 2, -1]]] == [["2"], ["1"], [], ["1"]]


def test_blocks_are_loaded_before_any_search_and_dropped_with_their_collection(own, admin, staff):
    budget, block = 10**8, 2**18
    with closing(SERVER.open(own.folder / "server/server.db")) as database, closing(Matcher(1)) as matcher:
        store, memory = Store(database, Key(ServerKeys.load(own.folder / "server").storage_key)), GalleryCache(budget)
        preloader = Preloader(store, Searcher(matcher, memory))

        def blocks_loaded():
            preloader._rested_at = 0
            preloader.follow()
            return np.round((budget - memory.free) / block, 2)

        assert blocks_loaded() == 1
        staff.enroll_many(Embeddings(FACES[5:9], list("abcd")))
        assert blocks_loaded() == 2
        staff.compact()
        assert blocks_loaded() == 1
        admin.delete_collection("staff")
        assert (blocks_loaded(), memory.free) == (0, budget)
