"""A tenant's site file with all that it names, and the risks in those that the options must accept."""

from collections.abc import Callable
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure, say, warn
from enclavegw.site import peer_names
from enclavegw.site.model import Site
from enclavegw.site.reader import read_sites
from enclavegw.tenant import exposure
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.keys import raw
from enclavegw.tenant.known_enclaves import KnownEnclaves

SEAL_WARNING = (
    "with seal = true, the host can restart an enclave from any state that it has kept, and so bring back an "
    "older policy and its credentials; to withdraw a credential, change it on the peer too"
)


class TenantFiles:
    def __init__(
        self, path: Path, key: Ed25519PrivateKey, read_trust: Callable[[], Trust], accept_weak_keys: bool
    ) -> None:
        self.path, self.key, self.read_trust = path, key, read_trust
        self.tenant, self._accept_weak_keys = raw(key.public_key()), accept_weak_keys
        self._said: set[str] = set()

    def read(self, lookup_timeout: float = peer_names.LONG_TIMEOUT) -> list[Site]:
        return read_sites(self.path, self.tenant, lookup_timeout)

    def accept(self, sites: list[Site]) -> list[Site]:
        """Raises Failure for a risk at any gateway that the options do not accept, and warns of the others."""
        trust = self.read_trust()
        for site, warnings in [(site, self._check(site, trust)) for site in sites]:
            self._say_once(warn, warnings)
            actions = {one.name: one.action for one in site.tunnels}
            self._say_once(say, exposure.describe(actions, site.endpoints, site.clients.applications))
        return sites

    def _say_once(self, report: Callable[[str], None], lines: list[str]) -> None:
        for line in lines:
            if line not in self._said:
                self._said.add(line)
                report(line)

    def _check(self, site: Site, trust: Trust) -> list[str]:
        """Returns the warnings."""
        if site.guessable_keys and not self._accept_weak_keys:
            raise Failure(
                f"{site.guessable_keys[0]}: the key could be guessed, and the host can try guesses offline; "
                "`enclavegw keygen --psk FILE` makes a good one, and --accept-weak-keys accepts this"
            )
        tokenless = [
            f"endpoint {one.name} has no token_file, so whoever answers at its address, the host too, could take "
            "its place and read its traffic; `enclavegw keygen --psk FILE` "
            "makes a token, for this machine and the VM"
            for one in site.endpoints
            if not one.token
        ][:1]
        if tokenless and not trust.accept_simulated:
            raise Failure(tokenless[0])
        known = KnownEnclaves(self.path, site.gateway_name)
        if not (trust.accept_simulated or self._accept_weak_keys) and (name := known.exposed_tunnel(site)):
            raise Failure(
                f"tunnel {name}: its key has been given to a simulated enclave, whose host could read it; "
                "make a new one, or give --accept-weak-keys"
            )
        return [*site.warnings, *tokenless, *([SEAL_WARNING] if site.seal else [])]
