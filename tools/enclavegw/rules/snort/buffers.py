"""The names by which rules choose what to look at, and the enclave's area for each."""

from typing import NamedTuple

from enclavegw.wire.ids import Area, Transform


class Buffer(NamedTuple):
    area: Area
    field: str = ""  # of the header
    from_server: bool | None = None  # if its name implies a direction


def _of_requests(area: Area, field: str = "") -> Buffer:
    return Buffer(area, field, False)


def _of_responses(area: Area, field: str = "") -> Buffer:
    return Buffer(area, field, True)


SNORT = {
    **dict.fromkeys(("pkt_data", "raw_data"), Buffer(Area.RAW)),
    "http_method": Buffer(Area.METHOD),
    "http_uri": Buffer(Area.URI),
    "http_raw_uri": Buffer(Area.RAW_URI),
    "http_header": Buffer(Area.HEADER),
    "http_raw_header": Buffer(Area.RAW_HEADER),
    "http_cookie": Buffer(Area.COOKIE),
    "http_stat_code": Buffer(Area.STATUS_CODE),
    "http_stat_msg": Buffer(Area.STATUS_MESSAGE),
    "http_client_body": Buffer(Area.CLIENT_BODY),
    "file_data": Buffer(Area.FILE_DATA),
    "base64_data": Buffer(Area.TRANSFORMED),
}

# Each with its older name, which modifies the content before it.
_PAIRS = {
    ("http.method", "http_method"): _of_requests(Area.METHOD),
    ("http.uri", "http_uri"): _of_requests(Area.SURICATA_URI),
    ("http.uri.raw", "http_raw_uri"): _of_requests(Area.RAW_URI),
    ("http.header", "http_header"): Buffer(Area.SURICATA_HEADER),
    ("http.header.raw", "http_raw_header"): Buffer(Area.RAW_HEADER),
    ("http.cookie", "http_cookie"): Buffer(Area.SURICATA_COOKIE),
    ("http.stat_code", "http_stat_code"): _of_responses(Area.STATUS_CODE),
    ("http.stat_msg", "http_stat_msg"): _of_responses(Area.STATUS_MESSAGE),
    ("http.request_body", "http_client_body"): _of_requests(Area.CLIENT_BODY),
    ("http.response_body", "http_server_body"): _of_responses(Area.FILE_DATA),
    ("http.user_agent", "http_user_agent"): _of_requests(Area.USER_AGENT),
    ("http.host", "http_host"): _of_requests(Area.HOST),
    ("http.host.raw", "http_raw_host"): _of_requests(Area.RAW_HOST),
}

# These are also spelled with an underscore for the dot.
_STICKY = {
    "file.data": Buffer(Area.FILE_DATA),
    "dns.query": _of_requests(Area.DNS_QUERY),
    "tls.sni": _of_requests(Area.SERVER_NAME),
    "http.request_line": _of_requests(Area.START_LINE),
    "http.response_line": _of_responses(Area.START_LINE),
    "http.protocol": Buffer(Area.VERSION),
    "http.start": Buffer(Area.HEAD),
    "http.header_names": Buffer(Area.HEADER_NAMES),
    "http.request_header": _of_requests(Area.RAW_HEADER),
    "http.response_header": _of_responses(Area.RAW_HEADER),
    "http.accept": _of_requests(Area.SURICATA_HEADER, "accept"),
    "http.accept_enc": _of_requests(Area.SURICATA_HEADER, "accept-encoding"),
    "http.accept_lang": _of_requests(Area.SURICATA_HEADER, "accept-language"),
    "http.referer": _of_requests(Area.SURICATA_HEADER, "referer"),
    "http.connection": Buffer(Area.SURICATA_HEADER, "connection"),
    "http.content_type": Buffer(Area.SURICATA_HEADER, "content-type"),
    "http.content_len": Buffer(Area.SURICATA_HEADER, "content-length"),
    "http.server": _of_responses(Area.SURICATA_HEADER, "server"),
    "http.location": _of_responses(Area.SURICATA_HEADER, "location"),
}
SURICATA = (
    SNORT
    | {name: buffer for names, buffer in _PAIRS.items() for name in names}
    | {spelling: buffer for name, buffer in _STICKY.items() for spelling in (name, name.replace(".", "_"))}
)
MODIFIERS = {older for _, older in _PAIRS}  # except in Snort 3
OF_EACH_LINE = ("http.request_header", "http.response_header", "http_request_header", "http_response_header")

PCRE_FLAGS = {
    "B": "pkt_data",
    "M": "http_method",
    "U": "http_uri",
    "I": "http_raw_uri",
    "H": "http_header",
    "D": "http_raw_header",
    "C": "http_cookie",
    "S": "http_stat_code",
    "Y": "http_stat_msg",
    "P": "http_client_body",
    "Q": "http_server_body",
    "V": "http_user_agent",
    "W": "http_host",
    "Z": "http_raw_host",
}

TRANSFORMS = {
    "dotprefix": Transform.DOT_PREFIX,
    "to_lowercase": Transform.TO_LOWERCASE,
    "header_lowercase": Transform.HEADER_LOWERCASE,
    "strip_whitespace": Transform.STRIP_WHITESPACE,
    "compress_whitespace": Transform.COMPRESS_WHITESPACE,
    "url_decode": Transform.URL_DECODE,
}
