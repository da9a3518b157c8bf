# As the operator of this release left them. Three pods had run, and a node that offered mig-2g.20gb had been deleted.
apiVersion: v1
kind: Node
metadata:
  name: whole
  labels:
    kubernetes.io/hostname: whole
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
    nvidia.com/gpu.count: '16'
status:
  capacity:
    cpu: '1000'
    memory: 4Ti
    pods: '1000'
    nvidia.com/gpu: '16'
  allocatable:
    cpu: '1000'
    memory: 4Ti
    pods: '1000'
    nvidia.com/gpu: '16'
  conditions:
  - type: Ready
    status: 'True'
---
apiVersion: v1
kind: Node
metadata:
  name: partitioned
  labels:
    kubernetes.io/hostname: partitioned
    nvidia.com/mig.strategy: mixed
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
    nvidia.com/mig-1g.10gb.count: '7'
    nvidia.com/mig-1g.10gb.product: NVIDIA-A100-SXM4-80GB-MIG-1g.10gb
    nvidia.com/mig-3g.40gb.count: '2'
    nvidia.com/mig-3g.40gb.product: NVIDIA-A100-SXM4-80GB-MIG-3g.40gb
status:
  capacity:
    cpu: '1000'
    memory: 4Ti
    pods: '1000'
    nvidia.com/mig-1g.10gb: '7'
    nvidia.com/mig-3g.40gb: '2'
  allocatable:
    cpu: '1000'
    memory: 4Ti
    pods: '1000'
    nvidia.com/mig-1g.10gb: '7'
    nvidia.com/mig-3g.40gb: '2'
  conditions:
  - type: Ready
    status: 'True'
---
apiVersion: v1
kind: Node
metadata:
  name: h100
  labels:
    kubernetes.io/hostname: h100
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
    nvidia.com/gpu.count: '8'
status:
  capacity:
    cpu: '1000'
    memory: 4Ti
    pods: '1000'
    nvidia.com/gpu: '8'
  allocatable:
    cpu: '1000'
    memory: 4Ti
    pods: '1000'
    nvidia.com/gpu: '8'
  conditions:
  - type: Ready
    status: 'True'
---
apiVersion: v1
kind: Node
metadata:
  name: odd
  labels:
    kubernetes.io/hostname: odd
status:
  capacity:
    cpu: '1000'
    memory: 4Ti
    pods: '1000'
    example.com/card: '2'
  allocatable:
    cpu: '1000'
    memory: 4Ti
    pods: '1000'
    example.com/card: '2'
  conditions:
  - type: Ready
    status: 'True'
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpuquota.h100
  uid: 589cd565-73e2-4aa7-a207-07f0bcce45f9
  resourceVersion: '388'
  generation: 1
  creationTimestamp: '2027-01-02T15:06:28Z'
  labels:
    gpuquota.dev/twin-for: h100
    gpuquota.dev/twin-guard: 'true'
value: 0
description: As no class, for pods that gpuquota counts against the GPU model h100.
preemptionPolicy: PreemptLowerPriority
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUClassification
metadata:
  creationTimestamp: '2027-01-02T15:06:27Z'
  generation: 1
  name: cards
  resourceVersion: '360'
  uid: 7c47f0a2-00d9-4921-9181-9ed8822e9a2f
spec:
  gpuNames:
  - example.com/card
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUQuotaPolicy
metadata:
  creationTimestamp: '2027-01-02T15:06:27Z'
  generation: 1
  name: granted
  resourceVersion: '487'
  uid: a7525245-feb8-40cb-93bc-cdd948cc7118
spec:
  gpus: 1
  namespaces:
  - stored-granted
status:
  budget: '2'
  conditions:
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Enforced
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No dead or stale GPU quota is in the policy's namespaces.
    observedGeneration: 1
    reason: Healthy
    status: 'True'
    type: QuotasHealthy
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No namespace holds more than the budget.
    observedGeneration: 1
    reason: WithinBudget
    status: 'True'
    type: WithinBudget
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: Every namespace that the policy names exists.
    observedGeneration: 1
    reason: AllFound
    status: 'True'
    type: NamespacesFound
  lastGoodSpec:
    gpus: 1
    namespaces:
    - stored-granted
  namespaceCount: 1
  namespaces:
  - compute: '0'
    memory: '0'
    name: stored-granted
    state: Synced
    used: '0'
  observedGeneration: 1
  totalUsed: '0'
  used: '0'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUQuotaPolicy
metadata:
  creationTimestamp: '2027-01-02T15:06:27Z'
  generation: 1
  name: hours
  resourceVersion: '496'
  uid: 0e0fe9f5-b875-4350-aedc-006bc4d4070c
spec:
  gpuHours:
    limit: 5000
    period: Month
  gpus: 2
  namespaces:
  - stored-hours
status:
  budget: '2'
  conditions:
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Enforced
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No dead or stale GPU quota is in the policy's namespaces.
    observedGeneration: 1
    reason: Healthy
    status: 'True'
    type: QuotasHealthy
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No namespace holds more than the budget.
    observedGeneration: 1
    reason: WithinBudget
    status: 'True'
    type: WithinBudget
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: 'stored-hours: More than a tenth of the 5100 GPU-hours is left.'
    observedGeneration: 1
    reason: HoursLeft
    status: 'True'
    type: WithinHours
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: Every namespace that the policy names exists.
    observedGeneration: 1
    reason: AllFound
    status: 'True'
    type: NamespacesFound
  gpuHours:
    asOf: '2027-01-02T15:06:46Z'
    granted: '100'
    left: '5100'
    limit: '5000'
    namespace: stored-hours
    periodEnd: '2027-02-01T00:00:00Z'
    spent: '0.000595'
  lastGoodSpec:
    gpuHours:
      limit: 5000
      period: Month
    gpus: 2
    namespaces:
    - stored-hours
  namespaceCount: 1
  namespaces:
  - compute: '0'
    gpuHours:
      asOf: '2027-01-02T15:06:46Z'
      granted: '100'
      left: '5100'
      limit: '5000'
      periodEnd: '2027-02-01T00:00:00Z'
      spent: '0.000595'
    memory: '0'
    name: stored-hours
    state: Synced
    used: '0'
  observedGeneration: 1
  totalUsed: '0'
  used: '0'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUQuotaPolicy
