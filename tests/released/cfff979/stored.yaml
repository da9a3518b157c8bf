# As the operator of this release left them. A node that offered mig-2g.20gb had been deleted.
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
    nvidia.com/mig-1g.10gb.count: '14'
    nvidia.com/mig-1g.10gb.product: NVIDIA-A100-SXM4-80GB-MIG-1g.10gb
    nvidia.com/mig-3g.40gb.count: '4'
    nvidia.com/mig-3g.40gb.product: NVIDIA-A100-SXM4-80GB-MIG-3g.40gb
status:
  capacity:
    cpu: '1000'
    memory: 4Ti
    pods: '1000'
    nvidia.com/mig-1g.10gb: '14'
    nvidia.com/mig-3g.40gb: '4'
  allocatable:
    cpu: '1000'
    memory: 4Ti
    pods: '1000'
    nvidia.com/mig-1g.10gb: '14'
    nvidia.com/mig-3g.40gb: '4'
  conditions:
  - type: Ready
    status: 'True'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUQuotaPolicy
metadata:
  creationTimestamp: '2026-12-26T05:14:23Z'
  generation: 1
  name: batch
  resourceVersion: '335'
  uid: 9438ea6b-f8e8-4758-ab0e-1b8b59c12924
spec:
  gpus: 15/7
  namespaces:
  - stored-batch
  resources:
  - name: example.com/accelerator
    weight: 1/2
  scopeSelector:
    matchExpressions:
    - operator: Exists
      scopeName: NotTerminating
status:
  budget: '2.14'
  conditions:
  - lastTransitionTime: '2026-12-26T05:14:24Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-26T05:14:24Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2026-12-26T05:14:24Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Enforced
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: >-
      No dead or stale GPU quota is in the policy's namespaces.
    observedGeneration: 1
    reason: Healthy
    status: 'True'
    type: QuotasHealthy
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: No namespace holds more than the budget.
    observedGeneration: 1
    reason: WithinBudget
    status: 'True'
    type: WithinBudget
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: Every namespace that the policy names exists.
    observedGeneration: 1
    reason: AllFound
    status: 'True'
    type: NamespacesFound
  namespaceCount: 1
  namespaces:
  - compute: '0'
    memory: '0'
    name: stored-batch
    state: Synced
    used: '0'
  notes:
  - >-
    Kubernetes never matches a ResourceClaim to a scoped quota, so this policy limits pods only.
  observedGeneration: 1
  totalUsed: '0'
  used: '0'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUQuotaPolicy
metadata:
  creationTimestamp: '2026-12-26T05:14:22Z'
  generation: 1
  name: capped
  resourceVersion: '331'
  uid: d99bd0cf-8fa5-4676-9923-25f4fdabd609
spec:
  namespaces:
  - stored-capped
  resources:
  - max: 2
    name: nvidia.com/gpu
status:
  conditions:
  - lastTransitionTime: '2026-12-26T05:14:24Z'
    message: The quotas are synced and the guards in place.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-26T05:14:24Z'
    message: The quotas are synced and the guards in place.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: The quotas are synced and the guards in place.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2026-12-26T05:14:24Z'
    message: The quotas are synced and the guards in place.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Enforced
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: >-
      No dead or stale GPU quota is in the policy's namespaces.
    observedGeneration: 1
    reason: Healthy
    status: 'True'
    type: QuotasHealthy
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: Every namespace that the policy names exists.
    observedGeneration: 1
    reason: AllFound
    status: 'True'
    type: NamespacesFound
  namespaceCount: 1
  namespaces:
  - compute: '0'
    memory: '0'
    name: stored-capped
    state: Synced
    used: '0'
  observedGeneration: 1
  totalUsed: '0'
  used: '0'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUQuotaPolicy
metadata:
  creationTimestamp: '2026-12-26T05:14:22Z'
  generation: 1
  name: research
  resourceVersion: '325'
  uid: d6f1475f-3b85-4d0e-9dfe-ba31e45b9f49
spec:
  gpus: 2
  namespaces:
  - stored-research
status:
  budget: '2'
  conditions:
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Enforced
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: >-
      No dead or stale GPU quota is in the policy's namespaces.
    observedGeneration: 1
    reason: Healthy
    status: 'True'
    type: QuotasHealthy
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: No namespace holds more than the budget.
    observedGeneration: 1
    reason: WithinBudget
    status: 'True'
    type: WithinBudget
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: Every namespace that the policy names exists.
    observedGeneration: 1
    reason: AllFound
    status: 'True'
    type: NamespacesFound
  namespaceCount: 1
  namespaces:
  - compute: '0'
    memory: '0'
    name: stored-research
    state: Synced
    used: '0'
  observedGeneration: 1
  totalUsed: '0'
  used: '0'
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUQuotaPolicy
metadata:
  creationTimestamp: '2026-12-26T05:14:22Z'
  generation: 1
  name: team
  resourceVersion: '341'
  uid: 137891a4-c2be-4301-8ca5-68610501e8d8
spec:
  guaranteedGPUs: 2
  namespaces:
  - stored-prod
  - stored-dev
  sharedGPUs: 4
