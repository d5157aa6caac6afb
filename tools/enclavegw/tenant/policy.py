"""Builds and signs the policy for a site, with its credentials."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure
from enclavegw.devices import DEFAULT_MTU
from enclavegw.site import stages
from enclavegw.site.model import Credentials, Site, Tunnel, interface_id
from enclavegw.site.network import Kernel, Network
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.manifest import encode_measurements, new_version, sign_manifest
from enclavegw.tenant.measurement import MAX_MEASUREMENTS
from enclavegw.tenant.publishing import (
    AcceptedMeasurements,
    ConfigurationDraft,
    measurements_of,
    program_measurements,
)
from enclavegw.tenant.rule_set import Rules, derive
from enclavegw.values import Subnet
from enclavegw.wire import limits
from enclavegw.wire import policy as wire
from enclavegw.wire.address import Address, Selector
from enclavegw.wire.algorithms import Transform
from enclavegw.wire.channel import CertificateScope, Signed
from enclavegw.wire.codec import U32, encode

MAX_BYTES = limits.PROVISIONS_SIZE - 1024  # with room for the certificate
MAX_RULE_BYTES = 48 << 20  # of all its functions, which one request to a port must hold
NO_LIMIT = 2**64 - 1
REKEY_MARGIN = 2**30  # bytes: a second's traffic at 10 Gbit/s, for the rekey to finish in
MOST_ESP_OVERHEAD, HOP_OVERHEAD, AES_BLOCK = 104, 60, 16  # the first over IPv6, in UDP, with AES-CBC and SHA-512
DER = serialization.Encoding.DER

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Policy:
    gateway: str
    version: int
    seal: bool
    scope: CertificateScope
    measurements: bytes
    signed_manifest: Signed
    provisions: bytes = field(repr=False)  # secret
    rule_sets: dict[str, bytes] = field(repr=False, compare=False)  # by function; the provisions have their digests
    unpublished: tuple[str, ...] = field(default=(), compare=False)  # applications with changes

    def same_as(self, other: "Policy") -> bool:
        """Says whether the two are equal apart from their versions."""
        return replace(self, version=other.version, signed_manifest=other.signed_manifest) == other


def _selector(one: Subnet) -> Selector:
    prefix = Address.of(one.network.network_address)
    return Selector(prefix, one.network.prefixlen, one.protocol, one.first_port, one.last_port)


def _certificates(certificates: Sequence[x509.Certificate]) -> tuple[bytes, ...]:
    return tuple(one.public_bytes(DER) for one in certificates)


def _credential(own: Credentials) -> wire.CredentialBytes:
    key = own.private_key and own.private_key.private_bytes(
        DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return wire.CredentialBytes(own.shared_key, key or b"", _certificates(own.chain))


class _Shared(dict[Entry, int]):
    """Numbers entries in the order of their first use, so that one which several tunnels share is sent once."""

    def index(self, entry: Entry) -> int:
        return self.setdefault(entry, len(self))


def _tunnels(site: Site) -> tuple[bytes, list[wire.CredentialBytes]]:
    """Returns the encoded section with the lists that follow it, and the credentials."""
    proposals = _Shared[Sequence[Sequence[Transform]]]()
    credentials, authorities = _Shared[wire.CredentialBytes](), _Shared[tuple[Sequence[bytes], Sequence[bytes]]]()

    def rules(tunnel: Tunnel) -> wire.TunnelRules:
        trusted, soft_limit = tunnel.credentials.authorities, tunnel.esp_bytes
        lists = tuple(one.der for one in tunnel.credentials.revocation_lists)
        return wire.TunnelRules(
            name=tunnel.name,
            peer=Address.of(tunnel.peer),
            local_id=wire.Identity(tunnel.local_id.kind, tunnel.local_id.data),
            remote_id=wire.Identity(tunnel.remote_id.kind, tunnel.remote_id.data),
            ike=proposals.index(tunnel.ike.offers),
            esp=proposals.index(tunnel.esp.offers),
            local=list(map(_selector, tunnel.local_subnets)),
            remote=list(map(_selector, tunnel.remote_subnets)),
            credential=credentials.index(_credential(tunnel.credentials)),
            authorities=authorities.index((_certificates(trusted), lists)) if trusted else None,
            rekey_bytes=soft_limit or NO_LIMIT,
            rekey_packets=tunnel.esp_packets or NO_LIMIT,
            byte_limit=soft_limit + max(soft_limit // 10, REKEY_MARGIN) if soft_limit else NO_LIMIT,
        )

    tunnels = list(map(rules, site.tunnels))
    section = wire.TunnelSection(list(proposals), [certificates for certificates, _ in authorities], tunnels)
    revocation_lists = encode([lists for _, lists in authorities], Sequence[Sequence[bytes]])
    authentication = [
        wire.AuthenticationRules(
            number,
            one.sha1_signatures,
            credentials.index(wire.CredentialBytes(one.credentials.ppk, b"", ())) if one.ppk_id else None,
            one.ppk_id.data if one.ppk_id else b"",
        )
        for number, one in enumerate(site.tunnels)
        if one.sha1_signatures or one.ppk_id
    ]
    route_based = encode(_route_based(site), Sequence[wire.RouteBasedRules])
    following = revocation_lists + route_based + encode(authentication, Sequence[wire.AuthenticationRules])
    return encode(section) + following, list(credentials)


def _route_based(site: Site) -> list[wire.RouteBasedRules]:
    return [
        wire.RouteBasedRules(number, interface_id(one.device))
        for number, one in enumerate(site.tunnels)
        if one.device
    ]


def _endpoints(site: Site) -> wire.EndpointSection:
    index = {endpoint.name: number for number, endpoint in enumerate(site.endpoints)}
    endpoints = [wire.EndpointRules(one.name, Address.ipv4(one.address), one.tag) for one in site.endpoints]
    tunnels = [
        wire.TunnelEndpointRules(
            tunnel=number,
            action=wire.Action[tunnel.action.upper()],
            endpoints=[index[name] for name in tunnel.endpoints],
            peer_endpoints=list(map(Address.ipv4, tunnel.peer_endpoints)),
        )
        for number, tunnel in enumerate(site.tunnels)
        if tunnel.endpoints or tunnel.peer_endpoints
    ]
    return wire.EndpointSection(endpoints, tunnels)


def _endpoint_mtu(network: Network) -> int:
    """The size of an endpoint's largest packet, whose content then fits both links under any suite."""
    mtu = (
        network.mtu
        if isinstance(network, Kernel)
        else min(one.mtu or DEFAULT_MTU for one in (network.outside, network.inside))
    )
    return (mtu - MOST_ESP_OVERHEAD) // AES_BLOCK * AES_BLOCK + HOP_OVERHEAD


