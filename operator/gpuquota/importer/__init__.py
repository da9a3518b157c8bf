"""Pure: existing quotas in, policies out."""
