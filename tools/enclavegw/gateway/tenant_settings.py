"""Parsing the settings that a tenant sends with its policy. They go into the graph, so all of them are checked."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from enclavegw import Failure, values
from enclavegw.gateway import stages
from enclavegw.graphs.gateway import GraphRequirements
from enclavegw.graphs.port_mode import plaintext_routes
from enclavegw.site.model import Stage, Tenant, TunnelSubnets
from enclavegw.site.network import Ports
from enclavegw.site.stages import address
from enclavegw.wire import limits

MAX_SUBNETS, MAX_ROUTES = 20_000, 1000


@dataclass(frozen=True)
class TenantSettings:
    entry: Tenant  # the operator's table, against which they were checked
    settings: str
    requirements: GraphRequirements
    pairs: frozenset[TunnelSubnets]
    rule_sets: dict[Stage, bytes]


def _read_applications(tenant: Tenant, settings: Any) -> set[TunnelSubnets]:
    """Returns, for each application, the subnets that its clients reach and the clients' own subnet."""
    try:
        pairs = {
            TunnelSubnets.of(values.ipv4_subnets(one["reaches"]), values.ipv4_subnets(one["subnet"]))
            for one in settings.get("applications", [])[: limits.APPLICATIONS]
        }
    except (ValueError, KeyError, TypeError):
        raise Failure("settings: expected applications, each with an IPv4 subnet and what it reaches") from None
    if pairs and not tenant.max_clients:
        raise Failure(f"the operator allows no clients; max_clients under [tenant.{tenant.name}] would")
    return pairs


def _read_tunnels(tunnels: Any, parse: Callable[[str], Sequence[values.Subnet]]) -> tuple[set[TunnelSubnets], bool]:
    """Returns each tunnel's subnets, and whether any traffic selector has ports."""
    selectors = [(tunnel["local_subnets"].split(), tunnel["remote_subnets"].split()) for tunnel in tunnels]
    words = [{word for sides in selectors for word in sides[side]} for side in (0, 1)]
    if sum(map(len, words)) > MAX_SUBNETS:
        raise Failure(f"settings: expected at most {MAX_SUBNETS} different subnets")
    subnets = {word: parse(word)[0] for word in words[0] | words[1]}
    network = {word: subnet.network for word, subnet in subnets.items()}.__getitem__
    pairs = {
        TunnelSubnets(frozenset(map(network, local)), frozenset(map(network, remote)))
        for local, remote in selectors
    }
    return pairs, any(subnet.has_ports for subnet in subnets.values())


def _with_routes(
    requirements: GraphRequirements, tenant: Tenant, tunnels: set[TunnelSubnets], applications: set[TunnelSubnets]
) -> GraphRequirements:
    remote = values.ipv4_networks(one for its in tunnels | applications for one in its.remote)
    reached = values.ipv4_networks(one for its in applications for one in its.local)
    local = values.ipv4_networks(one for its in tunnels for one in its.local)
    local = local.union(one for one in reached if not any(map(one.subnet_of, remote)))
    requirements = replace(requirements, local=local, remote=remote)
    if len(plaintext_routes(tenant.inside, requirements)) > MAX_ROUTES:
        raise Failure(f"settings: the subnets need over {MAX_ROUTES} routes on the inside; join some of them")
    return requirements


def read_settings(tenant: Tenant, settings: str) -> TenantSettings:
    """Raises Failure if the settings are malformed or exceed the tenant's quotas."""
    port_mode = isinstance(tenant.network, Ports)
    try:
        content = json.loads(settings)
        tunnels, ports = _read_tunnels(content["tunnels"], values.ipv4_subnets if port_mode else values.subnets)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Failure(
            "settings: expected tunnels, each with local_subnets and remote_subnets that this gateway can route"
        ) from None
    applications = _read_applications(tenant, content)
    rule_sets = stages.read_stages(tenant, content)
    requirements = GraphRequirements(stages=by_address(rule_sets), ports=ports)
    if port_mode:
        requirements = _with_routes(requirements, tenant, tunnels, applications)
    return TenantSettings(tenant, settings, requirements, frozenset(tunnels | applications), rule_sets)


def by_address(some: Iterable[Stage]) -> tuple[Stage, ...]:
    """Sorts stages by address. Of two at the same address, it keeps the one with more instances."""
    widest = {address(one): one for one in sorted(some, key=lambda stage: stage.instances)}
    return tuple(widest[one] for one in sorted(widest))
