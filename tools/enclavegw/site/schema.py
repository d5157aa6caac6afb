"""Every table and key of the site file, each declared once with its type, its default and its manual text.

Reading a file, the suggestions for an unknown key, `enclavegw check` and the files that `init` and `import` write
all follow from these. So do the tables in docs/site-file.md, which scripts/site_keys.py writes. A key's value goes
into the field of the same name in model.py."""

from enclavegw import values
from enclavegw.site import value_types as types
from enclavegw.site.declaration import Key, Section, ValueType
from enclavegw.wire import limits
from enclavegw.wire.policy import Action

FORMAT_VERSION = 1
MAX_TENANTS = 100
MAX_DEVICES = 256  # of route-based tunnels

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
        "core for each.",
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

TUNNEL = Section(
    "tunnel",
    Key(
        "peer",
        types.PEER,
        'The other gateway\'s address or [host name](#peers-with-host-names). Use `"any"` for a peer that '
        "initiates from a changing address.",
        required=True,
        aliases=("remote_addrs", "right", "remote", "endpoint"),
        comment='an address, a host name, or "any"',
    ),
    Key(
        "peer_port",
        types.number(1, 65535),
        "The UDP port on which the peer takes IKE. Any port but 500 is used [as port 4500 is](ike.md#ports).",
        500,
        aliases=("remote_port", "rightikeport"),
    ),
    Key(
        "backup_for",
        types.NAME,
        "Makes this tunnel a [backup](#backup-tunnels), which carries the named tunnel's traffic while that "
        "tunnel is down.",
    ),
    Key(
        "local_subnets",
        types.SUBNETS,
        "The local traffic selectors: the subnets behind this gateway.",
        required=True,
        default_text="required; with `device`, everything",
        aliases=("local_ts", "leftsubnet"),
        comment="behind this gateway",
    ),
    Key(
        "remote_subnets",
        types.SUBNETS,
        "The remote traffic selectors: the subnets behind the peer.",
        required=True,
        default_text="required; with `device`, everything",
        aliases=("remote_ts", "rightsubnet"),
        comment="behind the peer",
    ),
    Key(
        "device",
        types.DEVICE,
        "Makes the tunnel [route-based](kernel-mode.md#route-based-tunnels), with a TUN device of this name. The "
        "kernel's "
        "routes then choose what enters the tunnel. It needs kernel mode.",
        "",
        aliases=("if_id_in", "if_id_out", "interface"),
        comment="route-based: what is routed into this device enters the tunnel",
    ),
    Key(
        "device_address",
        types.DEVICE_ADDRESSES,
        "The addresses of that device, such as `169.254.10.2/30`.",
        (),
    ),
    Key(
        "local_id",
        types.IDENTITY,
        "The IKE identity that this gateway sends.",
        default_text="`public_address`, or else the gateway's own address; or the certificate's subject, if the "
        "certificate lacks that address",
        hint="our address",
    ),
    Key(
        "remote_id",
        types.IDENTITY,
        "The IKE identity that the peer must prove.",
        default_text='the peer\'s address; required with `peer = "any"`',
        hint="the peer's address",
    ),
    Key(
        "psk_file",
        types.FILE,
        "The file with the pre-shared key (PSK). See [Credentials](#credentials).",
        aliases=("psk", "secret"),
        comment="the peer has the same key",
    ),
    Key("cert_file", types.FILES, "This gateway's certificate, with any intermediate CA certificates."),
    Key("key_file", types.FILE, "The private key for the certificate in `cert_file`."),
    Key("ca_file", types.FILES, "The CAs that may issue the peer's certificate, or the peer's own certificate."),
    Key(
        "crl_file",
        types.FILES,
        "[Revocation lists](certificates.md#revocation) of those CAs, as PEM or DER. They may be in `ca_file` too.",
    ),
    Key(
        "sha1_signatures",
        types.FLAG,
        "Allows [RSA signatures with SHA-1](ike.md#signatures), for a peer that lacks RFC 7427.",
        False,
    ),
    Key(
        "ppk_file",
        types.FILE,
        "The file with a [post-quantum pre-shared key](post-quantum.md#post-quantum-pre-shared-keys) (PPK), "
        "which the peer must then use.",
        aliases=("ppk",),
    ),
    Key(
        "ppk_id",
        types.IDENTITY,
        "The name by which both ends know that key.",
        default_text="required with `ppk_file`",
    ),
    Key(
        "ike",
        types.PROPOSALS,
        "The proposals for the IKE SA (phase 1).",
        "default",
        aliases=("proposals",),
        hint='or as strongSwan spells it: "aes256gcm16-prfsha256-x25519"',
    ),
    Key(
        "esp",
        types.PROPOSALS,
        "The proposals for the Child SAs (phase 2).",
        "default",
        aliases=("esp_proposals",),
        hint='"aes256gcm16-x25519"',
    ),
    Key(
        "pfs",
        types.FLAG,
        "Perfect forward secrecy. `true` requires a Diffie-Hellman group in each ESP proposal, and `false` "
        'allows none. With `esp = "default"`, this key turns PFS on or off.',
        default_text="what `esp` says",
    ),
    Key(
        "post_quantum",
        types.FLAG,
        "`true` requires [ML-KEM](post-quantum.md) in the IKE SA's key exchange, and `false` never offers it.",
        default_text="what `ike` says; `default` prefers ML-KEM",
    ),
    Key(
        "encap",
        types.FLAG,
        "Whether ESP goes in UDP even where there is no NAT. In kernel mode, UDP is [much "
        "faster](kernel-mode.md#udp-or-bare-esp) than bare ESP.",
        default_text="`true` over IPv4 in kernel mode; otherwise `false`",
        aliases=("forceencaps",),
        comment="true is faster, and needs UDP port 4500 open",
    ),
    Key(
        "start",
        types.choice("always", "traffic", "respond"),
        "When this gateway initiates. `always` keeps the tunnel up. `traffic` initiates when a packet needs the "
        "tunnel, and drops packets until the tunnel is up. `respond` waits for the peer to initiate.",
        "always",
        default_text='`"always"`; with `peer = "any"`, only `"respond"` is possible',
        hint='or "traffic", or "respond"',
    ),
    Key(
        "action",
        types.choice(*(action.name.lower() for action in Action)),
        "What happens to a packet from the peer. `terminate` sends it to the inside in the clear. `relay` and "
        "`forward` send it to a tenant's [endpoints](endpoints.md) as ESP.",
        "terminate",
        default_text='`"terminate"`; required if an endpoint is in `local_subnets`',
    ),
    Key(
        "endpoints",
        types.NAMES,
        "The endpoints that the tunnel relays or forwards to. Tunnels that share an endpoint must not overlap "
        "in `remote_subnets`.",
        default_text="all endpoints in `local_subnets`",
    ),
    Key(
        "peer_endpoints",
        types.PEER_ENDPOINTS,
        "The addresses of the peer's endpoints to ask for, [if the peer is an "
        "enclavegw](endpoints.md#the-data-plane-address-payload).",
        (),
    ),
    Key(
        "chain",
        types.CHAIN,
        f"Up to {limits.CHAIN_LENGTH} [functions](functions.md#in-a-chain) that the tunnel's traffic passes "
        'through, in order from the peer\'s end. A chain needs `action = "relay"`.',
        (),
    ),
    Key(
        "ike_lifetime",
        types.duration(),
        "The lifetime of an IKE SA. The SA is rekeyed in the last tenth of it.",
        4 * 3600,
        hint="",
    ),
    Key(
        "esp_lifetime",
        types.duration(),
        "The lifetime of a Child SA. The SA is rekeyed in the last tenth of it.",
        3600,
        swanctl_limits=("rekey_time", "life_time"),
        hint="",
    ),
    Key(
        "liveness",
        types.duration(least=0),
        "Dead peer detection (DPD). The gateway sends a liveness check after this long without an IKE message "
        "from the peer, and [sooner if its traffic gets no answer](ike.md#dead-peer-detection). 0 turns DPD off.",
        10,
    ),
    Key(
        "timeout",
        types.duration(),
        "How long an IKE request is retransmitted before the gateway gives up its IKE SA.",
        30,
    ),
    Key("keepalive", types.duration(), "The time between NAT-T keepalives.", 20),
    Key(
        "esp_bytes",
        types.amount(least=10_000),
        "A Child SA is also rekeyed when either direction has carried this many bytes.",
        swanctl_limits=("rekey_bytes", "life_bytes"),
    ),
    Key(
        "esp_packets",
        types.amount(least=100),
        "A Child SA is also rekeyed when either direction has carried this many packets.",
        swanctl_limits=("rekey_packets", "life_packets"),
    ),
    most=limits.TUNNELS,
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

POLICY = Section(
    "policy",
    Key(
        "version",
        ValueType("number", values.whole_number(1, 2**63 - 1)),
        "The policy's version, which must rise with each change.",
        default_text="the current time",
    ),
    Key(
        "epoch",
        ValueType("number", values.whole_number(0, 2**32 - 1)),
        "Raising it [withdraws every enclave's certificate](tenants.md#withdrawing-everything), and gives the "
        "network functions new secrets.",
        0,
    ),
    Key(
        "seal",
        types.FLAG,
        "Whether the host may keep [sealed state](tenants.md#restarts-and-sealed-state), with which an enclave "
        "restarts without the tenant.",
        False,
    ),
)

PROGRAM_ARGUMENTS = Key(
    "arguments",
    types.ARGUMENTS,
    "The program's [arguments](programs.md#arguments), which the enclave then takes from nobody else.",
    default_text="those that its host gives",
)

ENDPOINT = Section(
    "endpoint",
    Key("address", types.HOST_ADDRESS, "The VM's address.", required=True),
    Key(
        "provisioning",
        types.PORT,
        "The address or host name at which the tenant reaches the VM's provisioning port.",
        default_text=f"`address`, port {values.PROVISIONING_PORT}",
    ),
    Key(
        "listen",
        types.PORT,
        "The address that the VM listens on, if a NAT makes it differ from `provisioning`.",
        default_text="`provisioning`",
    ),
    Key(
        "token_file",
        types.FILE,
        "The file with the [endpoint's token](endpoints.md#who-is-trusted), which is written like a pre-shared "
        "key.",
        default_text="required, unless simulation is accepted",
    ),
    Key(
        "program",
        types.PROGRAM,
        "The [program](programs.md) that the endpoint must run in its enclave, in place of a TUN device.",
        "",
    ),
    PROGRAM_ARGUMENTS,
    most=limits.ENDPOINTS,
)

FUNCTION = Section(
    "function",
    Key("kind", types.FUNCTION_KIND, "The kind of network function.", required=True),
    Key("rules", types.FILE, "The text file with the function's [rules](rules.md).", required=True),
    Key(
        "instances",
        types.number(1, limits.INSTANCES),
        "How many enclaves run the function. Traffic is split among them by flow.",
        1,
    ),
    Key("capacity", types.number(1, limits.ENTRIES), "How many flows each instance keeps.", limits.USUAL_ENTRIES),
    Key(
        "variables",
        types.VARIABLES,
        'Snort variables for an `ids`, such as `{ HOME_NET = "10.1.0.0/24" }`.',
        {},
        default_text="Snort's defaults",
    ),
    most=limits.FUNCTIONS,
)

CLIENTS = Section(
    "clients",
    Key(
        "admission",
        types.ADMISSION,
        f"Where `enclavegw admit` listens. The default port is {types.ADMISSION_PORT}.",
        default_text="required for `admit`",
    ),
    Key(
        "gateway",
        types.ADDRESS,
        "The address to which clients connect, if a NAT makes it differ from the outside address.",
        default_text="the tenant's public or outside address",
    ),
    Key("revoked", types.CLIENT_IDS, "The IDs of the clients to refuse, as `enclavegw status` shows them.", ()),
)

APPLICATION = Section(
    "application",
    Key(
        "program",
        types.PROGRAMS,
        "The programs that the application's clients may run: `tun`, or any other that the trusted measurements "
        "name.",
        (),
        default_text="required, unless `measurements` is given",
    ),
    PROGRAM_ARGUMENTS,
    Key("measurements", types.MEASUREMENTS, "Further measurements (MRENCLAVE) to admit.", ()),
    Key(
        "subnet",
        types.CLIENT_SUBNET,
        "The subnet from which the clients get their addresses. It must not overlap another application's "
        "subnet, any tunnel's `remote_subnets`, or the inside link.",
        required=True,
    ),
    Key("reaches", types.IPV4_SUBNETS, "The subnets that the clients may reach.", default_text="the inside link"),
    Key(
        "token_file",
        types.TOKEN_FILES,
        "The tokens that admit a client. A folder stands for the `*.token` files in it. `enclavegw keygen --psk "
        "FILE` makes a token. Applications that share a program need different tokens.",
        default_text="required, unless simulation is accepted",
    ),
    Key(
        "admit_anyone",
        types.FLAG,
        "Admits anyone who has the program's image, in place of `token_file`. This does not work for `tun`.",
        False,
    ),
    Key("lease", types.duration(least=2), "How long a client's lease lasts before the client must renew it.", 600),
    Key(
        "chain",
        types.CHAIN,
        f"Up to {limits.CHAIN_LENGTH} functions that run on each client, in order from the client's end. Each "
        "has one instance there.",
        (),
    ),
    Key(
        "grace",
        types.duration(least=0),
        "How long an older configuration keeps working after `enclavegw publish`.",
        300,
    ),
    Key("integrity_only", types.FLAG, "Authenticates the clients' traffic without encrypting it.", False),
    Key(
        "encrypt_rules",
        types.FLAG,
        "Encrypts the published rules, so that only an admitted enclave can read them.",
        True,
    ),
    Key(
        "inspect_once",
        types.FLAG,
        "Traffic between two of the application's clients passes through one client's chain, and not through both.",
        False,
    ),
    most=limits.APPLICATIONS,
)

TABLES = {
    "router": ROUTER,
    "kernel": KERNEL,
    "outside": OUTSIDE,
    "inside": SIDE,
    **{
        one.name: one
        for one in (STANDBY, PROVISIONING, TENANT, TUNNEL, ENDPOINT, FUNCTION, APPLICATION, CLIENTS, POLICY)
    },
}