status:
  budget: '4'
  conditions:
  - lastTransitionTime: '2026-12-26T05:14:24Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-26T05:14:24Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2026-12-26T05:14:24Z'
    message: >-
      The quotas are synced and the guards in place, and the budget guard refused a test charge.
    observedGeneration: 1
    reason: Enforced
    status: 'True'
    type: Enforced
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: >-
      No dead or stale GPU quota is in the policy's namespaces.
    observedGeneration: 1
    reason: Healthy
    status: 'True'
    type: QuotasHealthy
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: No namespace holds more than the budget.
    observedGeneration: 1
    reason: WithinBudget
    status: 'True'
    type: WithinBudget
  - lastTransitionTime: '2026-12-26T05:14:23Z'
    message: Every namespace that the policy names exists.
    observedGeneration: 1
    reason: AllFound
    status: 'True'
    type: NamespacesFound
  - lastTransitionTime: '2026-12-26T05:14:24Z'
    message: Every namespace has its guarantee.
    observedGeneration: 1
    reason: GuaranteesHeld
    status: 'True'
    type: Guaranteed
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
kind: GPUClusterReport
metadata:
  creationTimestamp: '2026-12-26T05:14:22Z'
  generation: 1
  name: cluster
  resourceVersion: '344'
  uid: 4ca0f315-938b-4672-b521-438108b309b4
status:
  dra:
    apiVersion: resource.k8s.io/v1
    drivers: []
    message: >-
      This cluster does not serve ResourcePoolStatusRequests, which need Kubernetes 1.36 and the DRAResourcePoolStatus
      gate. Figures are computed from slices and claims.
    poolCount: 0
    statusRequests: NotServed
  findings:
  - code: ScopeGap
    fix: >-
      # To limit the other pods too, add a GPUQuotaPolicy without a scopeSelector.
    message: >-
      Only scoped quotas limit example.com/accelerator, nvidia.com/gpu and 3 more, so a pod with activeDeadlineSeconds
      matches none and has no limit.
    namespace: stored-batch
    object: ResourceQuota/gpuquota-batch
    severity: info
    subject: example.com/accelerator
  resourceCount: 4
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
    offered: 14
    sources:
    - compute: 1/7
      known: true
      memory: 1/8
      nodes:
      - partitioned
      why: MIG 1g.10gb on A100 80GB
  - absentSince: '2026-12-26T05:14:25Z'
    compute: 2/7
    memory: 1/4
    name: nvidia.com/mig-2g.20gb
    offered: 0
    sources:
    - compute: 2/7
      known: true
      memory: 1/4
      nodes:
      - retired
      why: MIG 2g.20gb on A100 80GB
  - compute: 3/7
    memory: 1/2
    name: nvidia.com/mig-3g.40gb
    offered: 4
    sources:
    - compute: 3/7
      known: true
      memory: 1/2
      nodes:
      - partitioned
      why: MIG 3g.40gb on A100 80GB
  totals:
    byCode:
      ScopeGap: 1
    error: 0
    info: 1
    warning: 0
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-batch
  namespace: stored-batch
  uid: f74256cd-357e-4aa2-83a9-c7d0ff818773
  resourceVersion: '328'
  creationTimestamp: '2026-12-26T05:14:23Z'
  labels:
    gpuquota.dev/policy: batch
  annotations:
    gpuquota.dev/budgets: |-
      compute 30 14 requests.example.com/accelerator=7,requests.nvidia.com/gpu=14,requests.nvidia.com/mig-1g.10gb=2,requests.nvidia.com/mig-2g.20gb=4,requests.nvidia.com/mig-3g.40gb=6
      memory 17 8 requests.example.com/accelerator=4,requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4
    gpuquota.dev/free-classes: ''
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*_.+|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/gpu|amd\.com/spx_nps[0-9]|amd\.com/cpx_nps[0-9]|amd\.com/[dtq]px_nps[0-9]|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi)$
    gpuquota.dev/ignores: NVSWITCH|NVSwitch|AUDIO|Audio
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: batch
    uid: 9438ea6b-f8e8-4758-ab0e-1b8b59c12924
    controller: true
spec:
  hard:
    requests.example.com/accelerator: '4'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '15'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
  scopeSelector:
    matchExpressions:
    - scopeName: NotTerminating
      operator: Exists
status:
  hard:
    requests.example.com/accelerator: '4'
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '15'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
  used:
    requests.example.com/accelerator: '0'
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-capped
  namespace: stored-capped
  uid: 7ad05689-b09b-432e-9b4e-f704f0972dc5
  resourceVersion: '326'
  creationTimestamp: '2026-12-26T05:14:23Z'
  labels:
    gpuquota.dev/policy: capped
  annotations:
    gpuquota.dev/free-classes: ''
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*_.+|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/gpu|amd\.com/spx_nps[0-9]|amd\.com/cpx_nps[0-9]|amd\.com/[dtq]px_nps[0-9]|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi)$
    gpuquota.dev/ignores: NVSWITCH|NVSwitch|AUDIO|Audio
    gpuquota.dev/weights: |-
      compute - 7 requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3
      memory - 8 requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: capped
    uid: d99bd0cf-8fa5-4676-9923-25f4fdabd609
    controller: true
