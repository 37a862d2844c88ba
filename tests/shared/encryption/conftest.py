import os
import random

import pytest


@pytest.fixture(autouse=True)
def seeded(request, monkeypatch):
    """Each test draws the same pads, seeds, masks and offsets on every run. SEAL's keys alone are always new."""
    monkeypatch.setattr(os, "urandom", random.Random(request.node.name).randbytes)
