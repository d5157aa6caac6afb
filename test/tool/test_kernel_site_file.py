"""Site files for kernel mode."""

from itertools import pairwise

import pytest

from enclavegw import Failure, generate
from enclavegw.site.reader import read_site
from harness.saving import SAVED
from harness.testbed import INSIDE, KEY, OURS, OUTSIDE, kernel_site, site_text

pytestmark = pytest.mark.quick

ROUTED = {"device": "vpn0", "local_subnets": None, "remote_subnets": None}
KERNEL = {"kernel": {"public_address": OURS}}
TENANT = {
    "kernel": {"listen": [OURS, "2001:db8::1"]},
    "provisioning": {"address": OURS},
    "tenant.acme": {"public_key": "ed25519:" + "5a" * 32},
}
VM = {"endpoint.vm": {"address": "10.1.0.11"}}


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "key").touch(0o600)
        (tmp_path / "key").write_text(KEY)
        (tmp_path / "site.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_site(tmp_path / "site.toml")

    return read_text


def test_public_address_is_the_identity_in_both_modes(read):
    for text in (
        kernel_site({"t": {}}, kernel={"public_address": "203.0.113.1"}),
        site_text({"t": {}}, OUTSIDE | {"public_address": "203.0.113.1"}),
    ):
        assert read(text).tunnels[0].local_id.spelling == "203.0.113.1"


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_route_based_tunnel_has_everything_on_both_sides_however_its_file_was_saved(read, save):
    text = kernel_site({"t": ROUTED | {"device_address": "169.254.10.2/30, FD00:10::2/64"}}, **KERNEL)
    (tunnel,) = read(save(text)).tunnels
    assert [str(one) for one in tunnel.local_subnets + tunnel.remote_subnets] == ["0.0.0.0/0", "::/0"] * 2
    assert list(map(str, tunnel.device_address)) == ["169.254.10.2/30", "fd00:10::2/64"]


def test_devices_whose_names_are_alike_get_elements_of_their_own(read):
    names = ("a-b", "a_b", "a_b_0", "a", "a_encap")
    tunnels = {
        f"t{number}": ROUTED | {"device": name, "remote_id": f"p{number}"} for number, name in enumerate(names)
    }
    words = generate.graph(read(kernel_site(tunnels, **KERNEL))).split()
    declared = [name for name, following in pairwise(words) if following == "::"]
    assert len(declared) == len(set(declared))


@pytest.mark.parametrize(
    ("tunnels", "tables", "message"),
    [
        ({"t": {}}, {"kernel": {}, "outside": OUTSIDE, "inside": INSIDE}, "and not both"),
        ({"t": ROUTED}, {"outside": OUTSIDE, "inside": INSIDE}, "kernel mode"),
        ({"t": {"device_address": "169.254.0.2/30"}}, KERNEL, "it needs a device"),
        ({"t": ROUTED | {"device": "egw0"}}, KERNEL, "a device of its own"),
        ({"t": ROUTED | {"device": "a); Discard("}}, KERNEL, "device: expected"),
        ({"t": ROUTED | {"device_address": "169.254.0.2"}}, KERNEL, "with its prefix length"),
        ({"t": ROUTED, "u": ROUTED | {"remote_id": "u"}}, KERNEL, "each needs a device of its own"),
        ({"t": dict.fromkeys(("local_subnets", "remote_subnets"), "0.0.0.0/0")}, KERNEL, "needs a device"),
        ({"t": {"remote_subnets": "fd02::/64"}}, KERNEL, "the other side has no IPv"),
        ({"t": {"peer": "2001:db8::7"}}, {"kernel": {"listen": OURS}}, "listens at no such address"),
        ({"t": ROUTED}, TENANT, "a tenant cannot make devices"),
        ({"t": {"action": "forward", "peer": "2001:db8::7"}}, TENANT | VM, "relay"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_mistake_is_refused_with_its_reason(read, tunnels, tables, message):
    with pytest.raises(Failure, match=r"site\.toml:\d+: ") as caught:
        read(kernel_site(tunnels, **tables))
    assert message in str(caught.value)