metadata:
  creationTimestamp: '2027-01-02T15:06:27Z'
  generation: 1
  name: models
  resourceVersion: '422'
  uid: 7232f5ca-7a56-4c65-a8db-02dac6ad68cb
spec:
  gpus: 2
  models:
  - gpus: 1
    name: h100
  - name: a100
  namespaces:
  - stored-models
status:
  budget: '2'
  conditions:
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Enforced
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No dead or stale GPU quota is in the policy's namespaces.
    observedGeneration: 1
    reason: Healthy
    status: 'True'
    type: QuotasHealthy
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No namespace holds more than the budget.
    observedGeneration: 1
    reason: WithinBudget
    status: 'True'
    type: WithinBudget
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: Every namespace that the policy names exists.
    observedGeneration: 1
    reason: AllFound
    status: 'True'
    type: NamespacesFound
  lastGoodSpec:
    gpus: 2
    models:
    - gpus: 1
      name: h100
    - name: a100
    namespaces:
    - stored-models
  models:
  - budget: '1'
    name: h100
    room: '1'
    totalUsed: '0'
    used: '0'
  - name: a100
    room: '2'
    totalUsed: '0'
    used: '0'
  namespaceCount: 1
  namespaces:
  - compute: '0'
    memory: '0'
    models:
    - name: h100
      room: '1'
      used: '0'
    - name: a100
      room: '2'
      used: '0'
    name: stored-models
    state: Synced
    used: '0'
  notes:
  - No label names the model of odd, so this policy's pods cannot run there. Run GPU Feature Discovery, or set modelLabel.
  observedGeneration: 1
  totalUsed: '0'
  used: '0'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUQuotaPolicy
metadata:
  creationTimestamp: '2027-01-02T15:06:27Z'
  generation: 1
  name: strict
  resourceVersion: '415'
  uid: 1717164c-68ea-43ce-baf4-387a81afb6be
spec:
  gpus: 2
  namespaces:
  - stored-strict
  strict: true
status:
  budget: '2'
  conditions:
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Enforced
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No dead or stale GPU quota is in the policy's namespaces.
    observedGeneration: 1
    reason: Healthy
    status: 'True'
    type: QuotasHealthy
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No namespace holds more than the budget.
    observedGeneration: 1
    reason: WithinBudget
    status: 'True'
    type: WithinBudget
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: Every namespace that the policy names exists.
    observedGeneration: 1
    reason: AllFound
    status: 'True'
    type: NamespacesFound
  lastGoodSpec:
    gpus: 2
    namespaces:
    - stored-strict
    strict: true
  namespaceCount: 1
  namespaces:
  - compute: '0'
    memory: '0'
    name: stored-strict
    state: Synced
    used: '0'
  observedGeneration: 1
  totalUsed: '0'
  used: '0'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUQuotaPolicy
metadata:
  creationTimestamp: '2027-01-02T15:06:27Z'
  generation: 1
  name: team
  resourceVersion: '490'
  uid: bc39b084-7e1d-445c-a859-d41a90047e67
spec:
  guaranteedGPUs: 2
  namespaces:
  - stored-dev
  - stored-prod
  sharedGPUs: 4
status:
  budget: '4'
  conditions:
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Enforced
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No dead or stale GPU quota is in the policy's namespaces.
    observedGeneration: 1
    reason: Healthy
    status: 'True'
    type: QuotasHealthy
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No namespace holds more than the budget.
    observedGeneration: 1
    reason: WithinBudget
    status: 'True'
    type: WithinBudget
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: Every namespace that the policy names exists.
    observedGeneration: 1
    reason: AllFound
    status: 'True'
    type: NamespacesFound
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: Every namespace has its guarantee.
    observedGeneration: 1
    reason: GuaranteesHeld
    status: 'True'
    type: Guaranteed
  lastGoodSpec:
    guaranteedGPUs: 2
    namespaces:
    - stored-dev
    - stored-prod
    sharedGPUs: 4
  namespaceCount: 2
  namespaces:
  - allowance: '2'
    compute: '0'
    memory: '0'
    name: stored-dev
    state: Synced
    used: '0'
  - allowance: '2'
    compute: '0'
    memory: '0'
    name: stored-prod
    state: Synced
    used: '0'
  observedGeneration: 1
  totalUsed: '0'
  used: '0'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUQuotaPolicy
metadata:
  creationTimestamp: '2027-01-02T15:06:27Z'
  generation: 1
  name: trial
  resourceVersion: '434'
  uid: 3a69310d-6ba7-42d7-843d-69e1b179d3a5
spec:
  enforcement: Warn
  gpus: 2
  namespaces:
  - stored-trial
status:
  budget: '2'
  conditions:
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: enforcement is Warn, so nothing is refused. `gpuquota status` shows what would have been.
    observedGeneration: 1
    reason: WarnOnly
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: enforcement is Warn, so nothing is refused. `gpuquota status` shows what would have been.
    observedGeneration: 1
    reason: WarnOnly
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: enforcement is Warn, so nothing is refused. `gpuquota status` shows what would have been.
    observedGeneration: 1
    reason: WarnOnly
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: enforcement is Warn, so nothing is refused. `gpuquota status` shows what would have been.
    observedGeneration: 1
    reason: WarnOnly
    status: 'False'
    type: Enforced
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No dead or stale GPU quota is in the policy's namespaces.
    observedGeneration: 1
    reason: Healthy
    status: 'True'
    type: QuotasHealthy
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: No namespace holds more than the budget.
    observedGeneration: 1
    reason: WithinBudget
    status: 'True'
    type: WithinBudget
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: Every namespace that the policy names exists.
    observedGeneration: 1
    reason: AllFound
    status: 'True'
    type: NamespacesFound
  lastGoodSpec:
    enforcement: Warn
    gpus: 2
    namespaces:
    - stored-trial
  namespaceCount: 1
  namespaces:
  - compute: '0'
    memory: '0'
    name: stored-trial
    state: Synced
    used: '0'
  observedGeneration: 1
  totalUsed: '0'
  trial:
    affectedNamespaces: 0
    namespaces:
    - namespace: stored-trial
      observedAt: '2027-01-02T15:06:28Z'
      over: false
      peak: '0'
      secondsOver: 0
      since: '2027-01-02T15:06:28Z'
      smallestBudget: '0'
  used: '0'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUGrant
