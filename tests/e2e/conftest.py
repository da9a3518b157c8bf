import os
from contextlib import ExitStack
from functools import partial

import pytest

from gpuquota.sandbox.binaries import NEWEST, SandboxError
from gpuquota.sandbox.control_plane import control_plane
from gpuquota.sandbox.kind import kind_cluster
from gpuquota.sandbox.operator import install
from gpuquota.sandbox.programs import default_version
from tests.support.drill import drill_in
from tests.support.models import CLASSES
from tests.support.world import World

# `make test-kind` sets this: the clusters are then kind's, and the operator runs from the image.
IMAGE = os.environ.get("GPUQUOTA_KIND_IMAGE")

# The servers inherit these. They trade memory, and data that no test keeps, for a good part of their CPU time.
os.environ |= {"GOGC": "400", "GOMEMLIMIT": "1GiB", "ETCD_UNSAFE_NO_FSYNC": "true"}


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        f"kubernetes(*versions, exactly=False): run on each of these, not only on the newest. Unless exactly, "
        f"{NEWEST} stands for the servers in $GPUQUOTA_KUBERNETES_BIN",
    )
    config.addinivalue_line("markers", "loopback: needs the control plane's or the operator's own processes")
    config.addinivalue_line("markers", "kind: needs a kubelet and the built image")
    config.addinivalue_line("markers", "image: needs the image that `make test-image` builds")
    try:
        default_version()
    except SandboxError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_collection_modifyitems(config, items):
    elsewhere = {"loopback" if IMAGE else "kind"} | (set() if "GPUQUOTA_IMAGE" in os.environ else {"image"})
    left_out = [item for item in items if any(map(item.get_closest_marker, elsewhere))]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("kubernetes")
    if marker and "version" in metafunc.fixturenames:
        newest = NEWEST if marker.kwargs.get("exactly") else default_version()
        versions = (newest if each == NEWEST else each for each in marker.args)
        metafunc.parametrize("version", list(dict.fromkeys(versions)))


@pytest.fixture
def version():
    return default_version()


@pytest.fixture(scope="session")
def new_cluster():
    """`with new_cluster() as cluster` gives an empty cluster of the test's own. It takes a version too."""
    return partial(kind_cluster, image=IMAGE) if IMAGE else control_plane


@pytest.fixture(scope="session")
def clusters(new_cluster):
    """Control planes with gpuquota's CRDs, guards and RBAC, started when first asked for.

    The newest stays. An older one is stopped when another version is asked for.
    """
    with ExitStack() as newest, ExitStack() as older:
        running, default = {}, default_version()

        def get(version):
            if running.keys() - {version, default}:
                older.close()
                for each in running.keys() - {default}:
                    del running[each]
            if version not in running:
                running[version] = (newest if version == default else older).enter_context(
                    new_cluster(version)
                )
                install(running[version])
            return running[version]

        yield get


@pytest.fixture
def world(clusters, version):
    """No operator runs until the test starts one."""
    world = World(clusters(version))
    yield world
    logs = [operator.log.read_text() for operator in world.operators]
    world.clear()
    for log in logs:
        print(log[-6000:])  # pytest shows it if the test failed
    assert not any("Traceback" in log for log in logs)


@pytest.fixture
def empty(new_cluster, version):
    """A world on a cluster of the test's own, with nothing installed."""
    with new_cluster(version) as cluster:
        world = World(cluster)
        yield world
        for operator in world.operators:
            operator.stop(grace=0)
            print(operator.log.read_text()[-4000:])


@pytest.fixture
def clean_classes(world):
    """For tests that make PriorityClasses, or twins of them."""
    yield
    for operator in world.operators:
        operator.stop(grace=0)
    for each in world.api.items(CLASSES):
        if not each["metadata"]["name"].startswith("system-"):
            world.api.delete(f"{CLASSES}/{each['metadata']['name']}")


@pytest.fixture
def drill(world):
    """For fault tests."""
    with drill_in(world) as drill:
        yield drill
