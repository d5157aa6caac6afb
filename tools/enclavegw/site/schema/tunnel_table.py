"""The keys of [tunnel.NAME]."""

from enclavegw.site import value_types as types
from enclavegw.site.declaration import Key, Section
from enclavegw.wire import limits
from enclavegw.wire.policy import Action

MAX_DEVICES = 256  # of route-based tunnels

TUNNEL = Section(
    "tunnel",
    Key(
        "gateway",
        types.NAME,
        "The [gateway](#gatewayname) that has this tunnel, in a tenant's file with several.",
        default_text="required with several gateways; for a backup, that of its primary",
    ),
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
