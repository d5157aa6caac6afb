"""The swanctl.conf for the other end of a site's tunnels."""

import re
from collections.abc import Sequence
from contextlib import suppress

from enclavegw import Failure, own_addresses
from enclavegw.site import identities, proposals
from enclavegw.site.identities import Identity
from enclavegw.site.model import Site, Tunnel, interface_id
from enclavegw.site.network import called_address
from enclavegw.swanctl.syntax import quoted, to_text
from enclavegw.wire.algorithms import Transform
from enclavegw.wire.policy import IdentityType


def _identity(identity: Identity) -> str:
    """Spells an identity with its type, wherever strongSwan could guess another type."""
    if identity.kind in (IdentityType.IPV4_ADDRESS, IdentityType.IPV6_ADDRESS):
        return identity.canonical
    plain = re.fullmatch(r"[\w .@=-]+(, \w+=[\w .@-]+)*", identity.spelling, re.ASCII) is not None
    if identity.kind == IdentityType.DISTINGUISHED_NAME and plain:
        return quoted(identity.spelling)
    prefix = {
        IdentityType.FQDN: "fqdn",
        IdentityType.EMAIL: "email",
        IdentityType.DISTINGUISHED_NAME: "asn1dn",
        IdentityType.KEY_ID: "keyid",
    }[identity.kind]
    readable = identity.kind != IdentityType.DISTINGUISHED_NAME and re.fullmatch(rb"[\w.@-]+", identity.data)
    return quoted(f"{prefix}:{identity.data.decode() if readable else '#' + identity.data.hex()}")


def _esp_proposal(offer: tuple[Transform, ...]) -> str:
    """Leaves out ESN where it is optional, since strongSwan would choose it even if its ESP lacks it."""
    return proposals.spell(offer).replace("-esn-noesn", "").replace("-noesn-esn", "")


def _remote_addresses(site: Site, tunnel: Tunnel) -> str:
    """Unless the site file gives our address, DHCP or a NAT may change it, so the peer must take calls from any."""
    peer = None if tunnel.peer_error else tunnel.peer
    if given := called_address(site.network, peer.version if peer else None):
        return str(given)
    with suppress(ValueError):
        own = own_addresses.first_source(peer)
        if not (peer and own_addresses.is_private(own) and not own_addresses.is_private(peer)):
            return f"{own}, %any"
    return "%any"


def _peers_interface_id(tunnel: Tunnel) -> int | None:
    """Unless the peer is route-based too, it would send all of its traffic into such a tunnel."""
    takes_everything = any(one.network.prefixlen == 0 for one in tunnel.local_subnets)
    return interface_id(tunnel.device) if tunnel.device and takes_everything else None


def _connection(site: Site, tunnel: Tunnel, name: str) -> dict[str, object]:
    own = tunnel.credentials
    child = {
        "local_ts": ", ".join(map(str, tunnel.remote_subnets)),
        "remote_ts": ", ".join(map(str, tunnel.local_subnets)),
        "esp_proposals": ", ".join(map(_esp_proposal, tunnel.esp.offers)),
        "rekey_time": f"{tunnel.esp_lifetime:.0f}s",
        "start_action": "start" if tunnel.start == "respond" else "none",
        "close_action": "start" if tunnel.start == "respond" else "none",
        "dpd_action": "restart" if tunnel.start == "respond" else "clear",
        **dict.fromkeys(("if_id_in", "if_id_out"), _peers_interface_id(tunnel)),
        # Trust rule 8: the host sees the peer's outer headers too.
        **dict.fromkeys(("copy_df", "copy_ecn", "copy_dscp"), None if tunnel.action == "terminate" else "no"),
    }
    return {
        "version": 2,
        "remote_addrs": _remote_addresses(site, tunnel),
        "proposals": ", ".join(map(proposals.spell, tunnel.ike.offers)),
        "rekey_time": f"{tunnel.ike_lifetime:.0f}s",
        "dpd_delay": "30s",
        "keyingtries": 0,
        "mobike": "no",
        "local": {
            "auth": "pubkey" if own.authorities else "psk",
            "id": _identity(tunnel.remote_id),
            "certs": f"{name}.pem" if own.authorities else None,
        },
        "remote": {"auth": "pubkey" if own.chain else "psk", "id": _identity(tunnel.local_id)},
        "children": {name: child},
    }


def peer_config(site: Site, tunnels: Sequence[Tunnel], with_secrets: bool) -> tuple[str, list[str]]:
    """Returns the file's text, and a list of what else the peer needs."""
    connections: dict[str, object] = {}
    secrets: dict[str, object] = {}
    needs = []
    for tunnel in tunnels:
        if tunnel.peer_error and tunnel.id_follows_peer:
            raise Failure(
                f"tunnel {tunnel.name}: {tunnel.peer_error}, so its identity is unknown; give it a remote_id"
            )
        name, own = tunnel.name.replace(".", "_"), tunnel.credentials
        while name in connections:
            name += "_"
        connections[name] = _connection(site, tunnel, name)
        if own.shared_key:
            secrets[f"ike-{name}"] = {
                "id-local": _identity(tunnel.remote_id),
                "id-remote": _identity(tunnel.local_id),
                "secret": f"0x{own.shared_key.hex()}" if with_secrets else None,
            }
            needs += [] if with_secrets else [f"the pre-shared key, as `secret` in ike-{name}"]
        if number := _peers_interface_id(tunnel):
            link = f"ip link add {tunnel.device} type xfrm if_id {number}"
            needs.append(f"a device for this route-based tunnel, with its address and routes: {link}")
        if own.authorities:
            needs.append(
                f"its certificate for {tunnel.remote_id.spelling} as x509/{name}.pem, and its key in private/"
            )
        if own.chain:
            needs.append(
                f"the certificate of our CA, {identities.of_name(own.chain[-1].issuer).spelling}, in x509ca/"
            )
    header = "# For the peer of an enclavegw. Save it in /etc/swanctl/conf.d/, and run `swanctl --load-all`.\n"
    return header + to_text({"connections": connections, "secrets": secrets or None}), needs
