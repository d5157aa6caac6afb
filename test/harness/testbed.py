"""A host behind `enclavegw up`, and the namespace of a peer, which is the far host too."""

import json
import socket
import threading
from contextlib import contextmanager

from enclavegw import Failure
from enclavegw.processes import wait_until
from enclavegw_lab.charon import Charon
from enclavegw_lab.machines import Gateway
from enclavegw_lab.site_to_site import FAR_HOST, make_hosts

OURS, THEIRS = "198.51.100.1", "198.51.100.7"
KEY = "yDq0lM3vK8zR5tW2nB7xC4hJ9fG6sA1e"
TUNNEL = {"peer": THEIRS, "local_subnets": ["10.1.0.0/24"], "remote_subnets": ["10.2.0.0/16"], "psk_file": "key"}
OUTSIDE = {"interface": "eth0", "address": f"{OURS}/24", "gateway": "198.51.100.254"}
INSIDE = {"interface": "eth1", "address": "10.1.0.1/24"}


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def toml(tables):
    return "\n".join(
        f"[{name}]\n"
        + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None)
        for name, keys in tables.items()
    )


def site_text(tunnels, outside=OUTSIDE, inside=INSIDE, router=None):
    """Each tunnel's keys go on top of the usual ones; None takes one away."""
    tables = {"outside": outside, "inside": inside} | {
        f"tunnel.{name}": TUNNEL | keys for name, keys in tunnels.items()
    }
    return toml(tables | ({"router": router} if router else {}))


def kernel_site(tunnels, **tables):
    """Each tunnel's keys go on top of the usual ones; None takes one away."""
    return toml(tables | {f"tunnel.{name}": TUNNEL | keys for name, keys in tunnels.items()})


def swanctl_text(sections):
    return "".join(
        f"{key} {{\n{swanctl_text(value)}}}\n" if isinstance(value, dict) else f"{key} = {value}\n"
        for key, value in sections.items()
    )


def connection(name="t", child=None, **keys):
    """One of swanctl.conf's, to match TUNNEL. Its child has its name."""
    usual = {
        "version": 2,
        "local_addrs": THEIRS,
        "remote_addrs": OURS,
        "local": {"auth": "psk"},
        "remote": {"auth": "psk"},
    }
    children = {name: {"local_ts": "10.2.0.0/16", "remote_ts": "10.1.0.0/24", **(child or {})}}
    return {name: usual | {"children": children} | keys}


