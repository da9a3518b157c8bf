import pytest

from tests.support.simulation import simulation


@pytest.fixture
def cluster(caplog):
    """With an operator running."""
    with simulation(caplog) as cluster:
        cluster.start()
        yield cluster
