"""Device classes and pools."""
