"""The graphs in configs/, with real hosts on either side."""

import os
import random
import signal
import socket
import struct
import subprocess

import pytest
from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.l2 import ARP, Ether
from scapy.utils import checksum

from enclavegw.processes import wait_until
from enclavegw_lab.manual_sites import two_sites
from harness.esp import Sa, datagram, inner
from harness.graphs import ETHERNET, read_pcap, write_pcap
from harness.sockets import drain, open_tap

SECRET = b"not for the wire"


def ping(site, arguments):
    """What ping says, whether or not it is answered."""
    return site.host.start(f"ping -n -c 1 -W 5 {arguments}").communicate(timeout=30)[0]


def test_hosts_and_gateways_answer_pings_and_ttl_runs_out_at_each_hop(tunnel):
    left = tunnel.left
    assert "from 10.2.0.2: icmp_seq=1 ttl=62" in ping(left, "10.2.0.2")
    for gateway in ("10.1.0.1", "10.2.0.1"):
        assert "1 received" in ping(left, f"-s 3000 {gateway}")
    assert "From 10.1.0.1 icmp_seq=1 Time to live exceeded" in ping(left, "-t 1 10.2.0.2")
    assert "From 10.2.0.1 icmp_seq=1 Time to live exceeded" in ping(left, "-t 2 10.2.0.2")


def test_large_packets_are_fragmented_or_teach_the_host_the_mtu(tunnel):
    left = tunnel.left
    for size in (1418, 1419, 1472, 1473, 8000):
        assert "1 received" in ping(left, f"-M dont -s {size} 10.2.0.2")
    assert "From 10.1.0.1 icmp_seq=1 Frag needed and DF set (mtu = 1446)" in ping(left, "-M do -s 1419 10.2.0.2")
    assert "1 received" in ping(left, "-M do -s 1418 10.2.0.2")


def test_a_packet_too_big_for_the_inside_earns_an_error_through_the_tunnel(tunnel):
    tunnel.udp_pair()
    wire = open_tap(tunnel.right.gateway, "outside")
    inbound = Sa(0x1001, source="192.0.2.2", destination="192.0.2.1", key=bytes.fromhex(tunnel.right.key))
    big = IP(src="10.2.0.2", dst="10.1.0.2", flags="DF") / UDP() / bytes(1600)
    for part in reversed(fragment(IP(inbound.encrypt(big)), 1480)):
        wire.send(bytes(Ether(src="02:00:00:00:00:02", dst="02:00:00:00:00:01") / part))
    answer = next(frame for frame in iter(lambda: wire.recv(2000), None) if ARP not in Ether(frame))
    error = IP(Sa(0x1002, key=bytes.fromhex(tunnel.left.key)).decrypt(answer[14:]))
    assert (error.src, error.dst, error.nexthopmtu) == ("10.1.0.1", "10.2.0.2", 1500)


def test_tcp_uses_segments_that_fit(tunnel):
    server, client = (site.host.open_socket(kind=socket.SOCK_STREAM) for site in (tunnel.right, tunnel.left))
    server.bind(("10.2.0.2", 5000))
    server.listen()
    client.connect(("10.2.0.2", 5000))
    data = os.urandom(30_000)
    client.sendall(data)
    client.shutdown(socket.SHUT_WR)
    with server.accept()[0] as accepted, accepted.makefile("rb") as stream:
        accepted.settimeout(10)
        assert stream.read() == data
    assert client.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) <= 1406
    assert tunnel.near.control.read_json("encap.drops") == 0


def test_the_wire_carries_only_esp_that_scapy_can_open_and_nothing_without_an_sa(tunnel):
    wire = open_tap(tunnel.right.gateway, "outside")
    sender, receiver = tunnel.udp_pair()
    sender.send(SECRET)
    assert receiver.recv(100) == SECRET
    frames = [Ether(frame) for frame in drain(wire)]
    encrypted = [bytes(frame[IP]) for frame in frames if ARP not in frame]
    assert [IP(packet).proto for packet in encrypted] == [50, 50]
    assert Sa(0x1002, key=bytes.fromhex(tunnel.left.key)).decrypt(encrypted[1]).endswith(SECRET)

    control = tunnel.near.control
    sender.sendto(SECRET, ("192.0.2.2", 5000))
    wait_until(lambda: control.read_json("encap.drops") == 1, "a drop")
    control.write("esp.delete_sa", "SPI 0x1002")
    sender.send(SECRET)
    wait_until(lambda: control.read_json("encap.drop_reasons") == {"no_sa": 2}, "another")
    others = [frame for frame in map(Ether, drain(wire)) if ARP not in frame or frame.psrc != frame.pdst]
    assert others == [], "nothing but announcements"


def test_plaintext_from_the_wire_does_not_get_in(tunnel):
    sender, receiver = tunnel.udp_pair()
    wire = open_tap(tunnel.left.gateway, "outside")
    spoofed = IP(src="10.1.0.2", dst="10.2.0.2") / UDP(dport=5000) / b"spoofed"
    wire.send(bytes(Ether(src="02:00:00:00:00:99", dst="02:00:00:00:00:02") / spoofed))
    sender.send(b"honest")
    assert receiver.recv(100) == b"honest"


