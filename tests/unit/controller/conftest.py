import pytest

from gpuquota.controller.reconcilers import ledger
from gpuquota.sandbox.objects import policy
from tests.support.metering import metered_cluster
from tests.support.simulation import simulation


@pytest.fixture
def cluster(caplog):
    """With an operator running."""
    with simulation(caplog) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def metered(monkeypatch):
    """A leader that only meters, and the policy p over the namespace dev."""
    monkeypatch.setattr(ledger, "CHECK_INTERVAL", 3600)
    with metered_cluster() as cluster:
        cluster.leader = cluster.start()
        cluster.advance(2)
        cluster.create(policy("p", "dev", gpus=99))
        cluster.advance(3)
        yield cluster
