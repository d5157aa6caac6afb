"""A wrong argument names the element, the keyword and what was expected."""

import pytest

from harness.esp import Sa, datagram, encap
from harness.graphs import PACKAGE

pytestmark = [pytest.mark.same_on_each_backend, pytest.mark.quick]

SA = Sa()
KEY = SA.key.hex()
ESP = f"{PACKAGE} esp :: EnclaveESP;\n"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ({"DIRECTION": "both"}, "DIRECTION: expected in or out"),
        ({"DIRECTION": ""}, "DIRECTION: required"),
        ({"SPI": 255}, "SPI: expected a number from 256 to 4294967295"),
        ({"SPI": "0x100000000"}, "SPI: expected a number"),
        ({"SUITE": "aes128-sha1"}, "SUITE: expected aes128gcm16, aes256gcm16, chacha20poly1305"),
        ({"SUITE": "aes256"}, "SUITE: expected"),
        ({"SUITE": "null"}, "SUITE: expected"),
        ({"KEY": KEY[:64]}, "KEY: expected 36 bytes (72 hex digits, the 4-byte salt last) for aes256gcm16, not 32"),
        ({"KEY": KEY[:-1]}, "KEY: expected hex digits"),
        ({"KEY": "$KEY"}, "KEY: expected a value, but its variable is not defined"),
        ({"KEY": ""}, "KEY: expected 36 bytes"),
        ({"AUTH_KEY": KEY}, "AUTH_KEY: expected none with aes256gcm16"),
        ({"SUITE": "aes256-sha384", "KEY": KEY[:64]}, "AUTH_KEY: expected 48 bytes"),
        ({"LOCAL": KEY}, "LOCAL: expected an IPv4 or IPv6 address"),
        ({"REMOTE": "2001:db8::2"}, "REMOTE: expected the IP version of LOCAL"),
        ({"LOCAL_TS": "10.1.0.0/16 10.1.0.0/33"}, "LOCAL_TS: selector 2: expected a prefix"),
        ({"LOCAL_TS": "10.1.0.0/16[tcp/9-8]"}, "LOCAL_TS: selector 1: expected"),
        ({"LOCAL_TS": "10.1.0.0/16[gre/80]"}, "LOCAL_TS: selector 1: expected"),
        ({"LOCAL_TS": " ".join(f"10.1.0.{n}" for n in range(33))}, "LOCAL_TS: expected 1 to 32 selectors"),
        ({"LOCAL_TS": "10.1.0.0/16", "REMOTE_TS": "fd02::/16"}, "REMOTE_TS: expected an IP version and protocol"),
        ({"WINDOW": 63}, "WINDOW: expected a number from 64 to 4096"),
        ({"WINDOW": 4097}, "WINDOW: expected a number from 64 to 4096"),
        ({"SEQ": 1 << 32}, "SEQ: expected at most 4294967295 without ESN"),
        ({"ESN": "maybe"}, "ESN: expected true, false"),
        ({"UDP_PORT": 65536}, "UDP_PORT: expected a number from 1 to 65535"),
        ({"REMOTE_UDP_PORT": 4500}, "REMOTE_UDP_PORT: expected only with UDP_PORT"),
        ({"MTU": 575}, "MTU: expected a number from 576"),
        ({"ACTION": "drop"}, "ACTION: expected terminate, forward or relay"),
        ({"ACTION": "forward"}, "ACTION: expected terminate or relay"),
        ({"ACTION": "forward", "DIRECTION": "in"}, "LOCAL_TS: expected the IP version of LOCAL"),
        ({"NEXT_HOP": "10.0.0.1"}, "NEXT_HOP: expected only with"),
        ({"DSCP": 64}, "DSCP: expected a number from 0 to 63"),
        ({"KYE": KEY}, "KYE: unknown argument"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_manual_sa(soft_click, words, complaint):
    said = soft_click.refusal(f"{ESP}mine :: {SA.sender(**words)}")
    assert ":3: While configuring 'mine :: ManualSA'" in said
    assert complaint in said
    assert KEY[:16] not in said


@pytest.mark.parametrize(
    ("graph", "complaint"),
    [
        ("it :: EnclaveESP(BACKEND tdx)", "BACKEND: expected soft, sgx-sim or sgx"),
        ("it :: EnclaveESP(CAPACITY 200001)", "CAPACITY: expected a number from 1 to 200000"),
        (
            "it :: EnclaveESP(BACKEND sgx, TRANSITION_CYCLES 1)",
            "TRANSITION_CYCLES: expected only with BACKEND soft",
        ),
        ("Idle -> it :: EnclaveESPDecap -> Discard", "ENCLAVE: required"),
        ("Idle -> it :: EnclaveESPDecap(nobody) -> Discard", "ENCLAVE: "),
        ("other :: Idle -> it :: EnclaveESPEncap(other) -> Discard", "EnclaveESP"),
        ("Idle -> it :: EnclaveESPEncap(esp, ICMP_SOURCE ::1) -> Discard", "ICMP_SOURCE: expected an IPv4 address"),
        ("it :: FromDPDKPort(0) -> Discard", "start the router with --dpdk"),
        (f"{SA.sender()} it :: {SA.sender(KEY=KEY[::-1])}", "SPI: expected a new one"),
        (f"{SA.sender()} it :: {SA.receiver(SPI=0x1002)}", "KEY: expected a key of its own"),
        (f"{SA.sender()} it :: {SA.sender(DIRECTION='in')}", "KEY: expected a key of its own"),
    ],
    ids=range(11),
)
def test_other_mistakes(soft_click, graph, complaint):
    said = soft_click.refusal(ESP + graph)
    assert "it :: " in said
    assert complaint in said


def test_the_usual_spellings_mean_the_same(soft_click):
    pairs = ":".join(KEY[i : i + 2] for i in range(0, len(KEY), 2))
    for words in [
        {"KEY": "0x" + KEY.upper(), "SPI": 4097, "SUITE": "AES256GCM16", "DIRECTION": "OUT"},
        {"KEY": f"\\<{KEY[:64]} {KEY[64:]}>", "SUITE": "aes256gcm128", "ESN": "no"},
        {"KEY": f'"{pairs}"', "LOCAL": '"192.0.2.1"', "LOCAL_TS": '"10.9.0.0/16, 10.1.2.3/16"'},
        {"LOCAL_TS": "10.9.0.0/16, fd01::/16,10.1.0.0/16", "REMOTE_TS": "10.2.0.0/16, 10.3.0.1"},
        {"KEY": f"{KEY[:36]}\r\n\t{KEY[36:]} /* salt last */", "REMOTE_TS": "10.2.0.0/16[any]"},
    ]:
        (encrypted,) = encap(soft_click, SA.sender(**words), [datagram(100)]).results
        assert SA.decrypt(encrypted) == datagram(100)


def test_the_backend_says_what_it_is(click):
    result = click.run("-q", "-h", "esp.backend", "-h", "esp.protection", stdin=ESP)
    assert result.stdout.split("\n")[1] == click.backend
    for said in (result.stdout, result.stderr):  # in status, and at start-up
        assert ("simulated" in said and "NOT protected" in said) == (click.backend != "sgx")


def test_an_argument_overrides_the_environment_and_a_wrong_one_is_named(soft_click):
    wrong = {"ENCLAVEGW_BACKEND": "sxg"}
    assert "ENCLAVEGW_BACKEND: expected soft, sgx-sim or sgx" in soft_click.refusal(ESP, env=wrong)
    result = soft_click.run(
        "-q", "-h", "esp.backend", stdin=f"{PACKAGE} esp :: EnclaveESP(BACKEND soft)", env=wrong
    )
    assert result.stdout.strip() == "soft"


@pytest.mark.parametrize("name", ["sgx-sim", "sgx"])
def test_a_backend_that_cannot_run_never_falls_back(soft_click, installation, name):
    result = soft_click.run("-q", "-h", "esp.backend", stdin=f"{PACKAGE} esp :: EnclaveESP(BACKEND {name})")
    if installation.why_not(name):
        assert (result.returncode, result.stdout) == (1, "")
        assert f"backend {name}" in result.stderr
    else:
        assert result.stdout.strip() == name
