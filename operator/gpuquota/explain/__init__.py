"""Pure: why a pod, workload or claim is refused or pending."""
