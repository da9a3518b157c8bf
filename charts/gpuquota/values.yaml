image:
  # gpuquota is on no registry: build the Dockerfile, push the image, and name it here.
  repository: gpuquota
  # Default: the chart's appVersion.
  tag: ""
  # If set, it is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads, and the others stand by.
replicas: 2
# Further flags of `gpuquota operator`, such as --gpu-driver=gpu.example.org.
extraArgs: []
# As in a container.
env: []
volumeMounts: []
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    cpu: "1"
    memory: 512Mi

# As in a pod.
podAnnotations: {}
podLabels: {}
# No runAsUser: the image's user is 65532, and OpenShift assigns its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
volumes: []
# Default: the replicas prefer different nodes.
affinity: {}

# Further groups that may read the guards and the Lease, and so see whether budgets are enforced.
# Whoever has view, edit or admin in a namespace with a policy may do so already.
readerGroups: []

coverage:
  # Refuse GPU pods and claims in any namespace that has no managed quota in force.
  enabled: false
  exemptNamespaces: [kube-system, gpu-operator, nvidia-gpu-operator]
  # Device classes that are not GPUs, and so pass everywhere.
  freeClasses: [compute-domain-daemon.nvidia.com, compute-domain-default-channel.nvidia.com]

reclaim:
  # Give the operator the rights to stop workloads. It uses them only where a policy has spec.reclaim.
  enabled: false

mutation:
  # Choose a GPU model for pods under a policy with models. auto: wherever MutatingAdmissionPolicy is served.
  enabled: auto
  # v1 or v1beta1. Empty: the newest that the cluster serves.
  apiVersion: ""

crds:
  # Helm never deletes them, so policies outlast `helm uninstall`. The operator applies the ledger's itself.
  install: true