metadata:
  creationTimestamp: '2027-01-02T15:06:27Z'
  generation: 1
  name: deadline
  resourceVersion: '392'
  uid: 8481d4f0-697e-4b5c-8ff8-45cf06e61507
spec:
  gpus: 1
  policy: granted
  until: '2027-02-01T15:06:27Z'
status:
  conditions:
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: It is in force until 2027-02-01T15:06:27Z.
    observedGeneration: 1
    reason: InForce
    status: 'True'
    type: Ready
  observedGeneration: 1
  phase: Active
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUGrant
metadata:
  creationTimestamp: '2027-01-02T15:06:27Z'
  generation: 1
  name: more-hours
  resourceVersion: '382'
  uid: 7252dbad-0c60-42fa-8cf2-f9574237b0c6
spec:
  gpuHours: 100
  policy: hours
  until: '2027-02-01T15:06:27Z'
status:
  conditions:
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: It is in force until 2027-02-01T15:06:27Z.
    observedGeneration: 1
    reason: InForce
    status: 'True'
    type: Ready
  observedGeneration: 1
  phase: Active
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUGrant
metadata:
  creationTimestamp: '2027-01-02T15:06:27Z'
  generation: 1
  name: over
  resourceVersion: '466'
  uid: 3a727d2b-fdd4-4e9e-bdcc-425332a54f68
spec:
  gpus: 4
  policy: granted
  until: '2027-01-02T15:06:35Z'
status:
  conditions:
  - lastTransitionTime: '2027-01-02T15:06:28Z'
    message: It ended at 2027-01-02T15:06:35Z, and can be deleted.
    observedGeneration: 1
    reason: Ended
    status: 'True'
    type: Ready
  observedGeneration: 1
  phase: Ended
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUClusterReport
metadata:
  creationTimestamp: '2027-01-02T15:06:28Z'
  generation: 1
  name: cluster
  resourceVersion: '460'
  uid: 7c4957c7-e4c2-4335-9142-3d6c24edd729
status:
  dra:
    apiVersion: resource.k8s.io/v1
    drivers: []
    message: This cluster does not serve ResourcePoolStatusRequests, which need Kubernetes 1.36 and the DRAResourcePoolStatus
      gate. Figures are computed from slices and claims.
    poolCount: 0
    statusRequests: NotServed
  fleet:
    budgetGPUs: '13'
    gpus: 223/8
    guaranteedGPUs: '4'
    mostGPUs: 1609/56
    smallerSince: '2027-01-02T15:06:32Z'
  models:
  - labels:
    - kubernetes.io/hostname=partitioned
    - kubernetes.io/hostname=whole
    - nvidia.com/gpu.product=NVIDIA-A100-SXM4-80GB
    - nvidia.com/mig-1g.10gb.product=NVIDIA-A100-SXM4-80GB-MIG-1g.10gb
    - nvidia.com/mig-3g.40gb.product=NVIDIA-A100-SXM4-80GB-MIG-3g.40gb
    mostOnANode:
      nvidia.com/gpu: 16
      nvidia.com/mig-1g.10gb: 7
      nvidia.com/mig-2g.20gb: 3
      nvidia.com/mig-3g.40gb: 2
    name: NVIDIA-A100-SXM4-80GB
    nodes: 2
    resources:
    - compute: '1'
      memory: '1'
      name: nvidia.com/gpu
      offered: 16
      sources:
      - compute: '1'
        known: true
        memory: '1'
        nodes:
        - whole
        why: whole card
    - compute: 1/7
      memory: 1/8
      name: nvidia.com/mig-1g.10gb
      offered: 7
      sources:
      - compute: 1/7
        known: true
        memory: 1/8
        nodes:
        - partitioned
        why: MIG 1g.10gb on A100 80GB
    - absentSince: '2027-01-02T15:06:31Z'
      compute: 2/7
      memory: 1/4
      name: nvidia.com/mig-2g.20gb
      offered: 0
      sources:
      - compute: 2/7
        known: true
        memory: 1/4
        nodes:
        - gone
        why: MIG 2g.20gb on A100 80GB
    - compute: 3/7
      memory: 1/2
      name: nvidia.com/mig-3g.40gb
      offered: 2
      sources:
      - compute: 3/7
        known: true
        memory: 1/2
        nodes:
        - partitioned
        why: MIG 3g.40gb on A100 80GB
  - labels:
    - kubernetes.io/hostname=h100
    - nvidia.com/gpu.product=NVIDIA-H100-80GB-HBM3
    mostOnANode:
      nvidia.com/gpu: 8
    name: NVIDIA-H100-80GB-HBM3
    nodes: 1
    resources:
    - compute: '1'
      memory: '1'
      name: nvidia.com/gpu
      offered: 8
      sources:
      - compute: '1'
        known: true
        memory: '1'
        nodes:
        - h100
        why: whole card
  resourceCount: 5
  resources:
  - compute: '1'
    memory: '1'
    name: example.com/card
    offered: 2
    sources:
    - compute: '1'
      known: true
      memory: '1'
      nodes:
      - odd
      why: taken to be a whole card
  - compute: '1'
    memory: '1'
    name: nvidia.com/gpu
    offered: 24
    sources:
    - compute: '1'
      known: true
      memory: '1'
      nodes:
      - h100
      - whole
      why: whole card
  - compute: 1/7
    memory: 1/8
    name: nvidia.com/mig-1g.10gb
    offered: 7
    sources:
    - compute: 1/7
      known: true
      memory: 1/8
      nodes:
      - partitioned
      why: MIG 1g.10gb on A100 80GB
  - absentSince: '2027-01-02T15:06:31Z'
    compute: 2/7
    memory: 1/4
    name: nvidia.com/mig-2g.20gb
    offered: 0
    sources:
    - compute: 2/7
      known: true
      memory: 1/4
      nodes:
      - gone
      why: MIG 2g.20gb on A100 80GB
  - compute: 3/7
    memory: 1/2
    name: nvidia.com/mig-3g.40gb
    offered: 2
    sources:
    - compute: 3/7
      known: true
      memory: 1/2
      nodes:
      - partitioned
      why: MIG 3g.40gb on A100 80GB
  totals:
    error: 0
    info: 0
    warning: 0
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPULedger
metadata:
  creationTimestamp: '2027-01-02T15:06:28Z'
  generation: 5
  labels:
    gpuquota.dev/page: open
  name: 20270102-150627
  resourceVersion: '509'
  uid: 76de4832-be50-4895-a478-b53271051cdb
