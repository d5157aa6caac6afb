"""The enclaves' limits, which the tool checks first so that its errors can name a line.

C++: wire/limits.hh, wire/ike/limits.hh, wire/function_ecalls.hh, function/limits.hh,
features/endpoints/messages.hh, features/chains/messages.hh, features/clients/messages.hh"""

WORKERS = 16
SELECTORS = 32
MAX_WINDOW = 4096
SAS = 200_000
USUAL_SAS = 10_000

TUNNELS = 10_000
USUAL_TUNNELS = 1000
PROPOSALS = 32
TRANSFORMS = 32
IDENTITY_SIZE = 512
CERTIFICATES = 8
CERTIFICATE_CHAIN_SIZE = 10_240
PROVISIONS_SIZE = 32 << 20
REVOCATION_LISTS_SIZE = 2 << 20

ENDPOINTS = 256
HOPS = 4096

CHAIN_LENGTH = 8
INSTANCES = 8
FUNCTIONS = 64
CHAINED_TUNNELS = 256
REPORT_SIZE = 512 << 10
ALERT_BYTES = 2 << 20

APPLICATIONS = 32
CLIENTS = 10_000

ENTRIES = 1 << 20
USUAL_ENTRIES = 65_536
FUNCTION_PORTS = 64
RULE_SET_SIZE = 64 << 20

ALERT_TEXT = 512
STREAM_WINDOW = 4096
RULE_TESTS = 128
RULE_VARIABLES = 8
PCRE_NESTING = 32
PCRE_GROUPS = 1000
