"""The whole story, on a control plane of its own."""

import shlex
import signal
from contextlib import ExitStack

from gpuquota.sandbox.kind import local_cluster
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.operator import Operator, install
from gpuquota.sandbox.scenes import budget, churn, claims, grant, hours, idle, layout, models, pools, trial

SCENES = (budget, claims, pools, idle, layout, churn, trial, grant, models, hours)


def run_demo(version: str | None, keep: bool) -> None:
    # So that these unwind the stack, and stop the servers, as Ctrl-C does.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as props:
        cluster = props.enter_context(local_cluster(version))
        print(
            f"Kubernetes {cluster.api.get('/version')['gitVersion']} is up on loopback. Its nodes are simulated."
        )
        install(cluster)
        operator = Operator(cluster)
        props.callback(operator.stop)
        operator.start()
        operator.wait_ready()
        stage = Stage(cluster, props, operator=operator)
        possible = {claims: bool(cluster.dra_version), pools: cluster.serves_pool_status}
        for scene in SCENES:
            if possible.get(scene, True):
                scene.play(stage)
        if keep:
            print(
                "\nThe cluster stays up until Ctrl-C. In another terminal:\n"
                f"  export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}\n"
                f'  export PATH={shlex.quote(str(cluster.kubectl_binary.parent))}:"$PATH"\n'
                "  kubectl get gpuquotapolicies",
                flush=True,
            )
            try:
                signal.pause()
            except KeyboardInterrupt:
                print("\nStopping.")
