"""Resource names of each kind."""

from gpuquota.model.names import API_VERSION

KINDS = {
    "GPU": """nvidia.com/H100_SXM5_80GB nvidia.com/a100 nvidia.com/t4 nvidia.com/GH100 nvidia.com/2bb5
        nvidia.com/TU104GL_Tesla_T4 nvidia.com/rtx-4090 nvidia.com/RTXA6000 nvidia.com/gpu-l40s nvidia.com/v100-32gb
        nvidia.com/Ampere_A40 hpc-2.uni3.example/h200 k8s.example/l4 k8s.example/gpu-a10 amd.com/mi300x
        volcano.sh/vgpu-number aliyun.com/gpu-mem nvidia.com/a10080gb nvidia.com/2080ti nvidia.com/gb10
        amd.com/mi50 nvidia.com/mig-1g.10gb.ib nvidia.com/mig-1g.10gb.audio audio-lab.example/a100""",
    "Accelerator": """google.com/tpu aws.amazon.com/neuron aws.amazon.com/neuroncore huawei.com/Ascend910B2
        huawei.com/ascend-1980 hygon.com/dcunum cambricon.com/vmlu""",
    "Other": """nvidia.com/hostdev nvidia.com/mlnxnics nvidia.com/GH100_H100_NVSWITCH nvidia.com/22a3
        nvidia.com/gpumem nvidia.com/priority volcano.sh/vgpu-memory rdma/hca_h100 example.com/h100-nic example.com/a100-mem
        intel.com/sriov_netdevice vpc.amazonaws.com/efa devices.kubevirt.io/kvm gpu.intel.com/millicores
        huawei.com/Ascend910B-memory""",
    "Unclassified": "example.com/gpu example.com/l4-proxy nvidia.com/bigcard vendor-9.example/accel",
}
KINDS = {kind: names.split() for kind, names in KINDS.items()}


def classification(name="site", **spec):
    return {"apiVersion": API_VERSION, "kind": "GPUClassification", "metadata": {"name": name}, "spec": spec}
