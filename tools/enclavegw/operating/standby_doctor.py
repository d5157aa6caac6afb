"""What `enclavegw doctor` checks for a machine of a standby pair."""

from collections.abc import Iterator

from enclavegw import Failure, keepalived
from enclavegw.operating.finding import Finding, error, ok, warning
from enclavegw.processes import program
from enclavegw.site.model import Host


def examine(host: Host) -> Iterator[Finding]:
    if not host.standby:
        return
    try:
        yield ok("standby", f"this machine is {host.standby.machines[keepalived.own_index(host.standby)]}")
    except Failure as failure:
        yield error("standby", str(failure), "give `machines` each machine's own address")
    try:
        yield ok("keepalived", program("keepalived"))
    except Failure as failure:
        yield warning("keepalived", str(failure), "apt install keepalived")
