"""Makes tunnels from other gateways' files. Each format is first translated to swanctl.conf's sections."""
