"""The site file of a standby pair, and the configuration that `enclavegw keepalived` makes of it."""

import subprocess

import pytest

from enclavegw import Failure
from enclavegw.site.host import read_host, read_root
from enclavegw_lab.machines import Machine
from harness.testbed import INSIDE, OURS, OUTSIDE, toml

pytestmark = pytest.mark.quick

PAIR = {"machines": ["10.1.0.3", "10.1.0.4"]}
KERNEL = {"kernel": {"listen": OURS}, "standby": PAIR}
KEY = "ed25519:" + "11" * 32


@pytest.mark.parametrize(
    ("tables", "complaint"),
    [
        ({"standby": PAIR}, "needs `listen` under"),
        (KERNEL | {"standby": {"machines": ["10.1.0.3"]}}, "two different IPv4"),
        (KERNEL | {"standby": {"machines": ["10.1.0.3", "10.1.0.3"]}}, "two different IPv4"),
        (KERNEL | {"standby": {"machines": ["10.1.0.3", "fd00::4"]}}, "two different IPv4"),
        (KERNEL | {"standby": {"machines": ["10.1.0.3", OURS]}}, f"{OURS} moves between them"),
        (KERNEL | {"standby": PAIR | {"virtual_router_id": 256}}, "virtual_router_id"),
        (KERNEL | {"provisioning": {"address": "10.1.0.3"}}, "a list of two"),
        (KERNEL | {"provisioning": {"address": ["10.1.0.3", OURS]}}, "this one moves"),
        ({"provisioning": {"address": ["10.1.0.3", "10.1.0.4"]}}, "expected one"),
        ({"outside": OUTSIDE, "inside": INSIDE, "standby": PAIR | {"addresses": "10.1.0.9"}}, "for kernel mode"),
    ],
)
def test_a_wrong_pair_is_refused(tmp_path, tables, complaint):
    (tmp_path / "site.toml").write_text(toml(tables))
    with pytest.raises(Failure, match=complaint):
        read_host(read_root(tmp_path / "site.toml"))


def test_keepalived_takes_every_kind_of_shared_address(lab, installation, keepalived):
    machine = lab.enter_context(Machine(installation, lab.namespace()))
    for name in ("eth0", "eth1", "eth2"):
        lab.link(machine.namespace, name, lab.namespace(), "eth0")
    tables = {
        "standby": PAIR | {"addresses": ["10.1.0.1", "2001:db8::1"]},
        "provisioning": {"address": PAIR["machines"]},
        "tenant.acme": {"public_key": KEY, "outside_address": [OURS, "203.0.113.9"]},
        "tenant.acme.inside": {"interface": "eth2", "address": "10.7.0.1/24"},
    }
    (machine.folder / "site.toml").write_text(toml(tables))
    assert "has neither of 10.1.0.3 and 10.1.0.4" in machine.attempt("keepalived").stderr

    machine.namespace.ip(
        "address add 198.51.100.4/24 dev eth0",
        "address add 2001:db8::4/64 dev eth0 nodad",
        "address add 10.1.0.4/24 dev eth1",
    )
    machine.enclavegw("keepalived", "--out", "made.conf")
    lines = {line.strip() for line in (machine.folder / "made.conf").read_text().splitlines()}
    assert lines >= {
        *("interface eth1", "unicast_src_ip 10.1.0.4", "10.1.0.3", "10.7.0.1/24 dev eth2 no_track"),
        *(f"{OURS}/32 dev eth0", "2001:db8::1/128 dev eth0", "10.1.0.1/32 dev eth1", "203.0.113.9/32 dev eth1"),
    }
    command = [*machine.namespace.wrapper, keepalived, "--config-test", "--use-file", machine.folder / "made.conf"]
    checked = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert checked.returncode == 0, checked.stderr
