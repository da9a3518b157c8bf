"""The same simulated cards, given to `gpuquota usage` as files or through a real Prometheus."""

import json
import time

from click.testing import CliRunner

from gpuquota.cli.main import cli
from gpuquota.sandbox.exporter import exposition, samples_of

HOUR = 3600


def scrapes(hours=5, every=60, end=None):
    """The moments of the scrapes, the last of them now."""
    end = int(end or time.time())
    return range(end - int(hours * HOUR), end + 1, every)


def reader(source):
    return source if callable(source) else lambda moment: samples_of(source, moment)


# Written out here, so that a slip in the product's own table shows.
RENAMED = {
    "PROF_GR_ENGINE_ACTIVE": ("PROF_GR_ENGINE_UTIL_RATIO", 1),
    "PROF_SM_ACTIVE": ("PROF_SM_UTIL_RATIO", 1),
    "DEV_GPU_UTIL": ("DEV_GPU_UTIL_RATIO", 0.01),
    "DEV_ENC_UTIL": ("DEV_ENC_UTIL_RATIO", 0.01),
    "DEV_FB_USED": ("DEV_FB_USED_BYTES", 2**20),
    "DEV_FB_FREE": ("DEV_FB_FREE_BYTES", 2**20),
    "DEV_XID_ERRORS": ("DEV_XID_ERROR", 1),
    "DEV_GPU_TEMP": ("DEV_GPU_TEMP_CELSIUS", 1),
    "DEV_MEMORY_TEMP": ("DEV_MEMORY_TEMP_CELSIUS", 1),
    "DEV_ROW_REMAP_FAILURE": ("DEV_ROW_REMAP_FAILED", 1),
    "DEV_UNCORRECTABLE_REMAPPED_ROWS": ("DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", 1),
    "DEV_THERMAL_VIOLATION": ("DEV_GPU_THERMAL_THROTTLE_SECONDS_TOTAL", 1e-9),
    "DEV_POWER_VIOLATION": ("DEV_GPU_POWER_THROTTLE_SECONDS_TOTAL", 1e-9),
}


def renamed(samples):
    """As dcgm-exporter 4.9 gives them."""
    for name, labels, value in samples:
        old = name.removeprefix("DCGM_FI_")
        new, scale = RENAMED.get(old, (old, 1))
        yield (
            f"DCGM_FI_{new}",
            {key.replace("Host", "host"): each for key, each in labels.items()},
            value * scale,
        )


def lower_cased(samples):
    for name, labels, value in samples:
        yield name.lower(), {key.lower(): each for key, each in labels.items()}, value


def save(path, source, moments):
    """`source` is a list of simulated devices, or gives the samples of a moment."""
    path.write_text("".join(exposition(reader(source)(moment), moment) for moment in moments))
    return path


def dump(path, *objects):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    return path


def usage(*args, stdin=None):
    """In this process, which is quicker. KUBECONFIG points nowhere."""
    env = {"KUBECONFIG": "/dev/null.none", "COLUMNS": "80"}
    return CliRunner().invoke(cli, ["usage", *map(str, args)], stdin, env, catch_exceptions=False)


def report(*args, stdin=None):
    done = usage(*args, "-o", "json", stdin=stdin)
    assert done.exit_code in (0, 1), done.stderr
    return json.loads(done.stdout)


def by(rows, key):
    return {row[key]: row for row in rows}


def flagged(data, code):
    return {each["object"].partition("/")[2]: each for each in data["findings"] if each["code"] == code}
