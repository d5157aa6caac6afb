"""The host's side of provisioning: the port that tenants call, quotes, and sealed state."""