def hostile_frames(generator, mac, address, count):
    """IPv4 with sound checksums and little else: overlapping fragments, odd options, cut-off headers."""
    for _ in range(count):
        options = generator.randbytes(generator.choice([0, 0, 0, 4, 40]))
        payload = generator.choice([b"", b"\x08\0", b"\3\4"]) + generator.randbytes(
            generator.choice([0, 1, 6, 8, 16, 22, 62, 64, 1398, 1400])
        )
        flags = generator.choice([0, 0x2000, 0x2000, 0x4000]) | generator.choice(
            [0, 0, 1, 2, 8, 175, 350, 8100, 8191]
        )
        size, ttl, protocol = 20 + len(options), generator.choice([1, 64, 64]), generator.choice([1, 17, 50])
        header = struct.pack(
            "!BBHHHBB", 0x40 | size // 4, 0, size + len(payload), generator.randrange(200), flags, ttl, protocol
        )
        rest = socket.inet_aton(address.rpartition(".")[0] + ".77") + socket.inet_aton(address) + options
        packet = header + checksum(header + rest).to_bytes(2) + rest + payload
        yield bytes.fromhex(mac.replace(":", "") + "020000000099" + "0800") + packet


def test_hostile_frames_on_either_port_do_not_stop_a_gateway(tunnel):
    sender, receiver = tunnel.udp_pair()
    generator = random.Random(4)
    outside, inside = (
        open_tap(tunnel.right.gateway, "outside"),
        open_tap(tunnel.left.host, "eth0"),
    )
    for tap, mac, address in [
        (outside, "02:00:00:00:00:01", "192.0.2.1"),
        (inside, "02:00:00:00:01:01", "10.1.0.1"),
        (inside, "02:00:00:00:01:01", "10.2.0.1"),
    ]:
        for _ in range(50):
            for frame in hostile_frames(generator, mac, address, 100):
                tap.send(frame)
            sender.send(b"still here")
            assert receiver.recv(100) == b"still here", tunnel.near.log
    assert len(tunnel.near.log.splitlines()) < 30, "counters count, and logs do not"


def test_batches_stay_whole_from_port_to_port(tunnel):
    sender, receiver = tunnel.udp_pair()

    def sent_without_a_copy():
        """ARP's frames are copied, and may leave between the two reads."""
        read = tunnel.near.control.read_json
        while True:
            copies, count, copies_after = (read(f"outside/to.{name}") for name in ("copies", "count", "copies"))
            if copies == copies_after:
                return count - copies

    for router, element in ((tunnel.near, "encap"), (tunnel.far, "decap")):
        before = router.control.read_json(f"{element}.ecalls")
        router.process.send_signal(signal.SIGSTOP)  # so that a whole batch waits in its ring
        os.waitid(os.P_PID, router.process.pid, os.WSTOPPED)
        sent = sent_without_a_copy() if element == "decap" else None
        for _ in range(96):
            sender.send(SECRET)
        if sent is not None:
            wait_until(lambda sent=sent: sent_without_a_copy() == sent + 96, "the frames")
        router.process.send_signal(signal.SIGCONT)
        assert [receiver.recv(100) for _ in range(96)] == [SECRET] * 96
        assert router.control.read_json(f"{element}.ecalls") - before == 1
    assert sent_without_a_copy() == 2 * 96


def test_kernel_ports_talk_to_dpdk_ports(lab, installation, fastclick, backend, start_router):
    left, right = two_sites(lab)
    start_router(
        fastclick,
        left.with_keys((installation.configs / "kernel-ports.click").read_text(), right),
        backend=backend,
        defines=left.defines(right) | {"OUTSIDE": "outside", "INSIDE": "inside"},
        wrapper=left.gateway.wrapper,
    )
    with right.start(fastclick, backend, (installation.configs / "gateway.click").read_text(), left):
        assert "1 received" in ping(left, "10.2.0.2")
        assert "1 received" in ping(right, "-M dont -s 4000 10.1.0.2")


@pytest.mark.parametrize("suite", ["aes256gcm16", "aes256-sha256"])
def test_capture_files(click, installation, suite):
    sa, packets = Sa(suite=suite), [datagram(100), bytes(inner(6) / UDP()), datagram(9000, dont_fragment=True)]
    keys = [f"SUITE={suite}", f"KEY={sa.key.hex()}"] + ([f"AUTH_KEY={sa.auth_key.hex()}"] if sa.auth_key else [])
    frames = [bytes(12) + (b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd") + packet for packet in packets]
    write_pcap(click.folder / "my capture.pcap", [*frames, bytes(12) + b"\x08\x06" + bytes(28)], ETHERNET)
    result = click.run(installation.configs / "capture.click", "IN=my capture.pcap", *keys)
    assert result.returncode == 0, result.stderr
    assert [sa.decrypt(packet) for packet in read_pcap(click.folder / "esp.pcap")] == packets
    assert read_pcap(click.folder / "again.pcap") == packets


def run_demo(installation, *options, **environment):
    command = [installation.prefix / "bin/enclavegw", "demo", "manual", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=180, env=os.environ | environment)


def test_the_demo_passes(lab, installation, driver, backend, tmp_path):
    result = run_demo(installation, "--driver", driver.name, "--backend", backend, TMPDIR=str(tmp_path))
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"on {driver.name}" in result.stdout and f"backend {backend}" in result.stdout
    assert "1000 of 1000 answered" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_the_demo_fails_if_a_step_does(lab, installation, tmp_path):
    (tmp_path / "ping").write_text("#!/bin/sh\necho '5 packets transmitted, 4 received, rtt = 1/1/1'\n")
    (tmp_path / "ping").chmod(0o755)
    result = run_demo(installation, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert result.returncode == 1
    assert result.stderr.startswith("enclavegw: ping lost packets")
