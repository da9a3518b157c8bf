"""Resources that a job asks for and its ClusterQueue does not cover. Kueue never admits such a job."""

from gpuquota.kueue.queues import Queues
from gpuquota.model.kueue import KueueConfig
from gpuquota.model.names import resource_key
from gpuquota.model.pods import Workload


def uncovered(queues: Queues, job: Workload, local_queue: str) -> tuple[list[str], str]:
    """The names, and a sentence that says so; empty if there are none, or the queue was not read."""
    name = queues.local_queues.get(job.meta.namespace, {}).get(local_queue, "")
    queue = queues.cluster_queues.get(name)
    if queue is None or (queues.config or KueueConfig()).ignores_undeclared:
        return [], ""
    asked = {name for _, spec in job.templates for name, amount in spec.requests.items() if amount}
    charged = {each for name in asked for each in queues.charges(resource_key(name)) or ()}
    missing = sorted(charged - queue.covered)
    unless = (
        "" if queues.config else ", unless Kueue's configuration, which was not read, excludes or maps it"
    )
    text = f"ClusterQueue {name} does not cover {', '.join(missing)}, so Kueue never admits it{unless}."
    return missing, text if missing else ""


UNCOVERED_FIX = (
    "Add it to the queue's coveredResources, or to excludeResourcePrefixes in Kueue's configuration."
)
