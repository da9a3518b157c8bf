"""What a burst leaves under caps on GPU models: whether it passes one, fills the budget, or leaves false charges.

The budget is 16 GPUs, with at most 4 H100s and 4 A100s, beside a CPU quota of 40. Each burst is 150 creates from
32 clients, shuffled over the three models, with no retry. It asks for whole cards, or for two MIG profiles of the
H100 as well. It goes to one API server, and then to two in turn. Then the same on
an API server that has the limitedResources of docs/reference/models.md.
"""

import itertools
import json
import random
import tempfile
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path

from benchmarks.bench_models import PRODUCTS
from benchmarks.result import Result
from benchmarks.stage import bare_cluster, both_api_servers, enforce, operating, plain_quota, wait_until_idle
from gpuquota.sandbox.objects import GPU, mig, mig_node, pod, policy, whole_node
from gpuquota.sandbox.traffic import burst

BURSTS, CREATES = 20, 150
BUDGET, CAPS = 16, {"h100": 4, "a100": 4}
SLICES = {GPU: (7, 8), mig("1g.10gb"): (1, 1), mig("3g.40gb"): (3, 4)}  # of compute and of memory
CARDS = [(model, GPU) for model in PRODUCTS]
TRAFFIC = {"one name": CARDS, "three names": [*CARDS, *(("h100", name) for name in SLICES if name != GPU)]}
QUOTA_PLUGIN = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "ResourceQuotaConfiguration",
    "limitedResources": [{"resource": "pods", "matchContains": ["requests.nvidia.com/"]}],
}


def run():
    yield from _measure("", [])
    plugins = [{"name": "ResourceQuota", "configuration": QUOTA_PLUGIN}]
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "admission.json")
        config.write_text(
            json.dumps(
                {
                    "apiVersion": QUOTA_PLUGIN["apiVersion"],
                    "kind": "AdmissionConfiguration",
                    "plugins": plugins,
                }
            )
        )
        yield from _measure("limitedResources, ", [f"--admission-control-config-file={config}"])


def _measure(server, flags):
    models = [{"name": name} | ({"gpus": CAPS[name]} if name in CAPS else {}) for name in PRODUCTS]
    numbers = itertools.count()
    with bare_cluster(flags=flags) as cluster, operating(cluster) as operator:
        cluster.api.delete("/api/v1/nodes/mig")
        cluster.api.apply(
            *(whole_node(name, 8, product) for name, product in PRODUCTS.items()),
            mig_node("h100-mig", {"1g.10gb": 8, "3g.40gb": 8}, PRODUCTS["h100"]),
        )
        for mode, traffic in itertools.product(("one API server", "two API servers"), TRAFFIC):
            namespaces = [cluster.add_namespace(f"team-{next(numbers)}") for _ in range(BURSTS)]
            quotas = {each: plain_quota(cluster, each, {"requests.cpu": 40}) for each in namespaces}
            enforce(cluster, policy(namespaces[0], *namespaces, gpus=BUDGET, models=models))
            with both_api_servers(cluster) if mode == "two API servers" else nullcontext(cluster.api) as api:
                wait_until_idle(cluster, operator)
                bursts = [_burst(api, *each, TRAFFIC[traffic]) for each in quotas.items()]
            over, held, false_charges = zip(*bursts, strict=True)
            yield Result(
                f"{server}{mode}, {traffic}: bursts of {BURSTS} that passed a limit (by at most {max(over):.2g} GPUs; "
                f"held {min(held):.3g} to {max(held):.3g}; "
                f"CPUs charged to no pod {min(false_charges)} to {max(false_charges)})",
                sum(each > 0 for each in over),
                at_most=0,
            )


def _burst(api, namespace, cpu_quota, kinds):
    asked = random.Random(namespace).sample(kinds * (CREATES // len(kinds)), CREATES)
    answers = burst(api, [_pod(namespace, *each) for each in asked], 32)
    admitted = [each for each, answer in zip(asked, answers, strict=True) if answer.ok]
    over = [_gpus([each for each in admitted if each[0] == model]) - cap for model, cap in CAPS.items()]
    charged = int(api.get(cpu_quota)["status"]["used"]["requests.cpu"])
    return float(max(0, _gpus(admitted) - BUDGET, *over)), float(_gpus(admitted)), charged - len(admitted)


def _pod(namespace, model, name):
    twin = {"priorityClassName": f"gpuquota.{model}"} if model in CAPS else {}
    return pod(namespace, {name: 1, "cpu": 1}, nodeSelector={f"{GPU}.product": PRODUCTS[model]}, **twin)


def _gpus(pods):
    return max(Fraction(sum(SLICES[name][side] for _, name in pods), SLICES[GPU][side]) for side in (0, 1))
