"""A guard's nftables table."""

import hashlib
import re
from collections.abc import Iterable, Mapping

from enclavegw import Failure
from enclavegw.guard import netlink, subnets
from enclavegw.iproute import run_tool
from enclavegw.processes import program
from enclavegw.values import IPNetwork

PREFIX = "enclavegw_"
IP = {4: "ip", 6: "ip6"}
ADDRESS_TYPE = {4: "ipv4_addr", 6: "ipv6_addr"}


def quoted(names: Iterable[str]) -> list[str]:
    return [f'"{name}"' for name in sorted(names)]


class Table:
    """Builds the text of a table, one set or chain at a time."""

    def __init__(self, bridges: Iterable[str]) -> None:
        self.text, self.rules = "", 0
        # With br_netfilter, what a bridge only switches passes the forward hook too, from the bridge to itself.
        self.set("bridged", "ifname . ifname", (f"{name} . {name}" for name in quoted(bridges)))

    def set(self, name: str, kind: str, elements: Iterable[object], interval: bool = False) -> None:
        listed = ", ".join(sorted(map(str, elements)))
        self.text += f"set {name} {{ type {kind}; flags constant{', interval' if interval else ''};"
        self.text += f" elements = {{ {listed} }}; }}\n" if listed else " }\n"

    def subnet_sets(self, name: str, some: Iterable[IPNetwork]) -> None:
        """Adds a set for each IP version, with the version after its name."""
        some = subnets.collapsed(some)
        for version, kind in ADDRESS_TYPE.items():
            self.set(f"{name}{version}", kind, subnets.of_version(version, some), interval=True)

    def chain(self, name: str, rules: list[str], hook: str = "") -> None:
        self.text += "\n".join([f"chain {name} {{", *([f"type {hook};"] if hook else []), *rules, "}\n"])
        self.rules += len(rules)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:32]


def _name(guard: int) -> str:
    return f"{PREFIX}{guard:08x}"


def check_usable() -> None:
    try:
        program("nft")
        netlink.firewall_rules(PREFIX)
    except Failure as failure:
        raise Failure(f"the guard needs nftables: {failure}") from None
    except PermissionError:
        raise Failure("the guard needs root, or CAP_NET_ADMIN") from None
    except OSError as error:
        raise Failure(f"the guard needs a kernel with nftables: {error.strerror}") from None


def load(tables: Mapping[int, Table | None]) -> None:
    """Replaces the tables of these guards, by number, in one transaction. None removes a guard's table."""
    script = ""
    for guard, table in tables.items():
        script += f"add table inet {_name(guard)}\ndelete table inet {_name(guard)}\n"
        if table:
            version = f'chain version {{ return comment "{table.digest}"; }}'
            script += f"table inet {_name(guard)} {{\n{table.text}{version}\n}}\n"
    if script:
        run_tool("nft", "--file", "-", script=script)


def is_loaded(guard: int, table: Table) -> bool:
    """The sets are constant, so this only checks that no rule is missing and that the table is not an old copy."""
    rules = netlink.firewall_rules(_name(guard))
    return len(rules) == table.rules + 1 and any(table.digest.encode() in rule for rule in rules)


def loaded() -> set[int]:
    names = re.findall(rf"^table inet {PREFIX}([0-9a-f]{{8}})$", run_tool("nft", "list", "tables"), re.MULTILINE)
    return {int(name, 16) for name in names}
