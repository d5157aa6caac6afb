"""The UDP ports of IKE, of ESP in UDP, and of the attested channel to an endpoint."""

IKE_PORT = 500
NAT_TRAVERSAL_PORT = 4500
ENDPOINT_PORT = 4510
