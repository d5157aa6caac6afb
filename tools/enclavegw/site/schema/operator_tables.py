"""The tables of the operator's half of a site file."""

from enclavegw import values
from enclavegw.site import value_types as types
from enclavegw.site.declaration import Key, Section
from enclavegw.wire import limits

MAX_TENANTS = 100

PUBLIC_ADDRESS = Key(
    "public_address",
    types.ANY_ADDRESS,
    "The address that peers call, if the gateway is behind a 1:1 NAT. It is the default `local_id`, and "
    "`peer-config` writes it.",
    comment="what the peers call",
)

KERNEL = Section(
    "kernel",
    Key(
        "listen",
        types.LISTEN,
        "The machine's addresses that IKE and ESP use. Give some only to choose the source address, or to share "
        "the "
        "machine with another IKE daemon.",
        (),
        default_text="all, including those that come later",
    ),
    Key(
        "device",
        types.DEVICE,
        "The TUN device that carries the plaintext of all tunnels that have no device of their own.",
        "egw0",
    ),
    PUBLIC_ADDRESS,
    Key(
        "mtu",
        types.number(1280, 9216),
        "The longest ESP packet that the gateway sends to a peer. A route with a smaller MTU lowers it for that "
        "peer.",
        1500,
    ),
)

SIDE = Section(
    "side",
    Key(
        "interface",
        types.INTERFACE,
        "The network interface: a kernel interface, a PCI address, a VMBus UUID or a DPDK device string. See "
        "[Interfaces](#interfaces).",
        required=True,
        comment="a kernel interface, a PCI address, or a DPDK device string",
    ),
    Key(
        "address",
        types.INTERFACE_ADDRESS,
        "The gateway's own IPv4 address with its prefix length, such as `10.1.0.1/24`. The kernel must not have "
        "this address on the interface.",
        required=True,
        comment="the gateway's own, which the kernel must not have",
    ),
    Key(
        "gateway",
        types.ADDRESS,
        "The next-hop router. On the outside, it leads to the peers. On the inside, it leads to the local "
        "subnets that are not on the link.",
        comment="the next router",
    ),
    Key(
        "mtu",
        types.number(1280, 9216),
        "The longest IP packet that the gateway sends on this side.",
        default_text="1500, or the interface's MTU if that is less",
    ),
    Key(
        "mac",
        types.MAC,
        "The MAC address that the gateway uses on this side.",
        default_text="the port's own MAC address at start-up",
    ),
)

OUTSIDE = Section("outside", *SIDE, PUBLIC_ADDRESS)

ROUTER = Section(
    "router",
    Key(
        "graph",
        types.FILE,
        "[A `.click` file of your own](graphs.md#your-own-graph-in-a-gateway), which runs in place of the "
        "generated graph.",
    ),
    Key(
        "metrics",
        types.METRICS,
        "Where the Prometheus [metrics](operating.md#metrics) are served. Give a port, an address or both. "
        '`"off"` serves none.',
        types.DEFAULT_METRICS,
    ),
    Key(
        "threads",
        types.number(1, limits.WORKERS),
        "The number of [threads](graphs.md#threads) that forward packets. More than one needs FastClick, and a "
        "core for each. It cannot be combined with `workers`.",
        1,
    ),
    Key(
        "workers",
        types.number(0, limits.WORKERS),
        "The number of [exitless workers](graphs.md#exitless-workers) for the gateway, or for each tenant. Each "
        "worker needs a core. With 0, each batch of packets is one ECall.",
        0,
    ),
    Key(
        "poll",
        types.FLAG,
        "Whether the router and the workers busy-poll and never sleep. Polling gives the lowest latency, and "
        "takes a whole core for each of them.",
        False,
    ),
)

