"""The tables that only a tenant's file has."""

from enclavegw import values
from enclavegw.site import value_types as types
from enclavegw.site.declaration import Key, Section, ValueType
from enclavegw.wire import limits

MAX_GATEWAYS = 100

GATEWAY = Section(
    "gateway",
    Key("provisioning", types.TABLE, "The operator's [`[provisioning]`](#provisioning).", required=True),
    Key("tenant", types.TABLE, "Your own [`[tenant.NAME]`](#tenantname) at this operator.", required=True),
    Key("kernel", types.TABLE, "The operator's [`[kernel]`](#kernel), in kernel mode."),
    Key("outside", types.TABLE, "The operator's [`[outside]`](#outside-and-inside), in port mode."),
    Key("inside", types.TABLE, "The operator's [`[inside]`](#outside-and-inside), in port mode."),
    Key("router", types.TABLE, "The operator's [`[router]`](#router). A tenant may leave it out."),
    Key("standby", types.TABLE, "The operator's [`[standby]`](#standby), if the gateway is a standby pair."),
    Key(
        "clients",
        types.TABLE,
        "Your [`[clients]`](#clients). At most one gateway has this table, and that gateway serves all the "
        "applications.",
    ),
    most=MAX_GATEWAYS,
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
    Key(
        "gateway",
        types.NAME,
        "The [gateway](#gatewayname) that the endpoint belongs to, in a file with several.",
        default_text="required with several gateways",
    ),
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
        default_text="required, unless `admit_anyone` is set or simulation is accepted",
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
