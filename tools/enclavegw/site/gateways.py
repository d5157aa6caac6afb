"""Divides a tenant's file with [gateway.NAME] tables into parts, each of which reads as the file of one gateway."""

from collections.abc import Collection

from enclavegw import values
from enclavegw.site import schema
from enclavegw.site.table import Table

Tables = dict[str, Table]  # by name


def _gateway_of(table: Table, gateways: Collection[str]) -> str:
    if "gateway" not in table and len(gateways) == 1:
        return next(iter(gateways))
    if "gateway" not in table:
        table.fail("gateway", f"it is missing; expected one of {', '.join(gateways)}")
    (name,) = values.respelled([table["gateway"]], gateways)
    if name not in gateways:
        table.fail("gateway", f"expected one of {', '.join(gateways)}")
    return name


def _place_tunnels(tunnels: Tables, gateways: Collection[str]) -> dict[str, str]:
    """Returns each tunnel's gateway. A backup is on that of its primary."""
    places = {name: _gateway_of(table, gateways) for name, table in tunnels.items() if "backup_for" not in table}
    backups = {name: table for name, table in tunnels.items() if name not in places}
    primaries = values.respelled([table["backup_for"] for table in backups.values()], places)
    for (name, table), primary in zip(backups.items(), primaries, strict=True):
        if primary in backups or primary not in places:
            table.fail("backup_for", "expected the name of another tunnel, which is no backup itself")
        if "gateway" in table and _gateway_of(table, gateways) != places[primary]:
            table.fail("gateway", f"a backup has that of tunnel {primary}; leave it out")
        places[name] = places[primary]
    return places


def _check_endpoints(tunnel: Table, gateway: str, places: dict[str, str]) -> None:
    for name in values.respelled(tunnel["endpoints"], places) if "endpoints" in tunnel else ():
        if places.get(name, gateway) != gateway:
            tunnel.fail("endpoints", f"{name} belongs to gateway {places[name]}, and this tunnel to {gateway}")
    if tunnel["action"] != "terminate" and gateway not in places.values():
        tunnel.fail("action", f'{tunnel["action"]} needs an [endpoint.NAME] with gateway = "{gateway}"')


def _gateway_of_applications(root: Table, gateways: Tables) -> str:
    """A client is admitted for one gateway, so the applications belong to the gateway that has [clients]."""
    first, *others = [name for name, table in gateways.items() if "clients" in table] or [""]
    if others:
        gateways[others[0]].fail("clients", f"gateway {first} has this table too; only one can serve the clients")
    if "application" in root and not first:
        root.fail("application", "expected a [gateway.NAME.clients] table, for the gateway that serves them")
    return first


def _read_gateways(root: Table) -> Tables:
    for key in schema.GATEWAY.keys:
        if key in root:
            root.fail(key, f"in a file with [gateway.NAME], it belongs to one of them, as [gateway.NAME.{key}]")
    gateways = dict(root.named(schema.GATEWAY))
    if not gateways:
        root.fail(
            "gateway", "expected at least one, as [gateway.NAME.provisioning] and the operator's other tables"
        )
    spelled: dict[str, str] = {}
    for name, table in gateways.items():
        if (first := spelled.setdefault(name.lower(), name)) != name:
            table.fail(None, f"its name differs only in case from that of gateway {first}")
        for key in ("provisioning", "tenant"):
            if key not in table:
                table.fail(key, "it is missing; copy it from the file of this gateway's operator")
    return gateways


def divide(root: Table) -> Tables:
    """Returns each gateway's part by its name. A file without [gateway.NAME] is one part, with an empty name."""
    if "gateway" not in root:
        return {"": root}
    gateways = _read_gateways(root)
    tunnels, endpoints, functions, applications = (
        dict(root.named(one)) for one in (schema.TUNNEL, schema.ENDPOINT, schema.FUNCTION, schema.APPLICATION)
    )
    if not tunnels and not applications:
        root.fail("tunnel", "it is missing; expected tunnels or applications for the gateways")
    of_tunnel = _place_tunnels(tunnels, gateways)
    of_endpoint = {name: _gateway_of(table, gateways) for name, table in endpoints.items()}
    of_applications = _gateway_of_applications(root, gateways)
    for name, table in tunnels.items():
        _check_endpoints(table, of_tunnel[name], of_endpoint)

    users: dict[str, set[str]] = {}  # each function's gateways
    chained = [(table, of_tunnel[name]) for name, table in tunnels.items()]
    for table, gateway in (*chained, *((table, of_applications) for table in applications.values())):
        for name in values.respelled(table["chain"], functions) if "chain" in table else ():
            users.setdefault(name, set()).add(gateway)
    unused = {next(iter(gateways))}  # the first gateway's part checks a function that is in no chain

    return {
        gateway: root.part(
            table,
            {
                "tunnel": [name for name in tunnels if of_tunnel[name] == gateway],
                "endpoint": [name for name in endpoints if of_endpoint[name] == gateway],
                "function": [name for name in functions if gateway in users.get(name, unused)],
                "application": list(applications) if gateway == of_applications else [],
            },
        )
        for gateway, table in gateways.items()
    }
