"""What each finding code means. docs/reference/findings.md and SARIF's rules are made from this table."""

from dataclasses import dataclass

from gpuquota.model.findings import Code


@dataclass(frozen=True, slots=True)
class Entry:
    area: str
    severity: str
    summary: str
    cause: str
    example: str  # YAML
    fix: str


CATALOG = {
    Code.DEAD_KEY: Entry(
        "quotas",
        "error; warning if a live key beside it limits the same name; info if that depends on an unknown version",
        "A GPU key that Kubernetes never holds anything to.",
        "The API server accepts almost any key with a slash in it, but counts a GPU only as "
        "`requests.<name>` or `<class>.deviceclass.resource.k8s.io/devices`. A bare name, `limits.`, a misspelt "
        "prefix and a class key in any other form limit nothing. Nor does a class key in a scoped quota, which "
        "no claim matches, or `requests.deviceclass.resource.kubernetes.io/<class>` before Kubernetes 1.35. "
        "`limits.nvidia.com/gpumem` and `limits.nvidia.com/gpucores` are HAMi's, and are reported only if it "
        "runs on no node; it does not enforce `limits.nvidia.com/gpu`. "
        "In files, a key that the API server would refuse is reported too.",
        'kind: ResourceQuota\nspec:\n  hard:\n    pods: "50"                  # live, so status.used looks fine\n'
        '    limits.nvidia.com/gpu: "4"  # dead',
        "Write the key that the finding gives, here `requests.nvidia.com/gpu`. Edit the quota in place: "
        "deleting it leaves the namespace without a limit for a moment.",
    ),
    Code.UNKNOWN_RESOURCE: Entry(
        "quotas",
        "error if it looks like a typo; otherwise warning, or info if the limit is 0",
        "A key that is counted, for a name or class that nothing offers.",
        "Kubernetes counts `requests.` with any name, so the key shows `0` used for ever while pods take GPUs "
        "under the real name. Without Nodes to compare with, only plain misspellings are reported. The same "
        "goes for a name in a GPUQuotaPolicy.",
        'kind: ResourceQuota\nspec:\n  hard:\n    requests.nvidia.com/gpus: "4"  # nodes offer nvidia.com/gpu',
        "Use a name that `gpuquota inventory` lists. If the name belongs to nodes that are yet to come, "
        "silence the finding.",
    ),
    Code.STALE_KEY: Entry(
        "quotas",
        "warning; info if the limit is 0",
        "A key for a name that is no longer on offer, or that pods have left for names without a limit.",
        "Either the name is gone: nodes still list it at 0, or the operator remembers it. Or nothing has asked "
        "for it for ten minutes or more, during which pods arrived three times under names that have no key. "
        "Both usually follow a change of MIG layout.",
        'kind: Node\nstatus:\n  allocatable:\n    nvidia.com/gpu: "0"           # the quota limits this\n'
        '    nvidia.com/mig-1g.10gb: "56"  # pods now use this',
        "Add keys for the names in use, or move to a GPUQuotaPolicy, which follows the names by itself. Keep "
        "the old key, and silence the finding, if its nodes scale up from zero.",
    ),
    Code.UNCAPPED_RESOURCE: Entry(
        "quotas",
        "error",
        "The namespace limits GPUs, but a name or class on offer has no key.",
        "A quota counts names, and one card has many. `requests.nvidia.com/gpu` does not count MIG profiles, "
        "and before Kubernetes 1.35 it never counts a DRA claim. The finding says how much is already held "
        "that way. A policy with `unlisted: Allow` leaves names alone on purpose, and is not reported.",
        'kind: ResourceQuota\nspec:\n  hard:\n    requests.nvidia.com/gpu: "1"\n'
        "    # Nodes also offer nvidia.com/mig-3g.40gb, and a pod can take 16 of those.",
        "Add a key for each name and class; `0` forbids one. Separate keys add up, so for one budget across "
        "all of them use a GPUQuotaPolicy: `gpuquota import` writes a first one.",
    ),
    Code.QUOTA_NOT_SYNCED: Entry(
        "quotas",
        "warning",
        "A quota's status has not caught up with its spec.",
        "Admission reads `status.hard`, which kube-controller-manager copies from the spec. Until it does, a "
        "new quota limits nothing and an edited one keeps its old limit. Reported only when it lasts.",
        'kind: ResourceQuota\nspec:\n  hard: {requests.nvidia.com/gpu: "2"}\n'
        'status:\n  hard: {requests.nvidia.com/gpu: "8"}  # this one binds',
        "Check that kube-controller-manager is running, and read its log. An admission webhook that refuses "
        "updates to `resourcequotas/status` has the same effect.",
    ),
    Code.USAGE_DRIFT: Entry(
        "quotas",
        "warning; info in files, which cannot show that it lasts",
        "`status.used` keeps differing from a recount of the pods and claims.",
        "Too high, and requests that fit are refused: a pod was charged and then not created, or the "
        "controller is behind. Too low, and the limit can be overrun.",
        'kind: ResourceQuota\nstatus:\n  used: {requests.nvidia.com/gpu: "4"}  # the pods add up to 1',
        "Kubernetes recounts every five minutes, and at any edit of `spec.hard`. If the difference outlasts "
        "that, check kube-controller-manager.",
    ),
    Code.SCOPE_GAP: Entry(
        "quotas",
        "warning; info for a scoped GPUQuotaPolicy",
        "Only scoped quotas limit a GPU name, and some pods match none of them.",
        "A scoped quota counts only the pods that match it, and a pod's author chooses whether it does. Scopes "
        "that between them match every pod, such as `Terminating` and `NotTerminating`, leave no gap.",
        'kind: ResourceQuota\nspec:\n  hard: {requests.nvidia.com/gpu: "2"}\n  scopeSelector:\n'
        "    matchExpressions:  # a pod with no priority class has no limit\n"
        "    - {scopeName: PriorityClass, operator: In, values: [high]}",
        "Add a quota without scopes for the namespace's total. If the gap is meant, as for preemptible work, "
        "silence the finding.",
    ),
    Code.NO_QUOTA: Entry(
        "quotas",
        "warning",
        "A namespace holds GPUs, and nothing limits how many.",
        "A pod on a node, or an allocated claim, has GPUs in a namespace without one live GPU key.",
        'kind: ResourceQuota\nspec:\n  hard: {requests.cpu: "64"}  # the only quota where GPU pods run',
        "Add the namespace to a GPUQuotaPolicy, or silence the finding on the Namespace.",
    ),
    Code.OVER_BUDGET: Entry(
        "quotas",
        "warning",
        "A namespace or team holds more than its policy allows.",
        "The budget was lowered, a name's share grew, the pods were there before the policy, or a pod slipped "
        "past a recount. Use is the larger of Kubernetes' count and a recount of pods and claims. Under "
        "`sharedGPUs`, a namespace is held to its own limit and the team to its total. Reported only when it lasts.",
        "kind: GPUQuotaPolicy\nspec:\n  namespaces: [ml-team]\n  gpus: 2  # it was 8, and pods hold 6",
        "New GPU pods are refused until use falls. Delete pods or claims, raise the budget, or set `reclaim.overBudget`.",
    ),
    Code.SHADOWED_BUDGET: Entry(
        "quotas",
        "warning",
        "A policy allows more than another quota or policy in the namespace lets anyone use.",
        "Every quota applies, so the lowest one refuses first, and raising the policy changes nothing. That is usual "
        "halfway through a migration, or where Kubeflow or Rancher writes a quota. A policy with `enforcement: Warn` "
        "is reported too, because its trial sees no demand above the other limit. A shared budget above smaller "
        "policies, as for a department, is not.",
        'kind: ResourceQuota\nspec:\n  hard: {requests.nvidia.com/gpu: "24"}  # the policy has gpus: 32',
        "Once the policy is enforced, remove the GPU keys from the other quota, or from the object that makes it. "
        "If the lower limit is meant, silence the finding on that quota.",
    ),
    Code.TWIN_NOT_COUNTED: Entry(
        "quotas",
        "warning",
        "A quota that picks pods by PriorityClass would misjudge those on a capped GPU model.",
        "A pod on a capped [model](models.md) carries a twin of its PriorityClass, such as `gpuquota.h100.high`. A "
        "quota that names `high` does not see it, so gpuquota refuses the pod rather than let it past.",
        "kind: ResourceQuota\nspec:\n  scopeSelector:\n    matchExpressions:\n"
        "    - {scopeName: PriorityClass, operator: In, values: [high]}",
        "List the twins beside their original: `values: [high, gpuquota.h100.high]`.",
    ),
    Code.NAMES_TWIN: Entry(
        "quotas",
        "info; warning if the cluster has no policy that lists the model",
        "A workload names a twin, so it needs gpuquota to create its pods.",
        "A twin is a PriorityClass that gpuquota makes for a capped model. It goes when the model's cap or gpuquota "
        "does, and Kubernetes refuses a pod whose class does not exist. Running pods stay, and cannot be replaced.",
        "kind: Deployment\nspec:\n  template:\n    spec:\n      priorityClassName: gpuquota.h100",
        "Nothing, while the cap stays. When you remove it or gpuquota, name the original class again, or none.",
    ),
    Code.OVERSUBSCRIBED: Entry(
        "quotas",
        "warning for guarantees, or info if a pool may scale up; info for budgets",
        "The policies together promise more GPUs than the fleet has.",
        "Guarantees and budgets are each added up over all policies. A namespace under a team and a department counts "
        "once. The fleet is counted in physical GPUs, at the largest that the operator has seen it in the last 30 "
        "days, so a pool that has scaled down still counts. A pool that has never been up cannot be counted.",
        "kind: GPUQuotaPolicy\nspec:\n  namespaces: [dev, prod]\n  sharedGPUs: 1000\n"
        "  guaranteedGPUs: 500  # the nodes have 120 cards",
        "Lower the guarantees, or add GPUs. Budgets above the fleet are usual, and only mean that a pod may wait. If "
        "an autoscaler can add what is missing, silence the finding on the policy; `Guaranteed` then ignores the fleet.",
    ),
    Code.HOURS_RUNNING_OUT: Entry(
        "quotas",
        "warning",
        "A namespace or team is about to spend its GPU-hours, or has spent them.",
        "What runs now would spend them before the period ends and within 31 days, or no more than a tenth is "
        "left. The figures are those that the operator keeps on the quota.",
        "kind: GPUQuotaPolicy\nspec:\n  namespaces: [ml-team]\n  gpus: 8\n"
        "  gpuHours: {limit: 1000, period: Month}  # 8 GPUs spend that in 5 days",
        "Hold fewer GPUs, or add hours with `gpuquota grant`. Once they are spent, the budget falls to "
        "`gpusWhenSpent`. Without `reclaim`, running pods go on; what they overspend is carried into the next period.",
    ),
    Code.USER_OVER_LIMIT: Entry(
        "quotas",
        "warning",
        "One user holds more than a policy's `perUser` allows.",
        "Their pods are older than the limit, were created within moments of each other or while the operator was "
        "down, or have outlasted their GPU-hours. Only `gpuquota audit` reports this, on the user's newest pod. The "
        "policy's `WithinUserLimits` condition counts such users and names none.",
        "kind: GPUQuotaPolicy\nspec:\n  perUser:\n    label: hub.jupyter.org/username\n    gpus: 1  # alice holds 3",
        "Stop the pod, or set `reclaim.overBudget`.",
    ),
    Code.USER_LABEL_UNTRUSTED: Entry(
        "quotas",
        "warning",
        "The label that names a pod's user may not be the hub's word.",
        "Whoever creates a pod sets its labels. This is reported for a RoleBinding that lets a User, a Group, or the "
        "service account `default` or `default-editor` create pods or workloads in a namespace with `perUser` limits, "
        "and for GPU pods there that lack the label. ClusterRoleBindings are taken to be administrators'. Only "
        "`gpuquota audit` reports this.",
        "kind: RoleBinding\nroleRef: {kind: ClusterRole, name: edit}\nsubjects:\n- {kind: Group, name: students}",
        "Let only the hub create pods there, and give people who need kubectl a namespace and a budget each. For "
        "the hub's own staff, silence the finding on their RoleBinding.",
    ),
    Code.AMBIGUOUS_RESOURCE: Entry(
        "fleet",
        "info",
        "One name or class stands for devices of different sizes.",
        "A quota cannot know where a pod will land, so the name is always charged as its largest size. The "
        "finding is on the class, or on a node that has the largest.",
        "# nvidia.com/gpu is a whole card on other nodes, and here a quarter of one:\nkind: Node\nmetadata:\n"
        '  labels: {nvidia.com/gpu.replicas: "4"}',
        "Give each size its own name (`renameByDefault`, the mixed MIG strategy, or `gpuquota classes`), or "
        "pin a `weight` in the policy.",
    ),
    Code.UNKNOWN_SHARE: Entry(
        "fleet",
        "warning if a budget depends on the share; otherwise info",
        "A name's share of a card could not be worked out, so it is charged as a whole GPU.",
        "The node lacks GPU Feature Discovery's labels, its card is not in the table, or each pod chooses its "
        "own size, as under HAMi.",
        'kind: Node\nstatus:\n  allocatable:\n    nvidia.com/gpu.shared: "40"  # no label says of how many cards',
        "Label the node, or pin a `weight` for the name in each policy that has a budget.",
    ),
    Code.UNCLASSIFIED_RESOURCE: Entry(
        "fleet",
        "warning if a policy has a budget or the name has `gpu` in it; otherwise info",
        "A node offers an extended resource that may or may not be a GPU.",
        "The name is none of the [GPUs, accelerators and other devices](gpus.md) that gpuquota knows. A budget "
        "does not count it unless its policy lists it, so if it is a GPU, pods can take any number.",
        'kind: Node\nstatus:\n  allocatable:\n    example.com/big-card: "8"',
        "List the name under `gpuNames` or `otherNames` in a [GPUClassification](gpus.md).",
    ),
    Code.NODE_INCONSISTENT: Entry(
        "fleet",
        "warning",
        "A node's labels and the counts that it offers contradict each other.",
        "The count is not the labelled devices times their replicas or partitions, or the entries add up to more "
        "cards than the node has. One side is usually left over from an earlier configuration. Of the two shares "
        "that they give, the larger is charged.",
        'kind: Node\nmetadata:\n  labels: {nvidia.com/gpu.count: "1", nvidia.com/gpu.replicas: "1"}\n'
        'status:\n  capacity: {nvidia.com/gpu: "4"}',
        "Restart the node's device plugin and GPU Feature Discovery, or its vendor's labeller. If an old entry "
        "stays, restart the kubelet.",
    ),
    Code.MIG_LAYOUT_INVALID: Entry(
        "fleet",
        "warning",
        "A node does not offer the MIG layout that it was given.",
        "Under the single strategy, all cards of a node must have instances of one profile. Otherwise GPU Feature "
        "Discovery labels it `MIG-INVALID`, and it offers no GPU. A layout that MIG manager could not apply is "
        "reported too.",
        "kind: Node\nmetadata:\n  labels:\n    nvidia.com/mig.strategy: single\n"
        "    nvidia.com/mig.config: all-balanced  # several profiles",
        "Choose a layout of one profile, or the mixed strategy. After a failure, read MIG manager's log.",
    ),
    Code.UNMETERED_ACCESS: Entry(
        "workloads",
        "warning; info for a DaemonSet",
        "A pod reaches GPUs without asking for them, so no quota counts them.",
        "A container sets `NVIDIA_VISIBLE_DEVICES`, `AMD_VISIBLE_DEVICES` or `HABANA_VISIBLE_DEVICES`, and the "
        "vendor's runtime mounts those cards. Or the pod has KAI's annotation `gpu-fraction` or `gpu-memory`, and "
        "no policy's budget [counts it](card-parts.md). A variable that comes from the image, `envFrom` or `valueFrom` "
        "is not seen.",
        "env:\n- {name: NVIDIA_VISIBLE_DEVICES, value: all}",
        "Remove the variable, and ask for GPUs in `resources.limits`. To close this way for every pod, configure the "
        "container runtime to ignore the variable in unprivileged containers. A policy's budget limits KAI's fractions.",
    ),
    Code.KUEUE_MISMATCH: Entry(
        "workloads",
        "warning",
        "Kueue and a GPU limit work against each other.",
        "A namespace's ClusterQueues, with what they can borrow, admit more than its budget or quota, so two Jobs can "
        "each get some of their pods and never finish. Or Kueue's configuration weighs a name differently from the "
        "policy. Or pods that Kueue has gated, which hold no device, are charged half the budget or leave too little for "
        "another like them. Or a job asks for a resource that its ClusterQueue does not cover, so it is never "
        "admitted. Only the command raises it.",
        "resources:\n- {name: nvidia.com/gpu, nominalQuota: 12}   # over a budget of 8",
        "Apply what `gpuquota kueue` prints; see [Kueue](kueue.md). For gated pods, queue Jobs in place of plain pods.",
    ),
    Code.REQUEST_WITHOUT_LIMIT: Entry(
        "workloads",
        "error",
        "A container requests a GPU and sets no limit for it.",
        "GPUs cannot be overcommitted, so the API server refuses this. A custom resource is accepted, and only "
        "its pods are refused.",
        "resources:\n  requests: {nvidia.com/gpu: 1}",
        "Set the limit. The request may then be left out.",
    ),
    Code.REQUEST_LIMIT_MISMATCH: Entry(
        "workloads",
        "error",
        "A container's GPU request and limit differ.",
        "GPUs cannot be overcommitted, so the API server requires the two to be equal.",
        "resources:\n  requests: {nvidia.com/gpu: 1}\n  limits: {nvidia.com/gpu: 2}",
        "Make them equal, or set only the limit.",
    ),
    Code.FRACTIONAL_GPU: Entry(
        "workloads",
        "error",
        "A container asks for a fraction of a GPU name.",
        "Devices are counted in whole numbers, and the API server refuses anything else.",
        "resources:\n  limits: {nvidia.com/gpu: 0.5}",
        "Ask for a whole number of something smaller: a MIG profile or a time-sliced replica.",
    ),
    Code.NOT_GUARANTEED: Entry(
        "workloads",
        "info",
        "A GPU pod's QoS class is Burstable or BestEffort.",
        "Only CPU and memory decide the class; GPUs play no part. A node that runs short of memory evicts such "
        "pods first, and the CPU manager gives them no cores of their own. A LimitRange can change the class, so "
        'where no pod of a workload was seen, the finding says "as written".',
        "resources:\n  limits: {nvidia.com/gpu: 8}  # BestEffort",
        "Give every container, init containers too, equal requests and limits for CPU and for memory.",
    ),
    Code.UNOFFERED_RESOURCE: Entry(
        "workloads",
        "error if it looks like a typo; otherwise warning",
        "A container asks for a GPU name that nothing offers.",
        "The pod stays Pending, unless an autoscaler adds a node that has the name. Without Nodes to compare "
        "with, only plain misspellings are reported.",
        "resources:\n  limits: {nvidia.com/mig-1g.5gb: 1}  # 80 GB cards have 1g.10gb",
        "Ask for a name that `gpuquota inventory` lists.",
    ),
    Code.EXCEEDS_BUDGET: Entry(
        "workloads",
        "error; warning if it rests on a share that only Nodes could confirm",
        "One pod, or pods that must run together, need more than the namespace may ever hold.",
        "The pod, with the claims made from its templates, is above a quota's key or a policy's budget even "
        "when nothing else runs. Under `sharedGPUs` it is compared with the namespace's own limit. Pods must run "
        "together in a Job whose `parallelism` covers all its completions, a JobSet of such Jobs, a Kubeflow training "
        "job, a Volcano Job, a LeaderWorkerSet's group, and a Ray cluster at its `minReplicas`. Silence the finding "
        "on a Job whose pods can take turns.",
        "resources:\n  limits: {nvidia.com/gpu: 8}  # the policy has gpus: 4",
        "Ask for less, or raise the limit.",
    ),
    Code.MODEL_MISMATCH: Entry(
        "workloads",
        "error; warning under `enforcement: Warn`, or if it is unknown whether the cluster mutates pods",
        "A policy's `models` would refuse this pod or claim.",
        "Under a policy with [models](models.md), a GPU pod must be kept to an allowed model, and on a capped one it "
        "must carry the twin of its PriorityClass. gpuquota's mutation adds both where it is installed; put its "
        "manifests among the files to say so. A claim must use a class that says which model it gets.",
        "resources:\n  limits: {nvidia.com/gpu: 1}  # and nothing selects a model",
        "Add the lines that the finding gives.",
    ),
    Code.TWIN_LOWERS_PRIORITY: Entry(
        "workloads",
        "warning",
        "On a capped GPU model, KAI Scheduler would give a workload priority 0.",
        "KAI gives a pod without a PriorityClass a default for its workload's kind. On a capped "
        "[model](models.md#under-kai-scheduler) the pod has a twin whose value is 0, and KAI takes that instead. A "
        "Deployment or Notebook then becomes preemptible. A pod whose workload was not read is judged by its own labels.",
        "kind: Deployment\nspec:\n  template:\n    spec:\n      schedulerName: kai-scheduler  # and no priorityClassName",
        "Label the workload or its pods `priorityClassName: inference`, `build` or `train`, or set "
        "`spec.priorityClassName`.",
    ),
    Code.STUCK_HOLDER: Entry(
        "workloads",
        "warning; info for a pod that fits no node while the limit allows another like it",
        "A pod has held GPUs for ten minutes without being able to run.",
        "A pod is charged from its creation, and keeps its devices while it cannot pull its image, cannot start a "
        "container or crash-loops. One that fits no node holds no device, but fills the quota all the same. "
        "The pods of one owner are reported together.",
        "kind: Pod\nstatus:\n  containerStatuses:\n  - state:\n      waiting: {reason: ImagePullBackOff}",
        "Mend the pod, or stop its workload. `gpuquota why` says what a pending pod waits for.",
    ),
    Code.ROLLOUT_BLOCKED: Entry(
        "workloads",
        "warning",
        "A Deployment's update needs the GPUs that its own old pods hold.",
        "With up to three replicas, the default strategy lets no old pod go until a new one is ready. If the "
        "Deployments and StatefulSets of a namespace or a team fill its limit, or the replicas fill the nodes, the new "
        "pod never starts. It is found in manifests too, before the first update. In a cluster it is also an update "
        "that waits now, beside other work.",
        "kind: Deployment\nspec:\n  replicas: 3  # of one GPU each, under gpus: 3",
        "Set `maxSurge: 0` and `maxUnavailable: 1`. To keep every replica up, set `surge` in the policy, to at least "
        "one pod's GPUs. Surge passes only a policy's budget: no cap, no other quota, and no node's capacity.",
    ),
    Code.LAYOUT_MISMATCH: Entry(
        "workloads",
        "warning",
        "A pod waits only because of how cards are partitioned.",
        "No node has its MIG profile, or a whole card, free. But some node that it may run on could hold it beside "
        "all that runs there, under another layout. One pod is reported for all those of its owner.",
        "kind: Pod\nspec:\n  containers:\n  - name: train  # pending, beside 14 free 1g.5gb\n"
        "    resources:\n      limits: {nvidia.com/mig-3g.20gb: 1}",
        "Run `gpuquota layout`, which prints a layout and the commands that apply it.",
    ),
    Code.POOL_INCOMPLETE: Entry(
        "DRA",
        "warning",
        "A pool's ResourceSlices do not add up to the pool that they describe.",
        "The driver is part of the way through publishing, or has stopped there. What is free in the pool is "
        "unknown, and the scheduler may pass it over.",
        "kind: ResourceSlice\nspec:\n  pool: {name: node-1, generation: 2, resourceSliceCount: 2}  # only one exists",
        "If it lasts, check the driver's pod on that node, and its log.",
    ),
    Code.OFFERED_TWICE: Entry(
        "DRA",
        "warning",
        "The same cards are offered in two ways, so two pods can get one card.",
        "Kubernetes does not know that a device plugin and a DRA driver on one node hand out the same cards. Nor "
        "does it know that a partition is a part of a card, unless both draw on one counter set. `gpuquota pools` "
        "counts what may be in use the other way as unavailable.",
        'kind: Node\nstatus:\n  allocatable:\n    nvidia.com/gpu: "2"  # and a ResourceSlice lists the same two',
        "Run the device plugin or the DRA driver on a node, not both. Have a driver publish a card whole or as its "
        "partitions, or with shared counters.",
    ),
    Code.POOL_EXHAUSTED: Entry(
        "DRA",
        "info",
        "A pool has nothing left to allocate.",
        "Every device is allocated, is tainted, or needs shared counters that other devices have used up.",
        "kind: ResourceClaim\nstatus:\n  allocation:\n    devices:\n"
        "      results:  # the whole card, so none of its MIG placements is free\n"
        "      - {driver: gpu.nvidia.com, pool: node-1, device: gpu-0}",
        "If claims are waiting, release unused ones or add devices. `gpuquota pools` shows what is free.",
    ),
    Code.POOL_STATUS_MISMATCH: Entry(
        "DRA",
        "warning",
        "Kubernetes' own count of a pool differs from gpuquota's.",
        "A ResourcePoolStatusRequest was answered with numbers that the pool's slices and claims do not "
        "bear out, beyond the known differences in how that version counts.",
        "kind: ResourcePoolStatusRequest\nstatus:\n  pools:\n"
        "  - {poolName: node-1, totalDevices: 8, allocatedDevices: 2}  # claims hold 5",
        "Run `gpuquota pools --request`. If its rows agree, restart the operator; if not, check kube-controller-manager.",
    ),
    Code.DEVICE_TAINTED: Entry(
        "DRA",
        "warning",
        "Devices in a pool are tainted, so only claims that tolerate the taint get them.",
        "The driver or a DeviceTaintRule set a taint with the effect NoSchedule or NoExecute.",
        "kind: DeviceTaintRule\nspec:\n  deviceSelector: {driver: gpu.nvidia.com, pool: node-1, device: gpu-3}\n"
        "  taint: {key: example.com/unhealthy, effect: NoSchedule}",
        "Repair the device so that its driver lifts the taint, or delete the rule.",
    ),
    Code.CLAIM_UNALLOCATED: Entry(
        "DRA",
        "warning",
        "A claim has long been without devices, and is charged all the same.",
        "A quota charges a claim for as long as it exists. Either no pod uses this one, or nothing free matches it.",
        "kind: ResourceClaim\nspec:\n  devices:\n    requests:\n"
        "    - {name: gpus, exactly: {deviceClassName: gpu.nvidia.com, count: 4}}\nstatus: {}",
        "If a pod is waiting for it, run `gpuquota why claim/NAME`. If none is, delete it.",
    ),
    Code.CLAIM_UNUSED: Entry(
        "DRA",
        "warning",
        "A claim holds devices that no pod is using.",
        "The claim is allocated and reserved for nobody, so its devices and its part of the budget are lost to others.",
        "kind: ResourceClaim\nstatus:  # and no reservedFor\n  allocation:\n    devices:\n"
        "      results: [{driver: gpu.nvidia.com, pool: node-1, device: gpu-0}]",
        "Delete the claim or its owner. A claim made from a ResourceClaimTemplate goes with its pod.",
    ),
    Code.OVERCHARGED_CLAIM: Entry(
        "DRA",
        "info; warning for `allocationMode: All`",
        "A claim selects small devices, and is charged for large ones.",
        "Kubernetes counts a claim by its class, so it costs the largest device of that class, whatever its own "
        "selectors say. `mig.nvidia.com` has every profile. A request with `allocationMode: All` is charged as 32 "
        "devices, however few a node has.",
        "exactly:\n  deviceClassName: mig.nvidia.com\n  selectors:\n"
        "  - cel: {expression: \"device.attributes['gpu.nvidia.com'].profile == '1g.10gb'\"}",
        "Ask for the class that the finding names. `gpuquota classes` prints one for each profile.",
    ),
    Code.TOPOLOGY_SPLIT: Entry(
        "DRA",
        "warning across a fabric such as NVLink; info across PCIe roots or NUMA nodes",
        "A claim's devices are on different sides of an interconnect.",
        "Without a constraint, the scheduler takes any devices that match, and traffic between them takes a slower path.",
        "kind: ResourceClaim\nspec:\n  devices:  # and no constraints\n    requests:\n"
        "    - {name: gpus, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}",
        "Add a `matchAttribute` constraint on the attribute that the finding names, and create the claim again.",
    ),
    Code.IDLE_ALLOCATION: Entry(
        "usage",
        "warning",
        "A pod holds GPUs that have done no work for a long time.",
        "Activity on them stayed below the idle threshold for the whole period. GPUs without telemetry are never "
        "called idle.",
        "kind: Pod\nspec:\n  containers:\n  - name: notebook  # left open over the weekend\n"
        "    resources:\n      limits: {nvidia.com/gpu: 2}",
        "Run the command that the finding gives for the workload's kind; its undo is beside it. "
        "For a standby that must stay, silence the finding.",
    ),
    Code.OVERSIZED_CLAIM: Entry(
        "usage",
        "info",
        "A pod uses a small part of the GPU memory that it holds.",
        "Its peak memory on each device would fit in something much smaller.",
        "resources:\n  limits: {nvidia.com/gpu: 1}  # an 80 GB card, and 6 GiB used at peak",
        "Ask for the MIG profile that the finding names, if its compute is enough too.",
    ),
    Code.DEVICE_UNHEALTHY: Entry(
        "usage",
        "error for a hardware fault; warning for heat or throttling",
        "A card's telemetry shows a fault.",
        "It reported a hardware XID, memory errors that could not be corrected, or throttling. The finding is on its Node.",
        "# dcgm-exporter reports XID 79: the card has fallen off the bus.\nDCGM_FI_DEV_XID_ERRORS: 79",
        "Keep new pods off the card, then reset it, and replace it if this recurs. For throttling, check cooling and power.",
    ),
}
