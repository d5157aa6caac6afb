"""What the admission service and its clients agree on. docs/clients.md gives the protocol."""

import hmac

GREETING = {"protocol": "enclavegw admission", "version": "1"}
ADMIT_SECONDS, FETCH_SECONDS = 30.0, 120.0  # for a whole connection
MAX_MESSAGES = 16  # that the service has for an enclave, in one connection
MAX_LINE_BYTES = 2 << 20  # from a client: a quote, or a report


def token_proof(token: bytes, answer_digest: bytes) -> bytes:
    """Proves that the client has the token, for the one handshake answer that has this SHA-256."""
    return hmac.digest(token, b"enclavegw client token" + answer_digest, "sha256")
