import pytest


@pytest.fixture(autouse=True)
def few_key_draws(monkeypatch):
    """A plug-in's keys are counted with the fewest draws, however fast this machine is."""
    monkeypatch.setattr("veilmatch.evaluation.auditing.key_space._SECONDS", 0)
