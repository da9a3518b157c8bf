"""One GPU budget for a Kubernetes namespace or team, whatever the GPUs are called."""

from gpuquota import moved  # noqa: F401

__version__ = "0.1.0"
