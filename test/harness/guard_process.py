"""A GatewayGuard in a process of its own, in a namespace, for a test to call as `up` does."""

import json
import select
import subprocess
import sys
from ipaddress import IPv4Network
from pathlib import Path

from enclavegw import Failure
from enclavegw.guard import gateway_guard
from enclavegw.processes import TIED_TO_PARENT, stop
from enclavegw.site.host import read_host, read_root
from enclavegw.site.model import TunnelSubnets

TOOLS = Path(__file__).resolve().parents[2] / "tools"


class GuardProcess:
    def __init__(self, lab, namespace, site):
        self.process = subprocess.Popen(
            [*namespace.wrapper, *TIED_TO_PARENT, sys.executable, "-P", __file__, site],
            env={"PYTHONPATH": str(TOOLS), "PYTHONDONTWRITEBYTECODE": "1", "PATH": "/usr/bin:/bin"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        lab.callback(stop, self.process)

    def _ask(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], 60)[0]
        if error := json.loads(self.process.stdout.readline()):
            raise Failure(error)

    def cover(self, *tunnels, tenant=""):
        """Each tunnel is its local and its remote subnets, as two strings."""
        self._ask([tenant, tunnels])

    def undo(self):
        self._ask(None)


def main(site):
    host, undo_steps = read_host(read_root(site)), []
    with gateway_guard(host, site.parent / "state") as guard:
        while True:
            while not select.select([sys.stdin], [], [], 0.05)[0]:
                guard.reconcile()
            try:
                if request := json.loads(sys.stdin.readline()):
                    name, tunnels = request
                    sides = next((tenant for tenant in host.tenants if tenant.name == name), host)
                    pairs = [
                        TunnelSubnets(*(frozenset(map(IPv4Network, side.split())) for side in one))
                        for one in tunnels
                    ]
                    undo_steps.append(guard.cover(sides.network, pairs, name))
                else:
                    undo_steps.pop()()
                print("null", flush=True)
            except Failure as failure:
                print(json.dumps(str(failure)), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
