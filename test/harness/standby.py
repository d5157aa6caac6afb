"""A standby pair in either mode, with strongSwan as the peer."""

from enclavegw import Failure
from enclavegw.processes import wait_until
from enclavegw_lab.charon import Charon
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.standby_pair import MACHINES, StandbyPair
from harness.testbed import INSIDE, KEY, OURS, OUTSIDE, TUNNEL, Echo, connection, swanctl_text, toml

MODES = {
    "kernel": {"kernel": {"listen": OURS}, "standby": {"machines": MACHINES, "addresses": ["10.1.0.1"]}},
    "port": {"outside": OUTSIDE, "inside": INSIDE, "standby": {"machines": MACHINES}},
}


class PairTestbed(StandbyPair):
    def __init__(self, lab, installation, driver, backend, mode="kernel"):
        super().__init__(lab, installation, driver, backend)
        self.installation, self.backend, self.tables, self.charon = installation, backend, dict(MODES[mode]), None

    def start_charon(self, connections=None, namespace=None, **options):
        self.charon = self.lab.enter_context(Charon(self.installation, namespace or self.peer, **options))
        secrets = {"ike": {"secret": f'"{KEY}"'}}
        self.charon.configure(swanctl_text({"connections": connections or connection(), "secrets": secrets}))
        self.charon.start()

    def start_both(self, tunnels=None, **keys):
        """Returns the active machine and the standby."""
        self.tables |= {f"tunnel.{name}": TUNNEL | its for name, its in (tunnels or {"t": keys}).items()}
        for gateway in self.gateways:
            gateway.write_secret("key", KEY.encode())
            (gateway.folder / "site.toml").write_text(toml(self.tables))
            self.start(gateway)
        return self.await_roles()

    def echo(self, far=None):
        return Echo(self, (self.host, "10.1.0.2"), (far or self.peer, FAR_HOST))

    def wait(self, condition, what, timeout=30):
        try:
            wait_until(condition, what, timeout)
        except Failure as failure:
            raise AssertionError(f"{failure}\n{self.logs()}") from None

    def logs(self):
        return "\n--\n".join(
            one.log[-2500:] for one in (*self.gateways, *self.keepalived.values(), self.charon) if one
        )