spec:
  accounts:
  - changes: 4:+1 19:-1
    model: NVIDIA-A100-SXM4-80GB
    namespace: stored-dev
    policy: team
  - changes: 4:+2 19:-2
    model: NVIDIA-A100-SXM4-80GB
    namespace: stored-granted
    policy: granted
  - changes: 4:+1 19:-1
    model: NVIDIA-A100-SXM4-80GB
    namespace: stored-hours
    partsPerGPU: 7
    policy: hours
  began: '2027-01-02T15:06:27Z'
  first: true
  format: 1
  gaps: []
  grants:
  - hours: '100'
    name: more-hours
    policy: hours
    since: '2027-01-02T15:06:27Z'
    uid: 7252dbad-0c60-42fa-8cf2-f9574237b0c6
    until: '2027-02-01T15:06:27Z'
  limits:
  - limit: '5000'
    period: Month
    policy: hours
    shared: false
    since: '2027-01-02T15:06:27Z'
    timeZone: UTC
  sequence: 5
  since: '2027-01-02T15:06:27Z'
  through: '2027-01-02T15:07:06Z'
  writer: vm_04a691d0/ee86dbe5
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUStatement
metadata:
  creationTimestamp: '2027-01-02T15:06:35Z'
  generation: 2
  name: hours
  namespace: stored-dev
  resourceVersion: '499'
  uid: a99836ff-2656-4a68-bdef-d62f144d00fa
spec:
  accounts:
  - changes: 4:+1 19:-1
    model: NVIDIA-A100-SXM4-80GB
    namespace: stored-dev
    policy: team
  began: '2027-01-02T15:06:27Z'
  format: 1
  gaps: []
  grants: []
  limits: []
  since: '2027-01-02T15:06:27Z'
  through: '2027-01-02T15:06:49Z'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUStatement
metadata:
  creationTimestamp: '2027-01-02T15:06:33Z'
  generation: 2
  name: hours
  namespace: stored-granted
  resourceVersion: '495'
  uid: 124f3592-b8cb-4d57-9321-a2114c7bb2a6
spec:
  accounts:
  - changes: 4:+2 19:-2
    model: NVIDIA-A100-SXM4-80GB
    namespace: stored-granted
    policy: granted
  began: '2027-01-02T15:06:27Z'
  format: 1
  gaps: []
  grants: []
  limits: []
  since: '2027-01-02T15:06:27Z'
  through: '2027-01-02T15:06:47Z'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUStatement
metadata:
  creationTimestamp: '2027-01-02T15:06:34Z'
  generation: 2
  name: hours
  namespace: stored-hours
  resourceVersion: '497'
  uid: 619cda74-e95d-46f3-88d1-025711923ed3
spec:
  accounts:
  - changes: 4:+1 19:-1
    model: NVIDIA-A100-SXM4-80GB
    namespace: stored-hours
    partsPerGPU: 7
    policy: hours
  began: '2027-01-02T15:06:27Z'
  format: 1
  gaps: []
  grants:
  - hours: '100'
    name: more-hours
    policy: hours
    since: '2027-01-02T15:06:27Z'
    uid: 7252dbad-0c60-42fa-8cf2-f9574237b0c6
    until: '2027-02-01T15:06:27Z'
  limits:
  - limit: '5000'
    period: Month
    policy: hours
    shared: false
    since: '2027-01-02T15:06:27Z'
    timeZone: UTC
  since: '2027-01-02T15:06:27Z'
  through: '2027-01-02T15:06:48Z'
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-team
  namespace: stored-dev
  uid: 0a71b450-7ec7-4178-9a2c-1bbe4948d6cb
  resourceVersion: '488'
  creationTimestamp: '2027-01-02T15:06:28Z'
  labels:
    gpuquota.dev/policy: team
  annotations:
    gpuquota.dev/budgets: 'compute 14 7 requests.example.com/card=7,requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3

      memory 16 8 requests.example.com/card=8,requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4'
    gpuquota.dev/free-classes: ''
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*(_.+)?|nvidia\.com/[1-5][0-9a-fA-F]{3}|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/(gpu|[cdqst]px_nps[0-9])|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi|volcano\.sh/gpu-number|volcano\.sh/vgpu-number|aliyun\.com/gpu-mem|volcano\.sh/gpu-memory|(?i:.+/(.*[-_.])?([ah][18]00([0-9]{2}g)?|g?[bh][1-3]00|[pv]100|a[2-6][05]00|l40|a10g|mi[1-4][0-9][05]|mi308|[1-5]0[6-9]0[-_]?ti|[gr]tx[-_]?(pro|a)?[-_]?[0-9]{4}|tesla|titan[-_]?(rtx|v|x)|geforce|quadro|radeon)[a-z]{0,4}([-_.].*)?)|(?i:(nvidia\.com/(.*[-_.])?|.+/((nvidia|v?gpu)[-_.])*)([lpt]4|t4g|a1[06]|a[34]0|[al]2|[hl]20|[mp]40|m60|k80|gb10|mi[56]0)([-_.]([0-9]|gpu|mig|pcie|shared).*)?))$
    gpuquota.dev/ignores: (?i)/(1ac2|1af1|22a3)$|kubernetes[.]io/|(^|[-.])(nics?|rdma|roce|ib|hca|usb)([-.].*)?/|/(nics?|rdma|roce|ib|hca|usb)([-_.]|$)|/(mi?|([^m]|m[^i]|mi[^g]|mig[^-]).*)?(nvswitch|audio|[-_.](nics?|rdma|roce|ib|hca|usb)([-_.]|$)|[0-9][a-z]?[-_.](mem|memory|cores?)([-_.]percent(age)?)?$)
    gpuquota.dev/team: 4 4 spent
    gpuquota.dev/term: 1 vm_04a691d0
    status.gpuquota.dev/rest-of-team: 2 0 0
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: team
    uid: bc39b084-7e1d-445c-a859-d41a90047e67
    controller: true
