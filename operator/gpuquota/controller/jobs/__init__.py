"""Work that runs beside the reconcilers, and never holds them up."""
