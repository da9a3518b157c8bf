"""Which MIG layout would serve the pods that wait. Only `search` needs the solver."""
