import io
import os

import pytest

from veilmatch.shared.workers import default_workers


@pytest.mark.parametrize(("quota", "workers"), [("max 100000", 8), ("250000 100000", 3), ("50000 100000", 1)])
def test_a_containers_quota_bounds_the_workers_on_a_large_machine(quota, workers, monkeypatch):
    limit, exists, real_open = "/sys/fs/cgroup/cpu.max", os.path.exists, open
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(os.path, "exists", lambda path: path == limit or exists(path))
    monkeypatch.setattr(
        "builtins.open",
        lambda path, *more, **named: io.StringIO(quota) if path == limit else real_open(path, *more, **named),
    )
    assert default_workers() == workers
