"""Two key holders on PostgreSQL, each with its own copy of the folder, and a profile that lists both."""

import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from cryptography.exceptions import InvalidTag

from tests.deployments import FACES, Raw, Running, edit, until
from tests.promises.freeze import PASSPHRASE
from veilmatch import Client, RefusedError, ServiceError
from veilmatch.evaluation.simulation.deployment import ServiceProcess
from veilmatch.keyholder import tables
from veilmatch.keyholder.folder import Generation, KeyHolderKeys
from veilmatch.keyholder.key_store import KeyStore
from veilmatch.keyholder.tables import KEYHOLDER
from veilmatch.shared.keys import Key, frame


def test_replicas_open_a_result_once_between_them_share_new_keys_and_stand_in_for_each_other(tmp_path, new_postgres):
    running = Running(tmp_path, keyholder_database=new_postgres())
    copies = [shutil.copytree(tmp_path / "keyholder", tmp_path / name) for name in ("second", "sleeping")]
    first = running.address("keyholder")

    def profile(name, addresses):
        edit(shutil.copytree(running.profile, tmp_path / name) / "client.toml", f'"{first}"', str(addresses))
        return Client.from_profile(tmp_path / name)

    def generations(folder):
        return [each.number for each in KeyHolderKeys.load(folder).generations]

    with running, ServiceProcess("keyholder", copies[0], VEILMATCH_KEYHOLDER_LISTEN="127.0.0.1:0") as replica:
        second = replica.wait_for_address()
        with profile("a", [first]) as a, profile("b", [second]) as b, profile("both", [first, second]) as both:
            a.create_collection("staff", dimension=8, threshold=0.9).enroll("ann", FACES[0])
            raws = [Raw(each.collection("staff")) for each in (a, b)]

            def opens(raw, result):
                try:
                    return raw.decide(result).accepted
                except RefusedError as refusal:
                    return refusal.reason

            with ThreadPoolExecutor(4) as threads:
                for _ in range(5):
                    result = raws[0].query("ann", raws[0].code("ann", FACES[0]))
                    outcomes = threads.map(opens, raws * 2, [result] * 4)
                    assert sorted(map(str, outcomes)) == ["RESULT_REPLAYED"] * 3 + ["True"]

            assert a.rotate_keys() == 2
            assert b.collection("staff").verify("ann", FACES[0])
            assert b.destroy_old_keys() == [1]
            assert until(lambda: generations(tmp_path / "keyholder") == [2])
            with ServiceProcess("keyholder", copies[1], VEILMATCH_KEYHOLDER_LISTEN="127.0.0.1:0") as late:
                late.wait_for_address()
                assert generations(copies[1]) == [2]

            staff, both._session.keyholder._replicas.current = both.collection("staff"), 0
            assert staff.verify("ann", FACES[0])
            running.kill("keyholder")
            assert [bool(staff.verify("ann", sign * FACES[0])) for sign in (1, -1)] == [True, False]


def test_the_old_decryption_key_alone_neither_opens_nor_forges_the_first_new_keys(tmp_path, new_postgres):
    shutil.unpack_archive(Path(__file__).parents[1] / "promises/deployment-0.2.0.tar.xz", tmp_path)
    keys = KeyHolderKeys.load(tmp_path / "keyholder", PASSPHRASE)
    old = keys.generations[-1]
    stolen = Key(hashlib.sha256(old.decryption_keys[0].coefficients).digest()).derive("next generation")
    with closing(KEYHOLDER.create(tmp_path / "unused.db", new_postgres())) as database:

        def replica(name):
            folder = shutil.copytree(tmp_path / "keyholder", tmp_path / name)
            return KeyStore(folder, keys, PASSPHRASE, database, replicated=True)

        made = replica("first").create(old.number + 1)
        ((number, sealed),) = database.lookup(sa.select(tables.generations))
        assert (old.old, made.old, number) == (True, False, old.number + 1)
        with pytest.raises(InvalidTag):
            stolen.decrypt(sealed, frame(number))
        replica("second").follow()
        assert KeyHolderKeys.load(tmp_path / "second", PASSPHRASE).generations[-1].model_dump() == made.model_dump()

        def plant(generation):
            planted = stolen.encrypt(generation.model_dump_json().encode(), frame(number))
            with database.write() as connection:
                connection.execute(tables.generations.update().values(sealed=planted))

        plant(Generation.generate(number))
        with pytest.raises(ServiceError, match="has missed a key"):
            replica("third").follow()
        plant(old.model_copy(update={"number": number}))  # This is how an earlier release handed its own keys on.
        replica("fourth").follow()
        assert KeyHolderKeys.load(tmp_path / "fourth", PASSPHRASE).generations[-1].number == number


def test_the_two_services_cannot_share_a_database(tmp_path, new_postgres):
    with pytest.raises(ValueError, match="each need a database of their own"):
        Running(tmp_path, database=(url := new_postgres()), keyholder_database=url)
