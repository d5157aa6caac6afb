"""Keeping the router and the agent running, for a gateway, an endpoint and a client alike."""
