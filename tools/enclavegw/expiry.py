"""When a tunnel's certificates and CRLs end, and the warnings of that. Times are in seconds since 1970."""

import time
from collections.abc import Iterator, Mapping

WARNING_SECONDS = 30 * 86400
CERTIFICATES = {
    "certificate_expires": "our certificate",
    "ca_expires": "a certificate in ca_file",
    "peer_certificate_expires": "the peer's certificate",
}
KEYS = (*CERTIFICATES, "crl_expires")


def spell(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def warnings(times: Mapping[str, float | None]) -> Iterator[tuple[str, str]]:
    """Yields the key and the text of each warning. A CRL is often valid for less than a month."""
    now = time.time()
    for key, subject in CERTIFICATES.items():
        if (end := times.get(key)) is not None and end < now + WARNING_SECONDS:
            yield key, f"{subject} {'expired' if end < now else 'expires'} on {spell(end)}"
    if (end := times.get("crl_expires")) is not None and end < now:
        yield "crl_expires", f"a CRL has been out of date since {spell(end)}; it still revokes what it lists"