spec:
  hard:
    requests.example.com/card: '4'
    requests.nvidia.com/gpu: '4'
    requests.nvidia.com/mig-1g.10gb: '28'
    requests.nvidia.com/mig-2g.20gb: '14'
    requests.nvidia.com/mig-3g.40gb: '8'
status:
  hard:
    requests.example.com/card: '2'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
  used:
    requests.example.com/card: '0'
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-granted
  namespace: stored-granted
  uid: 2f111b2c-c11a-4282-84a9-5c2ed69ce555
  resourceVersion: '480'
  creationTimestamp: '2027-01-02T15:06:27Z'
  labels:
    gpuquota.dev/policy: granted
  annotations:
    gpuquota.dev/budgets: 'compute 14 7 requests.example.com/card=7,requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3

      memory 16 8 requests.example.com/card=8,requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4'
    gpuquota.dev/free-classes: ''
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*(_.+)?|nvidia\.com/[1-5][0-9a-fA-F]{3}|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/(gpu|[cdqst]px_nps[0-9])|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi|volcano\.sh/gpu-number|volcano\.sh/vgpu-number|aliyun\.com/gpu-mem|volcano\.sh/gpu-memory|(?i:.+/(.*[-_.])?([ah][18]00([0-9]{2}g)?|g?[bh][1-3]00|[pv]100|a[2-6][05]00|l40|a10g|mi[1-4][0-9][05]|mi308|[1-5]0[6-9]0[-_]?ti|[gr]tx[-_]?(pro|a)?[-_]?[0-9]{4}|tesla|titan[-_]?(rtx|v|x)|geforce|quadro|radeon)[a-z]{0,4}([-_.].*)?)|(?i:(nvidia\.com/(.*[-_.])?|.+/((nvidia|v?gpu)[-_.])*)([lpt]4|t4g|a1[06]|a[34]0|[al]2|[hl]20|[mp]40|m60|k80|gb10|mi[56]0)([-_.]([0-9]|gpu|mig|pcie|shared).*)?))$
    gpuquota.dev/ignores: (?i)/(1ac2|1af1|22a3)$|kubernetes[.]io/|(^|[-.])(nics?|rdma|roce|ib|hca|usb)([-.].*)?/|/(nics?|rdma|roce|ib|hca|usb)([-_.]|$)|/(mi?|([^m]|m[^i]|mi[^g]|mig[^-]).*)?(nvswitch|audio|[-_.](nics?|rdma|roce|ib|hca|usb)([-_.]|$)|[0-9][a-z]?[-_.](mem|memory|cores?)([-_.]percent(age)?)?$)
    gpuquota.dev/schedule: 2027-02-01T15:06:27Z compute=7,memory=8 policy
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: granted
    uid: a7525245-feb8-40cb-93bc-cdd948cc7118
    controller: true
spec:
  hard:
    requests.example.com/card: '2'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
status:
  hard:
    requests.example.com/card: '2'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
  used:
    requests.example.com/card: '0'
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-hours
  namespace: stored-hours
  uid: bdcb78bd-52b8-4136-ac1b-ac0034c7fa8d
  resourceVersion: '491'
  creationTimestamp: '2027-01-02T15:06:27Z'
  labels:
    gpuquota.dev/policy: hours
  annotations:
    gpuquota.dev/budgets: 'compute 14 7 requests.example.com/card=7,requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3

      memory 16 8 requests.example.com/card=8,requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4'
    gpuquota.dev/free-classes: ''
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*(_.+)?|nvidia\.com/[1-5][0-9a-fA-F]{3}|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/(gpu|[cdqst]px_nps[0-9])|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi|volcano\.sh/gpu-number|volcano\.sh/vgpu-number|aliyun\.com/gpu-mem|volcano\.sh/gpu-memory|(?i:.+/(.*[-_.])?([ah][18]00([0-9]{2}g)?|g?[bh][1-3]00|[pv]100|a[2-6][05]00|l40|a10g|mi[1-4][0-9][05]|mi308|[1-5]0[6-9]0[-_]?ti|[gr]tx[-_]?(pro|a)?[-_]?[0-9]{4}|tesla|titan[-_]?(rtx|v|x)|geforce|quadro|radeon)[a-z]{0,4}([-_.].*)?)|(?i:(nvidia\.com/(.*[-_.])?|.+/((nvidia|v?gpu)[-_.])*)([lpt]4|t4g|a1[06]|a[34]0|[al]2|[hl]20|[mp]40|m60|k80|gb10|mi[56]0)([-_.]([0-9]|gpu|mig|pcie|shared).*)?))$
    gpuquota.dev/ignores: (?i)/(1ac2|1af1|22a3)$|kubernetes[.]io/|(^|[-.])(nics?|rdma|roce|ib|hca|usb)([-.].*)?/|/(nics?|rdma|roce|ib|hca|usb)([-_.]|$)|/(mi?|([^m]|m[^i]|mi[^g]|mig[^-]).*)?(nvswitch|audio|[-_.](nics?|rdma|roce|ib|hca|usb)([-_.]|$)|[0-9][a-z]?[-_.](mem|memory|cores?)([-_.]percent(age)?)?$)
    status.gpuquota.dev/hours: at=2027-01-02T15:06:46Z until=2027-02-01T00:00:00Z limit=5000.000000 granted=100.000000 carried=0.000000
      spent=0.000595 rate=0.000000
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: hours
    uid: 0e0fe9f5-b875-4350-aedc-006bc4d4070c
    controller: true
