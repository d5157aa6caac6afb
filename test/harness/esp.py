"""SAs as ManualSA and as Scapy know them, and graphs that put packets through the elements."""

import hashlib
import json
import struct
from dataclasses import dataclass, field
from ipaddress import ip_address

from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.ipsec import ESP, SecurityAssociation, _ESPPlain
from scapy.utils import checksum

from harness.graphs import ETHERNET, PACKAGE, read_pcap, write_pcap

# Scapy's cipher and the size of its key, then the same for integrity.
SUITES = {
    "aes128gcm16": ("AES-GCM", 20, "NULL", 0),
    "aes256gcm16": ("AES-GCM", 36, "NULL", 0),
    "chacha20poly1305": ("CHACHA20-POLY1305", 36, "NULL", 0),
    **{
        f"aes{bits}-sha{sha}": ("AES-CBC", bits // 8, f"SHA2-{sha}-{sha // 2}", sha // 8)
        for bits in (128, 256)
        for sha in (256, 384, 512)
    },
    "null-sha256": ("NULL", 0, "SHA2-256-128", 32),
}
OVER_IPV6 = {"source": "2001:db8::1", "destination": "2001:db8::2"}


def parse(packet):
    return IP(packet) if packet[0] >> 4 == 4 else IPv6(packet)


def inner(version=4, **fields):
    """An IP header that the default selectors cover."""
    if version == 4:
        return IP(**{"src": "10.1.0.5", "dst": "10.2.0.9"} | fields)
    return IPv6(**{"src": "fd01::5", "dst": "fd02::9"} | fields)


def datagram(size, destination="10.2.0.9", dont_fragment=False):
    """An IP packet of exactly this size, made without Scapy where thousands are needed."""
    to = ip_address(destination).packed
    payload = hashlib.shake_128(b"%d" % size).digest(size)
    if len(to) == 16:
        return (struct.pack("!IHBB", 6 << 28, size - 40, 253, 64) + ip_address("fd01::5").packed + to + payload)[
            :size
        ]
    header = struct.pack("!HHHHBBH4B", 0x4500, size, 1, dont_fragment << 14, 64, 253, 0, 10, 1, 0, 5) + to
    return (header[:10] + struct.pack("!H", checksum(header)) + header[12:] + payload)[:size]


@dataclass
class Sa:
    """One direction of a tunnel. `options` are further ManualSA keywords, for both of its ends."""

    spi: int = 0x1001
    suite: str = "aes256gcm16"
    source: str = "192.0.2.1"
    destination: str = "192.0.2.2"
    source_ts: str = "10.1.0.0/16 fd01::/16"
    destination_ts: str = "10.2.0.0/16 fd02::/16"
    options: dict = field(default_factory=dict)
    key: bytes | None = None

    def __post_init__(self):
        self.cipher, key_size, self.integrity, auth_key_size = SUITES[self.suite]
        material = hashlib.shake_128(b"%d" % self.spi).digest(key_size + auth_key_size)
        self.key, self.auth_key = self.key or material[:key_size], material[key_size:]
        self.esn = self.options.get("ESN") == "true"

    def words(self, direction, **more):
        ends = [(self.source, self.source_ts), (self.destination, self.destination_ts)]
        (local, local_ts), (remote, remote_ts) = ends if direction == "out" else reversed(ends)
        words = {"DIRECTION": direction, "SPI": hex(self.spi), "SUITE": self.suite, "KEY": self.key.hex()}
        words |= {"AUTH_KEY": self.auth_key.hex(), "LOCAL": local, "REMOTE": remote}
        words |= {"LOCAL_TS": local_ts, "REMOTE_TS": remote_ts} | self.options | more
        return ", ".join(f"{keyword} {value}" for keyword, value in words.items() if value != "")

    def sender(self, enclave="esp", **more):
        return f"ManualSA({enclave}, {self.words('out', **more)});\n"

    def receiver(self, enclave="esp", **more):
        return f"ManualSA({enclave}, {self.words('in', **more)});\n"

    def outer(self, **fields):
        return (IPv6 if ":" in self.source else IP)(**{"src": self.source, "dst": self.destination} | fields)

    def _scapy(self, sequence):
        return SecurityAssociation(
            ESP,
            spi=self.spi,
            crypt_algo=self.cipher,
            crypt_key=self.key or None,
            auth_algo=self.integrity,
            auth_key=self.auth_key or None,
            tunnel_header=self.outer(),
            esn_en=self.esn,
            esn=sequence >> 32,
        )

    def carry(self, esp, **outer_fields):
        """Puts the outer headers on ESP's bytes."""
        if port := self.options.get("UDP_PORT"):
            return bytes(self.outer(**outer_fields) / UDP(sport=port, dport=port) / bytes(esp))
        return bytes(self.outer(**{"nh" if ":" in self.source else "proto": 50} | outer_fields) / bytes(esp))

    def encrypt(self, packet, sequence=1, **outer_fields):
        scapy = self._scapy(sequence)
        scapy.seq_num = sequence & 0xFFFFFFFF
        return self.carry(scapy.encrypt(parse(bytes(packet)))[ESP], **outer_fields)

    def encrypt_raw(self, data, sequence, next_header=4, padding=b"", pad_length=None):
        """Returns an authentic packet with any content. The suite must be an AEAD."""
        scapy = self._scapy(sequence)
        pad_length = len(padding) if pad_length is None else pad_length
        plain = _ESPPlain(spi=self.spi, seq=sequence, iv=sequence.to_bytes(8), data=bytes(data))
        plain.padding, plain.padlen, plain.nh = padding, pad_length, next_header
        return self.carry(scapy.crypt_algo.encrypt(scapy, plain, scapy.crypt_key))

    def decrypt(self, packet, sequence=0):
        """Decrypts one of our packets with Scapy, which raises an error if the ICV is wrong."""
        scapy = self._scapy(sequence)
        esp = ESP(esp_bytes(packet))
        assert esp.spi == self.spi
        scapy.auth_algo.verify(esp, scapy.auth_key, esn_en=self.esn, esn=sequence >> 32)
        icv_size = scapy.crypt_algo.icv_size or scapy.auth_algo.icv_size
        plain = scapy.crypt_algo.decrypt(scapy, esp, scapy.crypt_key, icv_size, esn_en=self.esn, esn=sequence >> 32)
        assert plain.nh == (4 if plain.data[0] >> 4 == 4 else 41)
        assert (len(plain.data) + plain.padlen + 2) % 4 == 0
        return plain.data


def esp_bytes(packet):
    """Returns the bytes from the SPI on, of a packet with no IP options."""
    start, protocol = (20, packet[9]) if packet[0] >> 4 == 4 else (40, packet[6])
    return packet[start + (8 if protocol == 17 else 0) :]


def spi_of(packet):
    return int.from_bytes(esp_bytes(packet)[:4])


def sequence_of(packet):
    return int.from_bytes(esp_bytes(packet)[4:8])


@dataclass
class PacketResults:
    results: list
    rejects: list
    errors: list
    reasons: dict
    sas: list
    ecalls: int


def _through(click, element, outputs, sas, packets):
    # Called Ethernet, the packets reach the element unchecked and with no IP annotation.
    write_pcap(click.folder / "in.pcap", packets, ETHERNET)
    graph = f"{PACKAGE} esp :: EnclaveESP({click.esp_arguments}); {sas}"
    graph += f"FromDump(in.pcap, STOP true) -> it :: {element};"
    graph += "".join(f"it[{port}] -> ToDump({port}.pcap, ENCAP IP, SNAPLEN 0);" for port in range(outputs))
    values = click.read(graph, ["it.count", "it.drops", "it.drop_reasons", "it.ecalls", "esp.sas"])
    count, drops, reasons, ecalls, sas = (
        json.loads(values[name]) for name in ("it.count", "it.drops", "it.drop_reasons", "it.ecalls", "esp.sas")
    )
    results, rejects, errors = (read_pcap(click.folder / f"{n}.pcap") if n < outputs else [] for n in range(3))

    # These hold for every run.
    assert drops == sum(reasons.values()) == len(rejects)
    assert count <= len(results) and count + drops <= len(packets)
    assert set(rejects) <= set(map(bytes, packets)), "a reject was changed"
    return PacketResults(results, rejects, errors, reasons, sas, ecalls)


def encap(click, sas, packets, arguments=""):
    return _through(click, f"EnclaveESPEncap(esp{arguments})", 3, sas, packets)


def decap(click, sas, packets):
    return _through(click, "EnclaveESPDecap(esp)", 2, sas, packets)
