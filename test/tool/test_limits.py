"""Past each limit on what people write, a clear refusal: under a cap on memory and on the CPU's time."""

import re
import subprocess

import pytest

from enclavegw.tenant import keys
from harness.client_testbed import application, client_tables
from harness.cloud import operator_tables
from harness.pki import issue
from harness.resource_limits import LIMIT_COMMAND
from harness.testbed import TUNNEL, site_text, toml

PUBLIC = "ed25519:" + "ab" * 32


def address(number):
    return f"10.{2 + (number >> 16)}.{number >> 8 & 255}.{number & 255}"


def numbered(count, make):
    return dict(map(make, range(count)))


def tunnels(count, **more):
    return numbered(
        count, lambda n: (f"tunnel.t{n}", TUNNEL | {"remote_id": f"p{n}.test", "remote_subnets": address(n)} | more)
    )


def tenants_file(*tables, **tenant):
    whole = operator_tables(acme={"public_key": PUBLIC, "max_tunnels": 10_000} | tenant)
    return toml(whole | {name: content for some in tables for name, content in some.items()})


def endpoints(count):
    return numbered(count, lambda n: (f"endpoint.e{n}", {"address": f"10.1.{n // 200}.{10 + n % 200}"}))


def functions(count, **more):
    return numbered(count, lambda n: (f"function.f{n}", {"kind": "firewall", "rules": "empty"} | more))


RELAY = {"action": "relay", "local_subnets": "10.1.0.0/16"}
SITES = {
    "file": (lambda: "#" * (16 << 20) + "\n", "16"),
    "nesting": (lambda: "a = " + "[" * 100_000, "site.toml"),
    "dotted key": (lambda: "a." * 1_000_000 + "a = 1", "64"),
    "tunnels": (lambda: site_text({}) + toml(tunnels(10_001)), "10000"),
    "subnets": (lambda: site_text({"t": {"remote_subnets": list(map(address, range(0, 66, 2)))}}), "32"),
    "proposals": (
        lambda: site_text(
            {
                "t": {
                    "esp": [
                        f"aes{a}-sha{b}-{c}"
                        for a in (128, 256)
                        for b in (256, 384, 512)
                        for c in ("x25519", "ecp256", "ecp384")
                    ]
                }
            }
        ),
        "16",
    ),
    "key": (lambda: site_text({"t": {"psk_file": "long"}}), "1024"),
    "endless key": (lambda: site_text({"t": {"psk_file": "/dev/zero"}}), "psk_file"),
    "identity": (lambda: site_text({"t": {"local_id": "keyid:" + "a" * 513}}), "512"),
    "chain": (lambda: site_text({"t": {"cert_file": "chain.pem", "key_file": "own.pem"}}), "8"),
    "workers": (lambda: site_text({"t": {}}, router={"workers": 17}), "16"),
    "tenants": (lambda: toml(operator_tables(**numbered(101, lambda n: (f"t{n}", {"public_key": PUBLIC})))), "100"),
    "endpoints": (lambda: tenants_file(tunnels(1, **RELAY), endpoints(257)), "256"),
    "an endpoint's tunnels": (lambda: tenants_file(tunnels(65, **RELAY), endpoints(1)), "64"),
    "hops": (lambda: tenants_file(tunnels(64, **RELAY), endpoints(65)), "4096"),
    "functions": (lambda: tenants_file(tunnels(1), functions(65)), "64"),
    "stages": (
        lambda: tenants_file(tunnels(1, **RELAY, chain=[f"f{n}" for n in range(9)]), endpoints(1), functions(9)),
        "8",
    ),
    "instances": (lambda: tenants_file(tunnels(1), functions(1, instances=9)), "8"),
    "capacity": (lambda: tenants_file(tunnels(1), functions(1, capacity=2**20 + 1)), "1048576"),
    "clients": (lambda: tenants_file(tunnels(1), max_clients=10_001), "10000"),
    "applications": (
        lambda: toml(
            client_tables(PUBLIC) | numbered(33, lambda n: (f"application.a{n}", application(f"p{n}", n)))
        ),
        "32",
    ),
    "measurements": (
        lambda: toml(
            client_tables(PUBLIC)
            | {"application.a": application(None, 1, measurements=[f"{n:064x}" for n in range(65)])}
        ),
        "64",
    ),
}


