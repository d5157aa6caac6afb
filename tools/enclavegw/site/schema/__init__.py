"""Every table and key of the site file, each declared once with its type, its default and its manual text.

Reading a file, the suggestions for an unknown key, `enclavegw check` and the files that `init` and `import` write
all follow from these. So do the tables in docs/site-file.md, which scripts/site_keys.py writes. A key's value goes
into the field of the same name in model.py."""

from enclavegw.site.schema.operator_tables import (
    KERNEL,
    KERNEL_INSIDE,
    MAX_TENANTS,
    OUTSIDE,
    PROVISIONING,
    ROUTER,
    SIDE,
    STANDBY,
    TENANT,
    TENANT_INSIDE,
)
from enclavegw.site.schema.tenant_tables import APPLICATION, CLIENTS, ENDPOINT, FUNCTION, GATEWAY, POLICY
from enclavegw.site.schema.tunnel_table import MAX_DEVICES, TUNNEL

__all__ = [
    "APPLICATION",
    "CLIENTS",
    "ENDPOINT",
    "FORMAT_VERSION",
    "FUNCTION",
    "GATEWAY",
    "KERNEL",
    "KERNEL_INSIDE",
    "MAX_DEVICES",
    "MAX_TENANTS",
    "OUTSIDE",
    "POLICY",
    "PROVISIONING",
    "ROUTER",
    "SIDE",
    "STANDBY",
    "TABLES",
    "TENANT",
    "TENANT_INSIDE",
    "TUNNEL",
]

FORMAT_VERSION = 1

TABLES = {
    "router": ROUTER,
    "kernel": KERNEL,
    "outside": OUTSIDE,
    "inside": SIDE,
    **{
        one.name: one
        for one in (
            STANDBY,
            PROVISIONING,
            TENANT,
            GATEWAY,
            TUNNEL,
            ENDPOINT,
            FUNCTION,
            APPLICATION,
            CLIENTS,
            POLICY,
        )
    },
}
