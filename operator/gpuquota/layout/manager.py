"""Commands for NVIDIA's MIG manager, and for the GPU Operator that runs it. Each is a line for `sh -e`."""

import hashlib
import json
import shlex

from gpuquota.fleet.vendors import MIG_STATE
from gpuquota.layout.hardware import MIG_CONFIG
from gpuquota.layout.mig_config import GENERATED_FOR, KEY, SAVE_GENERATED
from gpuquota.model.meta import Json
from gpuquota.model.names import GROUP

MANAGER = "nvidia-mig-manager"
_POLICY = "clusterpolicies.nvidia.com/cluster-policy"


def kubectl(*words: str) -> str:
    return shlex.join(("kubectl", *words))


def json_path(section: str, key: str) -> str:
    return "jsonpath={." + section + "." + key.replace(".", r"\.") + "}"


def partition(node: str, layout: str) -> list[str]:
    """A running manager may still have the old file, and acts only when the label changes. A new one does neither.

    The state is cleared, so that `failed` can only be about this layout.
    """
    return [
        kubectl("delete", "pod", "-A", "-l", f"app={MANAGER}", f"--field-selector=spec.nodeName={node}"),
        kubectl("label", "node", node, f"{MIG_CONFIG}={layout}", f"{MIG_STATE}-", "--overwrite"),
    ]


def stop_if_generated(manifest: Json) -> str:
    """A manager that generates its layouts keeps a record of them, and none of them is in `manifest`."""
    records = kubectl("get", "configmap", "-A", "-l", GENERATED_FOR, "-o", "name")
    message = (
        f"Each MIG manager generates its own layouts, and {manifest['metadata']['name']} would replace them. "
        f"Run gpuquota layout again, and give --mig-config the output of: {SAVE_GENERATED}"
    )
    return f'found=$({records}); if [ -n "$found" ]; then echo {shlex.quote(message)} >&2; false; fi'


def point_at(manifest: Json) -> list[str]:
    """The field's value is noted first, as JSON. A second run keeps the first one's note."""
    name, namespace = (manifest["metadata"][each] for each in ("name", "namespace"))
    as_json = 'go-template={{with .spec.migManager.config.name}}"{{.}}"{{else}}null{{end}}'
    mounted = 'jsonpath={.spec.template.spec.volumes[?(@.name=="mig-parted-config")].configMap.name}'
    return [
        f'{_read_note(manifest)}; [ -n "$before" ] || before=$({kubectl("get", _POLICY, "-o", as_json)}); '
        f'{kubectl("annotate", _POLICY, "--overwrite")} {_note(manifest)}="$before"',
        _patch({"spec": {"migManager": {"config": {"name": name}}}}),
        # Until then, a manager that is restarted gets the old ConfigMap again.
        kubectl("wait", f"daemonset/{MANAGER}", "-n", namespace, f"--for={mounted}={name}", "--timeout=5m"),
    ]


def point_back(manifest: Json) -> str:
    """An empty name has a meaning of its own, so it is not enough to name the ConfigMap that was given."""
    note = {"annotations": {_note(manifest): None}}
    patch = _patch({"metadata": note, "spec": {"migManager": {"config": {"name": "$before"}}}})
    # The shell's quotes are closed round the variable.
    return f'{_read_note(manifest)}; [ -z "$before" ] || ' + patch.replace('"$before"', "'\"$before\"'")


def _patch(change: Json) -> str:
    return kubectl("patch", _POLICY, "--type=merge", "-p", json.dumps(change, separators=(",", ":")))


def _note(manifest: Json) -> str:
    """Each change has its own, so that undoing a later one does not take an earlier one's layouts away."""
    digest = hashlib.sha256(manifest["data"][KEY].encode(errors="replace")).hexdigest()
    return f"{GROUP}/mig-config-before-{digest[:8]}"


def _read_note(manifest: Json) -> str:
    return f"before=$({kubectl('get', _POLICY, '-o', json_path('metadata.annotations', _note(manifest)))})"
