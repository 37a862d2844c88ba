"""A real Dask scheduler and two workers, as processes on loopback."""

import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client as Dask
from distributed import LocalCluster

from tests.deployments import Running, edit, free_ports, until
from veilmatch import Client, Embeddings, UnavailableError
from veilmatch.evaluation.auditing import run
from veilmatch.evaluation.auditing.plan import Plan
from veilmatch.evaluation.dataset import Dataset, split
from veilmatch.evaluation.groups.evaluate import Protocol, evaluate
from veilmatch.evaluation.population import synthesise
from veilmatch.evaluation.reports.audit import audit_report
from veilmatch.server.matching import dask_client
from veilmatch.shared.schemes.quantised import quantise
from veilmatch.shared.vectors import unit

DATA = Dataset("synthetic", True, *split(synthesise(300, seed=0, dimension=32), 64, 4, seed=0))


@pytest.fixture(scope="module")
def dask():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        Dask(local, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.thorough
def test_an_evaluation_gives_the_same_numbers_as_on_this_machine(dask, short_practice):
    def numbers(scheduler):
        groups = evaluate(DATA, Protocol(["dense", "exact"], [4], runs=2, seed=3, scheduler=scheduler))
        plan = Plan(["biohash"], seed=3, scheduler=scheduler, known_attacks=False)
        audited = audit_report(run.audit(DATA, plan), plan, DATA).as_json()
        return [each.margins.tolist() for each in groups.results], audited

    ran_before = dask.run(lambda dask_worker: dask_worker.state.executed_count)
    assert numbers(dask.scheduler.address) == numbers(None)
    ran = dask.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(ran[worker] > before for worker, before in ran_before.items())


def test_a_scheduler_that_is_not_there(monkeypatch):
    monkeypatch.setattr(dask_client, "WAIT_SECONDS", 0.3)
    with pytest.raises(UnavailableError, match="cannot reach a Dask scheduler"):
        dask_client.connect(f"tcp://127.0.0.1:{free_ports()[0]}")


@pytest.mark.filterwarnings("ignore:one search matched", "ignore:at the collection")
def test_a_search_that_loses_a_worker_is_whole_or_fails(dask, tmp_path, rng):
    running, centre = Running(tmp_path), rng.normal(size=4096)
    edit(tmp_path / "server/server.toml", 'scheduler = ""', f'scheduler = "{dask.scheduler.address}"')
    faces = centre + rng.normal(size=(96, 4096))
    products = quantise(unit(faces)) @ quantise(unit(centre[None]))[0]
    with running, Client.from_profile(running.profile) as client:
        staff = client.create_collection("staff", dimension=4096, threshold=0.1)
        staff.enroll_many(Embeddings(faces, range(96)), force=True)
        expected = sorted(map(str, range(96)), key=lambda name: (-products[int(name)], staff.pseudonym(name)))
        assert staff.identify(centre, limit=100).subjects == expected
        blocks = {key: workers for key, workers in dask.who_has().items() if key.startswith("ndarray")}
        held = dask.run(lambda dask_worker: pickle.dumps(dict(dask_worker.data)))
        assert len(blocks) == 3
        assert not any(bytes.fromhex(staff.pseudonym("0")) in content for content in held.values())

        block, (victim, *_) = next(iter(blocks.items()))
        pid = dask.run(os.getpid, workers=[victim])[victim]
        os.kill(pid, signal.SIGSTOP)
        with ThreadPoolExecutor(1) as thread:
            searching = thread.submit(staff.identify, centre, limit=100)
            try:
                assert until(
                    lambda: dask.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks[block].dependents))
                )
            finally:
                os.kill(pid, signal.SIGKILL)
            # The server gives that search up, and has not answered in part. Its client may have asked again.
            if failure := searching.exception():
                assert (type(failure), "lost a worker" in str(failure)) == (UnavailableError, True)
            else:
                assert searching.result().subjects == expected
        assert "the cluster failed" in running.services["server"].log.read_text()
        dask.wait_for_workers(2)
        assert staff.identify(centre, limit=100).subjects == expected