def lines(count, make):
    return "".join(f"{make(number)}\n" for number in range(count))


def signature(number, options='content:"a";'):
    return f"alert tcp any any -> any any ({options} sid:{number + 1};)"


RULES = {
    "file": ("firewall", lambda: "#" * (64 << 20) + "\n", "64"),
    "firewall": ("firewall", lambda: lines(10_001, lambda n: f"allow tcp port {n + 1}"), "10000"),
    "blanks": ("firewall", lambda: "allow" + " " * 1_000_000 + "tcp port 65536", "65535"),
    "signatures": ("ids", lambda: lines(65_537, signature), "65536"),
    "a signature": ("ids", lambda: signature(0, f'msg:"{"a" * 65_536}";'), "65536"),
    "lists": ("ids", lambda: f"alert tcp {'[' * 10_000}any{']' * 10_000} any -> any any (sid:1;)", "nest"),
    "backends": (
        "balancer",
        lambda: "service 10.1.0.9 tcp 80\n" + lines(8192, lambda n: f"backend {address(n)}"),
        "7812",
    ),
    "services": ("balancer", lambda: lines(8193, lambda n: f"service {address(n)}"), "8192"),
    "a pattern": ("ids", lambda: signature(0, f'content:"{"a" * 4097}";'), "4096"),
    "names": ("analyzer", lambda: "dns alert except " + ",".join(f"n{n}" for n in range(257)), "256"),
    "steps": ("analyzer", lambda: "trojan alert steps " + ",".join(["ssh"] * 17), "16"),
    "outputs": ("lookup", lambda: "10.0.0.0/8 64\n", "63"),
    "mistakes": ("firewall", lambda: "nonsense\n" * 1_000_000, "nonsense"),
}

IMPORTS = {
    "file": (lambda: "#" * (16 << 20) + "\n", "16"),
    "nesting": (lambda: "a {\n" * 100_000, "16"),
    "itself": (lambda: "include swanctl.conf\n" * 10, "swanctl.conf"),
    "references": (
        lambda: (
            "s0 {\na = 1\n}\n" + lines(15, lambda n: f"s{n + 1} {{\n{lines(9, lambda m: f'c{m} : s{n} {{}}')}}}")
        ),
        "settings",
    ),
}


@pytest.fixture
def refusal(installation, folder):
    def run(*arguments):
        command = [*LIMIT_COMMAND, installation.prefix / "bin/enclavegw", *arguments]
        result = subprocess.run(command, cwd=folder.path, capture_output=True, text=True, timeout=300)
        said = (result.stderr + result.stdout).replace(",", "")
        assert result.returncode == 1 and "internal error" not in said and len(said) < 5000, said[:2000]
        return re.sub(r":\d+:|[\d.]+\.\d+(/\d+)?", "", said)  # lines and addresses

    return run


@pytest.mark.parametrize(("text", "limit"), SITES.values(), ids=SITES)
def test_a_site_file(folder, refusal, text, limit):
    holder = issue("gateway")
    keys.create_shared_key(folder.path / "a.token")
    for name, content in {
        "empty": "default deny",
        "long": "a" * 1025,
        "chain.pem": holder.pem * 9,
        "own.pem": holder.key_bytes(),
    }.items():
        folder.write(name, content)
    folder.write("site.toml", text())
    assert limit in refusal("check", "site.toml")


@pytest.mark.parametrize(("kind", "text", "limit"), RULES.values(), ids=RULES)
def test_rules(folder, refusal, kind, text, limit):
    folder.write("rules", text())
    assert limit in refusal("rules", "check", "--kind", kind, "rules")


@pytest.mark.parametrize(("text", "limit"), IMPORTS.values(), ids=IMPORTS)
def test_a_swanctl_conf(folder, refusal, text, limit):
    folder.write("swanctl.conf", text())
    assert limit in refusal("import", "swanctl.conf")


@pytest.mark.parametrize("command", ["check", "import", "verify-quote", "rules check", "keygen --show", "swap"])
def test_a_file_with_no_end(refusal, command):
    assert "/dev/zero" in refusal(*command.split(), "/dev/zero")
