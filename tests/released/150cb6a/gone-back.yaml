# This version wrote the details and began the first page. It was killed, and the real operator of 150cb6a carried on
# for a day, over the end of a month, without the label fields in the policy. The pod of ada ran throughout.
apiVersion: gpuquota.dev/v1alpha1
kind: GPULedger
metadata:
  name: 20270131--080000-5a9d1f02-3-1
  labels:
    gpuquota.dev/page: details
  annotations:
    gpuquota.dev/details: '{"since":"2027-01-31T08:00:00Z","through":"2027-01-31T08:01:45Z","accounts":[{"namespace":"(fleet)","policy":"(none)","model":"NVIDIA-H100-PCIe","changes":"0:+8"},{"namespace":"dev","policy":"p","model":"NVIDIA-H100-PCIe","labels":{"project":"x"},"users":["ada;1;5:+1;"]},{"namespace":"dev","policy":"p","model":"NVIDIA-H100-PCIe","labels":{"project":""},"users":["bo;1;5:+1
      105:-1;"]}],"fleetGaps":[]}'
spec:
  format: 1
  began: '2027-01-31T08:00:00Z'
  since: '2027-01-31T08:00:00Z'
  through: '2027-01-31T08:01:45Z'
  writer: op-0/5a9d1f02
  sequence: 3
  continues: 20270131-080000/details
  continuedIn:
  - 20270131--080000-5a9d1f02-3-1
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPULedger
metadata:
  name: 20270131-080000
  labels:
    gpuquota.dev/page: sealed
spec:
  format: 1
  began: '2027-01-31T08:00:00Z'
  since: '2027-01-31T08:00:00Z'
  through: '2027-02-01T00:00:00Z'
  first: true
  sealed: true
  sequence: 8
  writer: op-0/98c74a99
  gaps:
  - since: '2027-01-31T09:02:54Z'
    until: '2027-01-31T09:03:25Z'
  limits:
  - policy: p/users
    since: '2027-01-31T08:00:02Z'
    limit: '99'
    period: Week
    timeZone: UTC
    shared: true
  - policy: p/users
    since: '2027-01-31T09:02:54Z'
  grants: []
  accounts:
  - namespace: dev
    policy: p
    model: NVIDIA-H100-PCIe
    changes: 5:+2 105:-1 3810:+1 3820:-1
  - namespace: prod
    policy: (none)
    model: NVIDIA-H100-PCIe
    changes: 105:+1 155:-1
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPULedger
metadata:
  name: 20270201-000000
  labels:
    gpuquota.dev/page: open
spec:
  format: 1
  began: '2027-01-31T08:00:00Z'
  since: '2027-02-01T00:00:00Z'
  through: '2027-02-01T09:03:40Z'
  sequence: 2
  writer: op-0/98c74a99
  gaps: []
  limits: []
  grants: []
  accounts:
  - namespace: dev
    policy: p
    model: NVIDIA-H100-PCIe
    changes: 0:+1