spec:
  hard:
    requests.example.com/card: '2'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
status:
  hard:
    requests.example.com/card: '2'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
  used:
    requests.example.com/card: '0'
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-models
  namespace: stored-models
  uid: 544c0337-a9ee-43e9-b47e-235c9e4eb273
  resourceVersion: '450'
  creationTimestamp: '2027-01-02T15:06:28Z'
  labels:
    gpuquota.dev/models: 'true'
    gpuquota.dev/policy: models
  annotations:
    gpuquota.dev/budgets: 'compute 14 7 requests.example.com/card=7,requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3

      memory 16 8 requests.example.com/card=8,requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4'
    gpuquota.dev/free-classes: ''
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*(_.+)?|nvidia\.com/[1-5][0-9a-fA-F]{3}|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/(gpu|[cdqst]px_nps[0-9])|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi|volcano\.sh/gpu-number|volcano\.sh/vgpu-number|aliyun\.com/gpu-mem|volcano\.sh/gpu-memory|(?i:.+/(.*[-_.])?([ah][18]00([0-9]{2}g)?|g?[bh][1-3]00|[pv]100|a[2-6][05]00|l40|a10g|mi[1-4][0-9][05]|mi308|[1-5]0[6-9]0[-_]?ti|[gr]tx[-_]?(pro|a)?[-_]?[0-9]{4}|tesla|titan[-_]?(rtx|v|x)|geforce|quadro|radeon)[a-z]{0,4}([-_.].*)?)|(?i:(nvidia\.com/(.*[-_.])?|.+/((nvidia|v?gpu)[-_.])*)([lpt]4|t4g|a1[06]|a[34]0|[al]2|[hl]20|[mp]40|m60|k80|gb10|mi[56]0)([-_.]([0-9]|gpu|mig|pcie|shared).*)?))$
    gpuquota.dev/ignores: (?i)/(1ac2|1af1|22a3)$|kubernetes[.]io/|(^|[-.])(nics?|rdma|roce|ib|hca|usb)([-.].*)?/|/(nics?|rdma|roce|ib|hca|usb)([-_.]|$)|/(mi?|([^m]|m[^i]|mi[^g]|mig[^-]).*)?(nvswitch|audio|[-_.](nics?|rdma|roce|ib|hca|usb)([-_.]|$)|[0-9][a-z]?[-_.](mem|memory|cores?)([-_.]percent(age)?)?$)
    gpuquota.dev/model-lists: 'labels nvidia.com/gpu.product,amd.com/gpu.product-name,beta.amd.com/gpu.product-name,cloud.google.com/gke-accelerator,karpenter.k8s.aws/instance-gpu-name,eks.amazonaws.com/instance-gpu-name,karpenter.azure.com/sku-gpu-name,gpu.nvidia.com/class

      doubtful -

      pool-keys agentpool,amd.com/gpu.product-name,beta.amd.com/gpu.product-name,beta.kubernetes.io/instance-type,cloud.google.com/gke-accelerator,cloud.google.com/gke-nodepool,cloud.google.com/machine-family,eks.amazonaws.com/instance-gpu-name,eks.amazonaws.com/nodegroup,gpu.nvidia.com/class,karpenter.azure.com/sku-gpu-name,karpenter.k8s.aws/instance-family,karpenter.k8s.aws/instance-gpu-name,karpenter.sh/nodepool,kubernetes.azure.com/agentpool,kubernetes.io/hostname,node.kubernetes.io/instance-type,nvidia.com/gpu.product,nvidia.com/mig-1g.10gb.product,nvidia.com/mig-3g.40gb.product

      priorities .

      mixed-classes -'
    gpuquota.dev/model-rules: 'h100 H100 -

      a100 A100 -'
    gpuquota.dev/model-values: "resource: example.com/card \nresource: nvidia.com/gpu \nresource: nvidia.com/mig-1g.10gb \n\
      resource: nvidia.com/mig-2g.20gb \nresource: nvidia.com/mig-3g.40gb \ngpuquota.h100 nvidia.com/gpu.product=NVIDIA-H100-80GB-HBM3\
      \ \nfree: nvidia.com/gpu.product=NVIDIA-A100-SXM4-80GB "
    gpuquota.dev/models: 'h100 capped nvidia.com/gpu.product=NVIDIA-H100-80GB-HBM3 nvidia.com/gpu=8 - kubernetes.io/hostname=h100,nvidia.com/gpu.product=NVIDIA-H100-80GB-HBM3

      a100 free nvidia.com/gpu.product=NVIDIA-A100-SXM4-80GB nvidia.com/gpu=16,nvidia.com/mig-1g.10gb=7,nvidia.com/mig-2g.20gb=3,nvidia.com/mig-3g.40gb=2
      - kubernetes.io/hostname=partitioned,kubernetes.io/hostname=whole,nvidia.com/gpu.product=NVIDIA-A100-SXM4-80GB,nvidia.com/mig-1g.10gb.product=NVIDIA-A100-SXM4-80GB-MIG-1g.10gb,nvidia.com/mig-3g.40gb.product=NVIDIA-A100-SXM4-80GB-MIG-3g.40gb'
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: models
    uid: 7232f5ca-7a56-4c65-a8db-02dac6ad68cb
    controller: true
spec:
  hard:
    requests.example.com/card: '2'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
