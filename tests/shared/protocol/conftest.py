import pytest

from tests.shared.encryption.conftest import seeded  # noqa: F401
from tests.shared.protocol.parties import World


@pytest.fixture
def world():
    return World()
