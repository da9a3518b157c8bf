"""The demo, on a control plane of its own."""

import shlex
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from gpuquota.sandbox import scenes
from gpuquota.sandbox.kind import local_cluster
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.operator import Operator, install


def run_demo(names: Sequence[str], version: str | None, keep: bool) -> None:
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
        for name in names:
            import_module(f"{scenes.__name__}.{name}").play(stage)
        if others := [each for each in scenes.SCENES if each not in names]:
            print(f"\nMore scenes, for `gpuquota demo NAME` or `make demo SCENES=NAME`: {', '.join(others)}.")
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