status:
  hard:
    requests.example.com/card: '2'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
  used:
    requests.example.com/card: '0'
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-models.model.h100
  namespace: stored-models
  uid: f69009ca-9a38-44d9-8598-f3eb387d3a22
  resourceVersion: '399'
  creationTimestamp: '2027-01-02T15:06:28Z'
  labels:
    gpuquota.dev/model: h100
    gpuquota.dev/policy: models
  annotations:
    gpuquota.dev/budgets: 'compute 7 7 requests.example.com/card=7,requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3

      memory 4 4 requests.example.com/card=4,requests.nvidia.com/gpu=4,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=1,requests.nvidia.com/mig-3g.40gb=2'
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*(_.+)?|nvidia\.com/[1-5][0-9a-fA-F]{3}|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/(gpu|[cdqst]px_nps[0-9])|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi|volcano\.sh/gpu-number|volcano\.sh/vgpu-number|aliyun\.com/gpu-mem|volcano\.sh/gpu-memory|(?i:.+/(.*[-_.])?([ah][18]00([0-9]{2}g)?|g?[bh][1-3]00|[pv]100|a[2-6][05]00|l40|a10g|mi[1-4][0-9][05]|mi308|[1-5]0[6-9]0[-_]?ti|[gr]tx[-_]?(pro|a)?[-_]?[0-9]{4}|tesla|titan[-_]?(rtx|v|x)|geforce|quadro|radeon)[a-z]{0,4}([-_.].*)?)|(?i:(nvidia\.com/(.*[-_.])?|.+/((nvidia|v?gpu)[-_.])*)([lpt]4|t4g|a1[06]|a[34]0|[al]2|[hl]20|[mp]40|m60|k80|gb10|mi[56]0)([-_.]([0-9]|gpu|mig|pcie|shared).*)?))$
    gpuquota.dev/ignores: (?i)/(1ac2|1af1|22a3)$|kubernetes[.]io/|(^|[-.])(nics?|rdma|roce|ib|hca|usb)([-.].*)?/|/(nics?|rdma|roce|ib|hca|usb)([-_.]|$)|/(mi?|([^m]|m[^i]|mi[^g]|mig[^-]).*)?(nvswitch|audio|[-_.](nics?|rdma|roce|ib|hca|usb)([-_.]|$)|[0-9][a-z]?[-_.](mem|memory|cores?)([-_.]percent(age)?)?$)
    gpuquota.dev/other-models: a100
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: models
    uid: 7232f5ca-7a56-4c65-a8db-02dac6ad68cb
    controller: true
spec:
  hard:
    requests.example.com/card: '1'
    requests.nvidia.com/gpu: '1'
    requests.nvidia.com/mig-1g.10gb: '4'
    requests.nvidia.com/mig-2g.20gb: '3'
    requests.nvidia.com/mig-3g.40gb: '2'
  scopeSelector:
    matchExpressions:
    - scopeName: PriorityClass
      operator: In
      values:
      - gpuquota.h100
status:
  hard:
    requests.example.com/card: '1'
    requests.nvidia.com/gpu: '1'
    requests.nvidia.com/mig-1g.10gb: '4'
    requests.nvidia.com/mig-2g.20gb: '3'
    requests.nvidia.com/mig-3g.40gb: '2'
  used:
    requests.example.com/card: '0'
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-team
  namespace: stored-prod
  uid: 5a2b934f-909b-444a-b8c8-204315a537b0
  resourceVersion: '494'
  creationTimestamp: '2027-01-02T15:06:28Z'
  labels:
    gpuquota.dev/policy: team
  annotations:
    gpuquota.dev/budgets: 'compute 14 7 requests.example.com/card=7,requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3

      memory 16 8 requests.example.com/card=8,requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4'
    gpuquota.dev/free-classes: ''
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*(_.+)?|nvidia\.com/[1-5][0-9a-fA-F]{3}|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/(gpu|[cdqst]px_nps[0-9])|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi|volcano\.sh/gpu-number|volcano\.sh/vgpu-number|aliyun\.com/gpu-mem|volcano\.sh/gpu-memory|(?i:.+/(.*[-_.])?([ah][18]00([0-9]{2}g)?|g?[bh][1-3]00|[pv]100|a[2-6][05]00|l40|a10g|mi[1-4][0-9][05]|mi308|[1-5]0[6-9]0[-_]?ti|[gr]tx[-_]?(pro|a)?[-_]?[0-9]{4}|tesla|titan[-_]?(rtx|v|x)|geforce|quadro|radeon)[a-z]{0,4}([-_.].*)?)|(?i:(nvidia\.com/(.*[-_.])?|.+/((nvidia|v?gpu)[-_.])*)([lpt]4|t4g|a1[06]|a[34]0|[al]2|[hl]20|[mp]40|m60|k80|gb10|mi[56]0)([-_.]([0-9]|gpu|mig|pcie|shared).*)?))$
    gpuquota.dev/ignores: (?i)/(1ac2|1af1|22a3)$|kubernetes[.]io/|(^|[-.])(nics?|rdma|roce|ib|hca|usb)([-.].*)?/|/(nics?|rdma|roce|ib|hca|usb)([-_.]|$)|/(mi?|([^m]|m[^i]|mi[^g]|mig[^-]).*)?(nvswitch|audio|[-_.](nics?|rdma|roce|ib|hca|usb)([-_.]|$)|[0-9][a-z]?[-_.](mem|memory|cores?)([-_.]percent(age)?)?$)
    gpuquota.dev/team: 4 4 spent
    gpuquota.dev/term: 1 vm_04a691d0
    status.gpuquota.dev/rest-of-team: 2 0 0
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: team
    uid: bc39b084-7e1d-445c-a859-d41a90047e67
    controller: true
spec:
  hard:
    requests.example.com/card: '4'
    requests.nvidia.com/gpu: '4'
    requests.nvidia.com/mig-1g.10gb: '28'
    requests.nvidia.com/mig-2g.20gb: '14'
    requests.nvidia.com/mig-3g.40gb: '8'
