"""The namespace in which kubectl would look for an object."""

import os

from gpuquota.cluster.login.credentials import current_context, service_account_namespace


async def context_namespace(kubeconfig: str | None, context: str | None) -> str:
    chosen = current_context(kubeconfig, context)
    if chosen and chosen.context.namespace:
        return chosen.context.namespace
    if in_pod := service_account_namespace():
        return os.environ.get("POD_NAMESPACE") or in_pod
    return "default"
