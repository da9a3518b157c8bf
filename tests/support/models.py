"""A fleet of several GPU models, and ways for a pod to ask for one."""

from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import GPU, node, whole_node

PRODUCT = f"{GPU}.product"
H100, A100, L4, T4 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB", "NVIDIA-L4", "Tesla-T4"
CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"


def labelled(manifest, **labels):
    manifest["metadata"]["labels"] |= labels
    return manifest


def fleet(cards=64):
    """Each node is named after its model."""
    pools = {
        "h100": (H100, "p5.48xlarge"),
        "a100": (A100, "p4de.24xlarge"),
        "l4": (L4, "g6.48xlarge"),
        "t4": (T4, "g4dn.metal"),
    }
    return [
        labelled(whole_node(name, cards, product), **{INSTANCE_TYPE: instance, "pool": f"{name}-pool"})
        for name, (product, instance) in pools.items()
    ]


def on(product, twin=None):
    return {"nodeSelector": {PRODUCT: product}} | ({"priorityClassName": f"gpuquota.{twin}"} if twin else {})


def expression(operator, *values, key=PRODUCT):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def affinity(*terms):
    """Each term is a list of expressions."""
    required = {"nodeSelectorTerms": [{"matchExpressions": each} for each in terms]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}


def priority_class(name, value, **fields):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
        **fields,
    }


def dra_node(name, product, cards=8):
    """Its slice. A DRA driver spells the product with spaces."""
    return devices.resource_slice(name, devices.whole_gpus(cards, name, product.replace("-", " ")))


def labelled_dra_node(name, product, cards=8):
    """The node, which GPU Feature Discovery labels and no device plugin serves, and its slice."""
    return node(name, labels={PRODUCT: product}), dra_node(name, product, cards)


def stock_class():
    """gpu.nvidia.com, as NVIDIA's chart installs it."""
    selector = devices.selects(devices.NVIDIA, type="gpu")
    return devices.device_class(devices.NVIDIA, selector, extended_resource=GPU)


def class_of(name, product):
    return devices.device_class(name, devices.selects(devices.NVIDIA, productName=product.replace("-", " ")))


def stored_quotas(result, namespace="ml", **used):
    """A rendered policy's quotas, once Kubernetes has counted them. `used` is whole cards, by model or `main`."""
    found = []
    for part in (result, *result.parts):
        quota = part.manifest(namespace)
        quota["metadata"]["uid"] = part.part
        hard = quota["spec"]["hard"]
        counts = dict.fromkeys(hard, "0") | {
            key: str(used.get(part.model or "main", 0)) for key in hard if key == f"requests.{GPU}"
        }
        found.append(quota | {"status": {"hard": dict(hard), "used": counts}})
    return found
