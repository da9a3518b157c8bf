"""Which resource names are GPUs, and which labels describe them. A new vendor is a row in NAMES."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from gpuquota.model.share import WHOLE, Share

DEFAULT_RESOURCE = "nvidia.com/gpu"
GPU_DRIVERS = ("gpu.nvidia.com", "gpu.amd.com", "gpu.intel.com", "gaudi.intel.com", "gpu.example.com")

# The domains of a driver's cards under a device plugin, where they are not the driver's own less its first word.
PLUGIN_DOMAINS = {
    "gpu.nvidia.com": ("nvidia.com", "volcano.sh", "aliyun.com"),
    "gpu.intel.com": ("gpu.intel.com",),
    "gaudi.intel.com": ("habana.ai",),
}


@dataclass(frozen=True)
class NameRule:
    pattern: str  # Python and RE2 must read it alike: the name guard uses it too
    meaning: str
    # A fixed share, or how to read it from the node or the name; None if unknown.
    share: Share | Literal["labels", "model", "vgpu", "amd", "intel", "memory"] | None


# These are a card's wherever they stand as a word in a name.
_MODELS = (
    "[ah][18]00([0-9]{2}g)?|g?[bh][1-3]00|[pv]100|a[2-6][05]00|l40|a10g|mi[1-4][0-9][05]|mi308|[1-5]0[6-9]0[-_]?ti"
    "|[gr]tx[-_]?(pro|a)?[-_]?[0-9]{4}|tesla|titan[-_]?(rtx|v|x)|geforce|quadro|radeon"
)
# These can mean other things, as L4 does to a network, so the rest of the name must suit a card.
_SHORT_MODELS = "[lpt]4|t4g|a1[06]|a[34]0|[al]2|[hl]20|[mp]40|m60|k80|gb10|mi[56]0"

NAMES = (
    NameRule(r"nvidia\.com/gpu(\.shared)?", "a card, a MIG instance or a replica", "labels"),
    NameRule(r"nvidia\.com/mig-.+", "a MIG instance or a replica of one", "labels"),
    NameRule(r"nvidia\.com/pgpu", "a passed-through card", WHOLE),
    NameRule(r"nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*(_.+)?", "a passed-through card", WHOLE),
    NameRule(r"nvidia\.com/[1-5][0-9a-fA-F]{3}", "a card passed through under its PCI id", WHOLE),
    NameRule(r"nvidia\.com/(NVIDIA|GRID)_.+", "a vGPU", "vgpu"),
    NameRule(r"amd\.com/(gpu|[cdqst]px_nps[0-9])", "an AMD card or a partition of one", "amd"),
    NameRule(r"gpu\.intel\.com/(i915|xe)", "an Intel card or a replica", "intel"),
    NameRule(r"habana\.ai/gaudi", "a Gaudi card", WHOLE),
    NameRule(r"volcano\.sh/gpu-number", "a card under Volcano", WHOLE),
    NameRule(r"volcano\.sh/vgpu-number", "a Volcano vGPU slot", None),
    NameRule(r"aliyun\.com/gpu-mem|volcano\.sh/gpu-memory", "memory of a shared card", "memory"),
    NameRule(rf"(?i:.+/(.*[-_.])?({_MODELS})[a-z]{{0,4}}([-_.].*)?)", "a card named by its model", "model"),
    NameRule(
        rf"(?i:(nvidia\.com/(.*[-_.])?|.+/((nvidia|v?gpu)[-_.])*)({_SHORT_MODELS})"
        r"([-_.]([0-9]|gpu|mig|pcie|shared).*)?)",
        "a card named by its model",
        "model",
    ),
)

GPU_NAMES = "^(" + "|".join(rule.pattern for rule in NAMES) + ")$"
_NETWORK = "(nics?|rdma|roce|ib|hca|usb)"
# The start of any name but a MIG profile's, whose suffix may be any word. RE2 cannot look ahead.
_NOT_MIG = "(mi?|([^m]|m[^i]|mi[^g]|mig[^-]).*)?"
# What stands beside cards under names like theirs: switches (also by PCI id), sound devices, network
# cards, and amounts of a card's memory or cores. It has no backslash, so it suits any CEL string.
NOT_GPU_NAMES = (
    f"(?i)/(1ac2|1af1|22a3)$|kubernetes[.]io/|(^|[-.]){_NETWORK}([-.].*)?/|/{_NETWORK}([-_.]|$)|/{_NOT_MIG}"
    f"(nvswitch|audio|[-_.]{_NETWORK}([-_.]|$)|[0-9][a-z]?[-_.](mem|memory|cores?)([-_.]percent(age)?)?$)"
)

# They size each card's share in HAMi and its kin, beside a name that counts the cards.
MODIFIERS = frozenset(
    (
        *(f"nvidia.com/{each}" for each in ("gpumem", "gpumem-percentage", "gpucores", "priority")),
        *(f"volcano.sh/vgpu-{each}" for each in ("memory", "memory-percentage", "cores")),
    )
)
# Accelerators that are not GPUs: a policy can cap them, and no budget is charged for them.
ACCELERATORS = {
    r"(cloud-tpus\.)?google\.com/(tpu|(preemptible-)?v[0-9].*)": "a Google TPU",
    r"aws\.amazon\.com/neuron(core|device)?": "an AWS Neuron device or core",
    r"huawei\.com/([Aa]scend|npu)(?!.*-(memory|core)$).*": "a Huawei Ascend NPU",
    r"hygon\.com/dcu(num)?": "a Hygon DCU",
    r"cambricon\.com/v?mlu[0-9]*(\.share|\.mim-.+)?": "a Cambricon MLU",
    r"enflame\.com/v?gcu|(baidu|kunlunxin)\.com/v?xpu|graphcore\.ai/ipu|qualcomm\.com/qaic.*"
    r"|ibm\.com/(spyre|aiu)_.+|furiosa\.ai/.+|rebellions\.ai/.+|tenstorrent\.com/.+|npu\.intel\.com/accel"
    r"|.+/[nt]pu": "an AI accelerator",
}
USUAL_ACCELERATORS = frozenset(
    ("google.com/tpu", *(f"aws.amazon.com/neuron{each}" for each in ("", "core", "device")))
)
# Devices and counters that are known to be no accelerator, so that nobody is asked about them.
OTHER_DEVICES = (
    r"(?i)(^|[-_./])(sriov|rdma|efa|eni|vfs?|dpu|dpdk|fpga|qat|sgx|dsa|iaa|dlb|tdx|sev|kvm|tun|fuse|tpm|ip"
    r"|networks?|networking|infiniband|cpu|hugepages|ephemeral|storage|volumes?)([-_./0-9]|$)"
    r"|sriov|mlnx|mellanox|netdev|hostdev|xilinx|kubevirt\.io/|^smarter-devices/|^vpc\.amazonaws\.com/"
    r"|^gpu\.intel\.com/(millicores|memory\.max|tiles|.*monitoring)$|^aliyun\.com/gpu-(count|core.*)$"
    r"|^(huawei|hygon|cambricon)\.com/.*(mem|memory|cores?)$"
)

GKE_ACCELERATOR = "cloud.google.com/gke-accelerator"
GKE_PARTITION = "cloud.google.com/gke-gpu-partition-size"
GKE_SHARING = "cloud.google.com/gke-gpu-sharing-strategy"
GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
MIG_CONFIG = "nvidia.com/mig.config"
MIG_STATE = "nvidia.com/mig.config.state"
HAMI_ANNOTATION = "hami.io/node-nvidia-register"
AMD_PARTITION = re.compile(r"(beta\.)?amd\.com/(gpu\.)?compute-memory-partition")
AMD_PRODUCT = re.compile(r"(beta\.)?amd\.com/gpu\.product-name")
# Each counts a node's physical cards. Intel has a label for each kind of card, and one that lists them.
PROVIDER_COUNT = re.compile(
    r".+/(instance|sku)-gpu-count|cloud\.google\.com/gke-accelerator-count|aliyun\.accelerator/nvidia_count"
)
# The MiB of one GPU, as the machine sees it.
PROVIDER_MEMORY = re.compile(r".+/(instance|sku)-gpu-memory")
INTEL_COUNT = re.compile(r"gpu\.intel\.com/device-id\..+\.count")
INTEL_CARDS = re.compile(r"gpu\.intel\.com/cards[0-9]*")

# A provider's label is on a node from its registration, and its autoscaler knows it.
PROVIDER_MODEL_LABELS = (
    GKE_ACCELERATOR,
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
    "gpu.nvidia.com/class",
)
# The most exact first: a provider may call every size of A100 a100.
MODEL_LABELS = (
    f"{DEFAULT_RESOURCE}.product",
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
    *PROVIDER_MODEL_LABELS,
)

_DESCRIBING = (
    re.compile(r"nvidia\.com/.+\.(product|count|memory|replicas|sharing-strategy|slices\.[gc]i)"),
    re.compile(r"nvidia\.com/mig\.(strategy|config|config\.state)"),
    *(AMD_PARTITION, AMD_PRODUCT, PROVIDER_COUNT, PROVIDER_MEMORY, INTEL_COUNT, INTEL_CARDS),
)


@lru_cache(maxsize=4096)
def find_rule(name: str) -> NameRule | None:
    if re.search(NOT_GPU_NAMES, name):
        return None
    return next((rule for rule in NAMES if re.fullmatch(rule.pattern, name)), None)


def is_gpu_name(name: str) -> bool:
    """By the name alone. `Classifier` also knows what the cluster's administrator has said."""
    return find_rule(name) is not None


@lru_cache(maxsize=4096)
def describes_gpus(label: str) -> bool:
    """Whether a node's label is worth keeping."""
    return label in (*MODEL_LABELS, GKE_PARTITION, GKE_SHARING, GKE_CLIENTS) or any(
        pattern.fullmatch(label) for pattern in _DESCRIBING
    )
