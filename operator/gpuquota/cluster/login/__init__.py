"""Finding a cluster and its credentials, as kubectl does."""
