"""What the other tests and the benchmarks rely on in the sandbox."""

import pytest

from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of


def test_the_cluster_is_of_the_version_that_was_asked_for(world, version):
    assert world.api.get("/version")["gitVersion"].startswith(f"v{version}.")


@pytest.mark.loopback
def test_a_second_api_server_shares_the_objects_and_stops_alone(world):
    with world.cluster.second_api_server() as second:
        made = second.create(objects.quota(world.namespace(), "shared", {"pods": 1}))

    assert second.request("GET", "/readyz").status == 0
    assert world.api.get(path_of(made))["metadata"]["uid"] == made["metadata"]["uid"]
