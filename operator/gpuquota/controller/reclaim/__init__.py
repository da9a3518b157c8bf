"""The operator's part of `spec.reclaim`. The decisions are in gpuquota/reclaim."""