spec:
  hard:
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
status:
  hard:
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
  used:
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-team
  namespace: stored-dev
  uid: c4b076c6-074f-4e17-b9df-7ebe7b677aae
  resourceVersion: '338'
  creationTimestamp: '2026-12-26T05:14:23Z'
  labels:
    gpuquota.dev/policy: team
  annotations:
    gpuquota.dev/budgets: |-
      compute 14 7 requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3
      memory 16 8 requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4
    gpuquota.dev/free-classes: ''
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*_.+|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/gpu|amd\.com/spx_nps[0-9]|amd\.com/cpx_nps[0-9]|amd\.com/[dtq]px_nps[0-9]|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi)$
    gpuquota.dev/ignores: NVSWITCH|NVSwitch|AUDIO|Audio
    gpuquota.dev/team: 4 4 spent
    gpuquota.dev/term: 1 vm_bf7048ea
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: team
    uid: 137891a4-c2be-4301-8ca5-68610501e8d8
    controller: true
spec:
  hard:
    requests.nvidia.com/gpu: '4'
    requests.nvidia.com/mig-1g.10gb: '28'
    requests.nvidia.com/mig-2g.20gb: '14'
    requests.nvidia.com/mig-3g.40gb: '8'
status:
  hard:
    requests.nvidia.com/gpu: '4'
    requests.nvidia.com/mig-1g.10gb: '28'
    requests.nvidia.com/mig-2g.20gb: '14'
    requests.nvidia.com/mig-3g.40gb: '8'
  used:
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
  uid: 918c7fe7-7aaa-4d8d-8b8e-1138d9949a34
  resourceVersion: '337'
  creationTimestamp: '2026-12-26T05:14:23Z'
  labels:
    gpuquota.dev/policy: team
  annotations:
    gpuquota.dev/budgets: |-
      compute 14 7 requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3
      memory 16 8 requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4
    gpuquota.dev/free-classes: ''
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*_.+|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/gpu|amd\.com/spx_nps[0-9]|amd\.com/cpx_nps[0-9]|amd\.com/[dtq]px_nps[0-9]|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi)$
    gpuquota.dev/ignores: NVSWITCH|NVSwitch|AUDIO|Audio
    gpuquota.dev/team: 4 4 spent
    gpuquota.dev/term: 1 vm_bf7048ea
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: team
    uid: 137891a4-c2be-4301-8ca5-68610501e8d8
    controller: true
spec:
  hard:
    requests.nvidia.com/gpu: '4'
    requests.nvidia.com/mig-1g.10gb: '28'
    requests.nvidia.com/mig-2g.20gb: '14'
    requests.nvidia.com/mig-3g.40gb: '8'
status:
  hard:
    requests.nvidia.com/gpu: '4'
    requests.nvidia.com/mig-1g.10gb: '28'
    requests.nvidia.com/mig-2g.20gb: '14'
    requests.nvidia.com/mig-3g.40gb: '8'
  used:
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuquota-research
  namespace: stored-research
  uid: 4d0cef86-a5f8-486a-885b-4c11c5e062b2
  resourceVersion: '310'
  creationTimestamp: '2026-12-26T05:14:23Z'
  labels:
    gpuquota.dev/policy: research
  annotations:
    gpuquota.dev/budgets: |-
      compute 14 7 requests.nvidia.com/gpu=7,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=3
      memory 16 8 requests.nvidia.com/gpu=8,requests.nvidia.com/mig-1g.10gb=1,requests.nvidia.com/mig-2g.20gb=2,requests.nvidia.com/mig-3g.40gb=4
    gpuquota.dev/free-classes: ''
    gpuquota.dev/governs: ^(nvidia\.com/gpu(\.shared)?|nvidia\.com/mig-.+|nvidia\.com/pgpu|nvidia\.com/(G[ABHKMPV]|TU|AD)[0-9]{3}[A-Z]*_.+|nvidia\.com/(NVIDIA|GRID)_.+|amd\.com/gpu|amd\.com/spx_nps[0-9]|amd\.com/cpx_nps[0-9]|amd\.com/[dtq]px_nps[0-9]|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi)$
    gpuquota.dev/ignores: NVSWITCH|NVSwitch|AUDIO|Audio
  ownerReferences:
  - apiVersion: gpuquota.dev/v1alpha1
    kind: GPUQuotaPolicy
    name: research
    uid: d6f1475f-3b85-4d0e-9dfe-ba31e45b9f49
    controller: true
spec:
  hard:
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
status:
  hard:
    requests.nvidia.com/gpu: '2'
    requests.nvidia.com/mig-1g.10gb: '14'
    requests.nvidia.com/mig-2g.20gb: '7'
    requests.nvidia.com/mig-3g.40gb: '4'
  used:
    requests.nvidia.com/gpu: '0'
    requests.nvidia.com/mig-1g.10gb: '0'
    requests.nvidia.com/mig-2g.20gb: '0'
    requests.nvidia.com/mig-3g.40gb: '0'
