"""A site's policy and credentials, as enclaves/wire/policy.hh and channel.hh lay them out."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure
from enclavegw.site import stages
from enclavegw.site.endpoints import ACTIONS
from enclavegw.site.identities import Identity
from enclavegw.site.model import Credentials, Site, Tunnel
from enclavegw.site.proposals import Proposals
from enclavegw.site.values import Subnet
from enclavegw.tenant.configuration import encode_deadlines
from enclavegw.tenant.manifest import new_version, sign_manifest
from enclavegw.tenant.measurement import MOST_MEASUREMENTS
from enclavegw.tenant.publishing import Draft, Named, measurements_of, program_measurements
from enclavegw.tenant.record import address, counted, integer, listed, optional
from enclavegw.tenant.rule_set import Rules, derive

MOST_BYTES = (32 << 20) - 1024  # with room for the certificate
MOST_RULE_BYTES = 48 << 20  # of all its functions, which one request to a port must hold
NO_LIMIT = 2**64 - 1
REKEY_MARGIN = 2**30  # bytes: a second's traffic at 10 Gbit/s, for the rekey to finish in
DER = serialization.Encoding.DER


@dataclass(frozen=True)
class Policy:
    gateway: str
    version: int
    seal: bool
    measurements: bytes
    signed_manifest: bytes
    provisions: bytes = field(repr=False)  # secret
    rule_sets: dict[str, bytes] = field(repr=False, compare=False)  # by function; the provisions have their digests
    unpublished: tuple[str, ...] = field(default=(), compare=False)  # applications with changes

    def same_as(self, other: "Policy") -> bool:
        """But for its version."""
        return replace(self, version=other.version, signed_manifest=other.signed_manifest) == other


def _selector(one: Subnet) -> bytes:
    numbers = (one.network.prefixlen, one.protocol, one.first_port, one.last_port)
    return address(one.network.network_address) + b"".join(integer(number, 2) for number in numbers)


def _selectors(subnets: Sequence[Subnet]) -> bytes:
    return listed(list(map(_selector, subnets)))


@cache
def _proposals(proposals: Proposals) -> bytes:
    return listed(
        [
            listed([integer(kind, 1) + integer(number, 2) + integer(bits, 2) for kind, number, bits in offer])
            for offer in proposals.offers
        ]
    )


def _identity(identity: Identity) -> bytes:
    return integer(identity.kind, 1) + counted(identity.data)


def _certificates(certificates: Sequence[x509.Certificate]) -> bytes:
    return listed([counted(one.public_bytes(DER)) for one in certificates])


def _credential(own: Credentials) -> bytes:
    key = own.private_key and own.private_key.private_bytes(
        DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return counted(own.shared_key) + counted(key or b"") + _certificates(own.chain)


class _Table(dict[bytes, int]):
    """What several tunnels share is sent once."""

    def index(self, entry: bytes) -> bytes:
        return integer(self.setdefault(entry, len(self)), 4)

    def encode(self) -> bytes:
        return listed(list(self))


def _tunnel(tunnel: Tunnel, proposals: _Table, credentials: _Table, authorities: _Table) -> bytes:
    trusted = tunnel.credentials.authorities
    soft = tunnel.esp_bytes
    return b"".join(
        [
            counted(tunnel.name.encode()),
            address(tunnel.peer),
            _identity(tunnel.local_id),
            _identity(tunnel.remote_id),
            proposals.index(_proposals(tunnel.ike)),
            proposals.index(_proposals(tunnel.esp)),
            _selectors(tunnel.local_subnets),
            _selectors(tunnel.remote_subnets),
            credentials.index(_credential(tunnel.credentials)),
            optional(authorities.index(_certificates(trusted)) if trusted else None),
            integer(soft or NO_LIMIT, 8),
            integer(tunnel.esp_packets or NO_LIMIT, 8),
            integer(soft + max(soft // 10, REKEY_MARGIN) if soft else NO_LIMIT, 8),
        ]
    )


def _paths(site: Site) -> bytes:
    index = {endpoint.name: integer(number, 4) for number, endpoint in enumerate(site.endpoints)}
    paths = [
        integer(number, 4)
        + integer(ACTIONS.index(tunnel.action), 1)
        + listed([index[name] for name in tunnel.endpoints])
        + listed([address(one) for one in tunnel.peer_endpoints])
        for number, tunnel in enumerate(site.tunnels)
        if tunnel.endpoints or tunnel.peer_endpoints
    ]
    endpoints = [
        counted(one.name.encode()) + address(one.address) + counted(one.tag.encode()) for one in site.endpoints
    ]
    return listed(endpoints) + listed(paths)


def _chains(site: Site, key: Ed25519PrivateKey, rules: dict[str, Rules]) -> bytes:
    functions, index = [], {name: integer(number, 4) for number, name in enumerate(rules)}
    for stage in (function.stage for function in site.functions):
        its = rules[stage.name]
        split = address(stages.address(stage)) + integer(stage.instances, 4) + derive(key, "split", its.title)[:8]
        names = counted(stage.name.encode()) + counted(its.title.encode())
        functions.append(names + integer(stage.capacity, 4) + split + its.digest + counted(its.secret))
    chains = [
        integer(number, 4) + listed([index[name] for name in tunnel.chain])
        for number, tunnel in enumerate(site.tunnels)
        if tunnel.chain
    ]
    return listed(functions) + listed(chains)


def _admissions(site: Site, drafts: dict[str, Draft], named: Named) -> bytes:
    applications = []
    for one in site.clients.applications:
        published = drafts[one.name].published
        if one.chain and not published:
            raise Failure(f"application {one.name} has a chain, and no configuration yet; run `enclavegw publish`")
        members = [
            counted(one.tag(name).encode()) + counted(name.encode(errors="replace"))
            for name in ([""] if one.tokens is None else one.tokens)
        ]
        applications.append(
            counted(one.name.encode())
            + _selector(Subnet(one.subnet))
            + _selectors(one.reaches)
            + listed(measurements_of(one, named))
            + listed(members)
            + bytes([one.integrity_only])
            + integer(one.lease, 4)
            + encode_deadlines(published.deadlines if published else ())
        )
    return listed(applications) + listed(site.clients.revoked)


def _measurements(site: Site, named: Named) -> list[Sequence[bytes]]:
    """No more lists than it needs, since each later one takes a later format."""
    measurements = [named("ike"), named("esp"), named("function") if site.functions else []]
    if site.functions and not measurements[-1]:
        raise Failure("the measurements name no function's enclave; `enclavegw measure` writes them anew")
    programs = {
        measurement
        for one in site.endpoints
        if one.program
        for measurement in program_measurements(named, one.program, f"endpoint {one.name}")
    }
    if len(programs) > MOST_MEASUREMENTS:
        raise Failure(f"expected at most {MOST_MEASUREMENTS} measurements of all the endpoints' programs")
    if programs or site.clients.applications:
        return [*measurements, sorted(programs)]
    return measurements if site.functions else measurements[:2]


def sign_policy(site: Site, key: Ed25519PrivateKey, named: Named) -> Policy:
    """`named` gives an enclave's measurements. The gateway is named by its outside address. The version, which is
    by default the time, is its functions' rules' too."""
    gateway, version = str(site.outside.address.ip), site.policy_version or new_version()
    measurements = _measurements(site, named)
    drafts = {one.name: Draft(site, one, key, named) for one in site.clients.applications}
    functions = {
        one.stage.name: Rules.of(key, stages.title(one.stage, gateway), one.rules) for one in site.functions
    }
    rule_sets = {name: one.stored(key, version, measurements[2], encrypt=True) for name, one in functions.items()}
    if (size := sum(map(len, rule_sets.values()))) > MOST_RULE_BYTES:
        raise Failure(f"the functions' rules come to {size >> 20} MB once compiled; the most is 48")

    proposals, credentials, authorities = _Table(), _Table(), _Table()
    tunnels = listed([_tunnel(tunnel, proposals, credentials, authorities) for tunnel in site.tunnels])
    rules = proposals.encode() + authorities.encode() + tunnels + _paths(site)
    rules += _chains(site, key, functions) if len(measurements) > 2 else b""
    rules += _admissions(site, drafts, named) if len(measurements) > 3 else b""
    signed = sign_manifest(key, version, gateway, measurements, hashlib.sha256(rules).digest())
    provisions = counted(rules) + credentials.encode()
    if len(provisions) > MOST_BYTES:
        raise Failure(f"the policy and its credentials come to {len(provisions) >> 20} MB; the most is 32")
    unpublished = tuple(name for name, draft in drafts.items() if draft.changed)
    return Policy(
        gateway, version, site.seal, b"".join(map(listed, measurements)), signed, provisions, rule_sets, unpublished
    )