status:
  hard:
    requests.example.com/card: '2'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
  used:
    requests.example.com/card: '0'
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-strict
  namespace: stored-strict
  uid: a51c5456-ec6f-4e8a-bad2-3b16fc61cefd
  resourceVersion: '375'
  creationTimestamp: '2027-01-02T15:06:28Z'
  labels:
    gpuquota.dev/policy: strict
  annotations:
    gpuquota.dev/budgets: 'compute 14 7 requests.example.com/card=7,requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3

      memory 16 8 requests.example.com/card=8,requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4'
    gpuquota.dev/free-classes: ''
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*(_.+)?|nvidia\.com/[1-5][0-9a-fA-F]{3}|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/(gpu|[cdqst]px_nps[0-9])|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi|volcano\.sh/gpu-number|volcano\.sh/vgpu-number|aliyun\.com/gpu-mem|volcano\.sh/gpu-memory|(?i:.+/(.*[-_.])?([ah][18]00([0-9]{2}g)?|g?[bh][1-3]00|[pv]100|a[2-6][05]00|l40|a10g|mi[1-4][0-9][05]|mi308|[1-5]0[6-9]0[-_]?ti|[gr]tx[-_]?(pro|a)?[-_]?[0-9]{4}|tesla|titan[-_]?(rtx|v|x)|geforce|quadro|radeon)[a-z]{0,4}([-_.].*)?)|(?i:(nvidia\.com/(.*[-_.])?|.+/((nvidia|v?gpu)[-_.])*)([lpt]4|t4g|a1[06]|a[34]0|[al]2|[hl]20|[mp]40|m60|k80|gb10|mi[56]0)([-_.]([0-9]|gpu|mig|pcie|shared).*)?))$
    gpuquota.dev/ignores: (?i)/(1ac2|1af1|22a3)$|kubernetes[.]io/|(^|[-.])(nics?|rdma|roce|ib|hca|usb)([-.].*)?/|/(nics?|rdma|roce|ib|hca|usb)([-_.]|$)|/(mi?|([^m]|m[^i]|mi[^g]|mig[^-]).*)?(nvswitch|audio|[-_.](nics?|rdma|roce|ib|hca|usb)([-_.]|$)|[0-9][a-z]?[-_.](mem|memory|cores?)([-_.]percent(age)?)?$)
    gpuquota.dev/strict: 'true'
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: strict
    uid: 1717164c-68ea-43ce-baf4-387a81afb6be
    controller: true
spec:
  hard:
    requests.example.com/card: '2'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
status:
  hard:
    requests.example.com/card: '2'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
  used:
    requests.example.com/card: '0'
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-trial
  namespace: stored-trial
  uid: 09f3e99a-e9a9-4d68-9313-abce125a832c
  resourceVersion: '426'
  creationTimestamp: '2027-01-02T15:06:28Z'
  labels:
    gpuquota.dev/enforcement: Warn
    gpuquota.dev/policy: trial
  annotations:
    gpuquota.dev/warn.budgets: 'compute 14 7 requests.example.com/card=7,requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3

      memory 16 8 requests.example.com/card=8,requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4'
    gpuquota.dev/warn.free-classes: ''
    gpuquota.dev/warn.governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*(_.+)?|nvidia\.com/[1-5][0-9a-fA-F]{3}|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/(gpu|[cdqst]px_nps[0-9])|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi|volcano\.sh/gpu-number|volcano\.sh/vgpu-number|aliyun\.com/gpu-mem|volcano\.sh/gpu-memory|(?i:.+/(.*[-_.])?([ah][18]00([0-9]{2}g)?|g?[bh][1-3]00|[pv]100|a[2-6][05]00|l40|a10g|mi[1-4][0-9][05]|mi308|[1-5]0[6-9]0[-_]?ti|[gr]tx[-_]?(pro|a)?[-_]?[0-9]{4}|tesla|titan[-_]?(rtx|v|x)|geforce|quadro|radeon)[a-z]{0,4}([-_.].*)?)|(?i:(nvidia\.com/(.*[-_.])?|.+/((nvidia|v?gpu)[-_.])*)([lpt]4|t4g|a1[06]|a[34]0|[al]2|[hl]20|[mp]40|m60|k80|gb10|mi[56]0)([-_.]([0-9]|gpu|mig|pcie|shared).*)?))$
    gpuquota.dev/warn.hard: requests.example.com/card=2,requests.nvidia.com/gpu=2,requests.nvidia.com/mig-1g.10gb=14,requests.nvidia.com/mig-2g.20gb=7,requests.nvidia.com/mig-3g.40gb=4
    gpuquota.dev/warn.ignores: (?i)/(1ac2|1af1|22a3)$|kubernetes[.]io/|(^|[-.])(nics?|rdma|roce|ib|hca|usb)([-.].*)?/|/(nics?|rdma|roce|ib|hca|usb)([-_.]|$)|/(mi?|([^m]|m[^i]|mi[^g]|mig[^-]).*)?(nvswitch|audio|[-_.](nics?|rdma|roce|ib|hca|usb)([-_.]|$)|[0-9][a-z]?[-_.](mem|memory|cores?)([-_.]percent(age)?)?$)
    status.gpuquota.dev/trial: '{"since":"2027-01-02T15:06:28Z","observedAt":"2027-01-02T15:06:28Z","peak":"0","smallestBudget":"0","secondsOver":0,"over":false}'
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: trial
    uid: 3a69310d-6ba7-42d7-843d-69e1b179d3a5
    controller: true
spec:
  hard:
    requests.example.com/card: 1G
    requests.nvidia.com/gpu: 1G
    requests.nvidia.com/mig-1g.10gb: 1G
    requests.nvidia.com/mig-2g.20gb: 1G
    requests.nvidia.com/mig-3g.40gb: 1G
status:
  hard:
    requests.example.com/card: 1G
    requests.nvidia.com/gpu: 1G
    requests.nvidia.com/mig-1g.10gb: 1G
    requests.nvidia.com/mig-2g.20gb: 1G
    requests.nvidia.com/mig-3g.40gb: 1G
  used:
    requests.example.com/card: '0'
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuquota-covered
  namespace: stored-models
  uid: f7da6b9b-4d29-4163-bc72-6e0cec98189d
  resourceVersion: '407'
  creationTimestamp: '2027-01-02T15:06:28Z'
  ownerReferences:
  - apiVersion: v1
    kind: ResourceQuota
    name: gpuquota-models
    uid: 544c0337-a9ee-43e9-b47e-235c9e4eb273
  - apiVersion: v1
    kind: ResourceQuota
    name: gpuquota-models.model.h100
    uid: f69009ca-9a38-44d9-8598-f3eb387d3a22
subjects:
- kind: ServiceAccount
  name: gpuquota.h100
  namespace: gpuquota-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuquota-covered