class SiteTestbed:
    def __init__(self, lab, installation, driver, backend):
        self.lab, self.installation, self.driver, self.backend = lab, installation, driver, backend
        self.host, self.gateway_namespace, self.peer = make_hosts(lab)
        self.gateway = lab.enter_context(Gateway(installation, self.gateway_namespace, driver, backend))
        self.gateway.write_secret("key", f"{KEY}\n".encode())
        self.charon = None
        self._joined = False

    def join(self, between=None):
        """Links gateway and peer, perhaps through a namespace whose interfaces are `near` and `far`."""
        if self._joined:
            return
        self._joined = True
        if between:
            self.lab.link(self.gateway_namespace, "eth0", between, "near")
            self.lab.link(between, "far", self.peer, "eth0")
        else:
            self.lab.link(self.gateway_namespace, "eth0", self.peer, "eth0")
            self.peer.run(f"ip address add {THEIRS}/24 dev eth0")

    def start_gateway(self, tunnels=None, outside=OUTSIDE, inside=INSIDE, router=None, **keys):
        self.join()
        (self.gateway.folder / "site.toml").write_text(site_text(tunnels or {"t": keys}, outside, inside, router))
        self.gateway.start()

    def start_other_gateway(self, tunnels, **tables):
        """Runs one in kernel mode, in the peer's place. Its tunnels start from the usual keys, mirrored."""
        mirrored = {"peer": OURS, "local_subnets": "10.2.0.0/16", "remote_subnets": "10.1.0.0/24"}
        self.join()
        other = self.lab.enter_context(Gateway(self.installation, self.peer, self.driver, self.backend))
        other.write_secret("key", KEY.encode())
        text = kernel_site(
            {name: mirrored | {"start": "respond"} | keys for name, keys in tunnels.items()}, **tables
        )
        (other.folder / "site.toml").write_text(text)
        other.start()
        return other

    def start_charon(self, connections=None, secret=f'"{KEY}"', files=None, options="", root=None, secrets=None):
        self.join()
        self.charon = self.lab.enter_context(Charon(self.installation, self.peer, options, root=root))
        for name, content in (files or {}).items():
            (self.charon.folder / name).parent.mkdir(exist_ok=True)
            (self.charon.folder / name).write_bytes(content)
        self.charon.configure(
            swanctl_text(
                {
                    "connections": connections or connection(),
                    "secrets": {"ike": {"secret": secret}, **(secrets or {})},
                }
            )
        )
        self.charon.start()

    def connect(self, initiator="enclavegw", theirs=None, **keys):
        self.start_charon(theirs)
        self.start_gateway(start="always" if initiator == "enclavegw" else "respond", **keys)
        if initiator == "strongswan":
            self.initiate()
        self.wait_up()

    def initiate(self, child="t"):
        self.charon.swanctl("--initiate", "--child", child, "--timeout", "90")

    def status(self, name="t"):
        return self.gateway.tunnel(name)

    def children(self, name="t"):
        return [child for sa in self.status(name)["ike_sas"] for child in sa["children"]]

    def wait(self, condition, what, timeout=30):
        try:
            wait_until(condition, what, timeout)
        except Failure as failure:
            raise AssertionError(f"{failure}\n{self.logs()}") from None

    def logs(self):
        return f"{self.gateway.log[-4000:]}\n{self.charon.log[-6000:] if self.charon else ''}"

    def wait_up(self, name="t", timeout=30):
        self.wait(lambda: self.status(name)["state"] == "up", "the tunnel", timeout)

    def error(self, name="t"):
        self.wait(lambda: self.status(name)["last_error"], "an error")
        return self.status(name)["last_error"]

    def rekey(self, who, sa, name="t", timeout=30):
        """Returns once both ends are left with one IKE SA, and as many Child SAs as before."""
        counter, before, count = f"{sa}_rekeys", self.status(name), len(self.children(name))
        if who == "enclavegw":
            self.gateway.agent.request("rekey", tunnel=name, sa=sa)
        else:
            self.charon.swanctl("--rekey", f"--{sa}", name)

        def done():
            if self.status(name)[counter] == before[counter] or len(self.children(name)) != count:
                return False
            listing = self.charon.swanctl("--list-sas", "--ike", name)
            return (
                listing.count("IKEv2") == listing.count("ESTABLISHED") == 1 and listing.count("INSTALLED") == count
            )

        self.wait(done, f"{who}'s rekey of the {sa} SA", timeout)

    def rekey_every_way(self, name="t", timeout=30):
        for who, sa in (
            ("enclavegw", "child"),
            ("strongswan", "ike"),
            ("strongswan", "child"),
            ("enclavegw", "ike"),
        ):
            self.rekey(who, sa, name, timeout)

    def echo(self, address=FAR_HOST):
        return Echo(self, (self.host, "10.1.0.2"), (self.peer, address))


class Echo:
    """Datagrams from one end to the other and back, one at a time. An end is a namespace and an address."""

    def __init__(self, testbed, near, far):
        self._testbed = testbed
        self._near, self._far = (namespace.open_socket(family_of(address)) for namespace, address in (near, far))
        self._near.bind((near[1], 0))
        self._far.bind((far[1], 0))
        self._number = 0

    def _pass(self, sender, receiver, timeout):
        self._number += 1
        payload = self._number.to_bytes(4) * 50
        receiver.settimeout(timeout)
        try:
            sender.sendto(payload, receiver.getsockname())
            while receiver.recv(1000) != payload:
                pass
        except OSError:  # a timeout, or no route while the peer has no SA
            return False
        return True

    def forth(self, timeout=5):
        return self._pass(self._near, self._far, timeout)

    def back(self, timeout=5):
        return self._pass(self._far, self._near, timeout)

    def works(self, timeout=5):
        return self.forth(timeout) and self.back(timeout)

    def wait(self, timeout=60):
        self._testbed.wait(lambda: self.works(0.2), "traffic", timeout)

    @contextmanager
    def without_loss(self):
        """Keeps a datagram in flight for as long as the `with` lasts, and fails if one is lost."""
        results, done = [self.works()], threading.Event()

        def run():
            while results[-1] and len(results) < 1_000_000 and not done.is_set():
                results.append(self.works())

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        assert all(results) and self.works(), f"lost datagram {self._number}\n{self._testbed.logs()}"