STANDBY = Section(
    "standby",
    Key(
        "machines",
        types.ADDRESSES,
        "The two machines' own IPv4 addresses, between which VRRP runs. Both must be on one link, and must belong "
        "to the kernel.",
        required=True,
    ),
    Key(
        "addresses",
        types.ADDRESSES,
        "In kernel mode, further addresses that the active machine has, such as the one that the hosts inside use "
        "as their router. The addresses in `listen` and the tenants' addresses move without being listed here.",
        (),
    ),
    Key(
        "virtual_router_id",
        types.number(1, 255),
        "VRRP's VRID. It must differ from that of any other VRRP router on the link.",
        50,
    ),
    Key(
        "advertisement_ms",
        types.number(50, 10_000),
        "The milliseconds between VRRP advertisements. The standby takes over after it has missed three.",
        200,
    ),
)

PROVISIONING = Section(
    "provisioning",
    Key(
        "address",
        types.PORTS,
        "The address or host name at which tenants reach the provisioning port. It must belong to the host's "
        f"kernel. The default port is {values.PROVISIONING_PORT}. A standby pair has a list of two, in the order "
        "of `machines`.",
        required=True,
    ),
    Key(
        "listen",
        types.PORTS,
        "The address to listen on, if a NAT makes it differ from `address`. A standby pair has a list of two.",
        default_text="`address`; or every IPv4 address, if that is `public_address` in kernel mode",
    ),
)

TENANT = Section(
    "tenant",
    Key("public_key", types.PUBLIC_KEY, "The tenant's public key, as `enclavegw keygen` prints it.", required=True),
    Key(
        "outside_address",
        types.ADDRESSES,
        "The tenant's own outside address, to which its peers connect. In kernel mode the machine must have it, "
        "and "
        "there may be several.",
        default_text="the address in `[outside]`, or `listen` in `[kernel]`",
    ),
    Key(
        "public_address",
        types.ANY_ADDRESS,
        "The address that the tenant's peers call, if `outside_address` is behind a 1:1 NAT.",
        default_text="the gateway's, unless the tenant has an `outside_address`",
    ),
    Key(
        "device",
        types.DEVICE,
        "In kernel mode, the TUN device that carries the tenant's plaintext.",
        default_text="`device` in `[kernel]`; with an inside `interface`, `egw-` and the tenant's name",
    ),
    Key(
        "max_tunnels",
        types.number(1, limits.TUNNELS),
        "How many tunnels the tenant may have. Each endpoint of a tunnel counts as one more. So does each "
        f"instance at either end of a tunnel's chain. Above {limits.USUAL_TUNNELS:,}, the tenant gets the large "
        "enclave images.",
        limits.USUAL_TUNNELS,
    ),
    Key(
        "max_functions",
        types.number(0, limits.FUNCTIONS),
        "How many [function](functions.md#in-a-chain) enclaves the tenant's chains may have. An enclave with a "
        "raised `capacity` counts as 8. Only the operator's file needs this key.",
        0,
    ),
    Key(
        "max_clients",
        types.number(0, limits.CLIENTS),
        "How many of the tenant's [clients](clients.md) may hold a lease at once.",
        0,
    ),
    Key(
        "inside",
        types.TABLE,
        "The tenant's inside, with the keys below. Each tenant needs a VLAN or an interface of its own.",
        default_text="`[inside]`, untagged; in kernel mode, the machine's own routes",
    ),
    most=MAX_TENANTS,
)

TENANT_INSIDE = Section("inside", *SIDE, Key("vlan", types.number(1, 4094), "The tenant's 802.1Q VLAN ID."))

KERNEL_INSIDE = Section(
    "inside",
    Key(
        "interface",
        types.KERNEL_INTERFACE,
        "The kernel's interface on the tenant's network, such as `eth1.20`. The tenant's plaintext passes only "
        "between "
        "this interface and the tenant's device. At most one tenant can do without it.",
        "",
    ),
    Key(
        "address",
        types.INSIDE_ADDRESS,
        "The machine's IPv4 address that the tenant's endpoints exchange ESP with. With a prefix length, it also "
        "gives "
        "the default for its applications' `reaches`.",
        default_text="without `interface`, the tenant's outside address",
    ),
    Key(
        "gateway",
        types.ADDRESSES,
        "The next-hop routers on `interface`, for the local subnets that are not on its link. Give at most one "
        "for each IP version.",
        (),
    ),
)
