import re

from hypothesis import HealthCheck, settings
from xdist.scheduler import LoadFileScheduling

from gpuquota.sandbox.programs import default_version

# Seeded and quick, and never failed by a busy machine.
settings.register_profile(
    "gpuquota",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("gpuquota")


class ByFileOrOlderKubernetes(LoadFileScheduling):
    """One worker gets all the tests on an older version, because even an idle control plane takes CPU."""

    def _split_scope(self, nodeid):
        version = re.search(r"/e2e/.*[-[](1\.3\d)[]-]", nodeid)
        return version[1] if version and version[1] != default_version() else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return ByFileOrOlderKubernetes(config, log) if config.getvalue("dist") == "loadfile" else None