def _chains(
    site: Site, key: Ed25519PrivateKey, rules: dict[str, Rules], scope: CertificateScope
) -> wire.ChainSection:
    functions, index = [], {name: number for number, name in enumerate(rules)}
    for stage in (function.stage for function in site.functions):
        its = rules[stage.name]
        seed = int.from_bytes(derive(key, "split", its.title, scope)[:8])
        split = wire.FlowSplit(Address.ipv4(stages.address(stage)), stage.instances, seed)
        functions.append(wire.FunctionRules(stage.name, its.title, stage.capacity, split, its.digest, its.secret))
    chains = [
        wire.ChainRules(number, [index[name] for name in tunnel.chain])
        for number, tunnel in enumerate(site.tunnels)
        if tunnel.chain
    ]
    return wire.ChainSection(functions, chains)


def _clients(
    site: Site, drafts: dict[str, ConfigurationDraft], accepted: AcceptedMeasurements
) -> wire.ClientSection:
    applications = []
    for one in site.clients.applications:
        published = drafts[one.name].published
        if one.chain and not published:
            raise Failure(f"application {one.name} has a chain, and no configuration yet; run `enclavegw publish`")
        holders = [""] if one.tokens is None else one.tokens
        applications.append(
            wire.ApplicationRules(
                name=one.name,
                subnet=_selector(Subnet(one.subnet)),
                reaches=list(map(_selector, one.reaches)),
                measurements=measurements_of(one, accepted),
                members=[wire.TokenHolder(one.tag(name), name) for name in holders],
                integrity_only=one.integrity_only,
                lease=one.lease,
                deadlines=published.deadlines if published else (),
            )
        )
    return wire.ClientSection(applications, list(map(int.from_bytes, site.clients.revoked)))


def _measurements(site: Site, accepted: AcceptedMeasurements) -> list[Sequence[bytes]]:
    measurements = [accepted("ike"), accepted("esp"), accepted("function") if site.functions else []]
    if site.functions and not measurements[-1]:
        raise Failure("the measurements name no function's enclave; `enclavegw measure` writes them anew")
    programs = {
        measurement
        for one in site.endpoints
        if one.program
        for measurement in program_measurements(accepted, one.program, f"endpoint {one.name}")
    }
    if len(programs) > MAX_MEASUREMENTS:
        raise Failure(f"expected at most {MAX_MEASUREMENTS} measurements of all the endpoints' programs")
    return [*measurements, sorted(programs)]


def sign_policy(site: Site, key: Ed25519PrivateKey, trust: Trust) -> Policy:
    """The version is the time by default, and the functions' rule sets get the same version."""
    gateway, version = site.gateway_name, site.policy_version or new_version()
    measurements, scope = _measurements(site, trust.accepted), trust.scope(site.epoch)
    drafts = {one.name: ConfigurationDraft(site, one, key, trust) for one in site.clients.applications}
    functions = {
        one.stage.name: Rules.of(key, stages.title(one.stage, gateway), one.rules, scope) for one in site.functions
    }
    rule_sets = {name: one.stored(key, version, measurements[2], encrypt=True) for name, one in functions.items()}
    if (size := sum(map(len, rule_sets.values()))) > MAX_RULE_BYTES:
        raise Failure(f"the functions' rules come to {size >> 20} MB once compiled; the most is 48")

    tunnels, credentials = _tunnels(site)
    rules = tunnels + encode(_endpoints(site)) + encode(_endpoint_mtu(site.network), U32)
    rules += encode(_chains(site, key, functions, scope)) + encode(_clients(site, drafts, trust.accepted))
    signed = sign_manifest(key, version, gateway, measurements, hashlib.sha256(rules).digest(), scope)
    provisions = encode(wire.Provisions(rules, credentials))
    if len(provisions) > MAX_BYTES:
        raise Failure(f"the policy and its credentials come to {len(provisions) >> 20} MB; the most is 32")
    unpublished = tuple(name for name, draft in drafts.items() if draft.changed)
    return Policy(
        gateway,
        version,
        site.seal,
        scope,
        encode_measurements(measurements),
        signed,
        provisions,
        rule_sets,
        unpublished,
    )
