"""A client with no enclave, written from enclaves/features/clients/messages.hh and wire/channel.hh.
Its ESP is Scapy's. It has the tenant's key, and so any certificate that a test wants."""

import hashlib
import hmac
import re
import secrets
from ipaddress import IPv4Address
from itertools import count
from pathlib import Path
from types import SimpleNamespace

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from scapy.layers.inet import ICMP, IP

from enclavegw.site.credentials import read_shared_key
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.keys import raw
from enclavegw.tenant.measurement import measure
from harness.by_hand import (
    ANSWER,
    CERTIFICATE_LABEL,
    CERTIFICATE_PROOF_LABEL,
    CHANNEL_VERSION,
    CLIENT_ROLE,
    HELLO,
    IKE_ROLE,
    PROOF,
    RECORD,
    REPLY,
    Reader,
    Share,
    address,
    counted,
    integer,
    sign_manifest,
)
from harness.esp import Sa, esp_bytes

GATEWAY, REFUSAL = "198.51.100.1", b"\x0a"
MEASUREMENT = b"\x77" * 32
_HEADER = (Path(__file__).parents[2] / "enclaves/wire/status.hh").read_text()
STATUSES = re.findall(r"^    (\w+),", _HEADER, re.MULTILINE)


class Refused(Exception):
    """The agent refused. The argument is the name of a Status."""


def _address(reader):
    return str(IPv4Address(reader.take(24)[:4]))


def _selectors(reader):
    return [(_address(reader), reader.integer(2), reader.take(6))[:2] for _ in range(reader.integer(4))]


class ScriptedClient:
    def __init__(self, testbed, machine, application, token="a.token", **certificate):
        self._machine, self._key, self.address, self.version = machine, Ed25519PrivateKey.generate(), None, 0
        self.id = raw(self._key.public_key())[:8].hex()
        secret = read_shared_key(testbed.tenant.folder / token)
        tag = hmac.digest(secret, b"enclavegw client tag" + application.encode(), "sha256")[:16].hex()
        fields = {"role": CLIENT_ROLE, "gateway": GATEWAY, "measurement": MEASUREMENT, "signer": testbed.key}
        its = SimpleNamespace(**fields | {"epoch": 0} | certificate)
        content = integer(2, 2) + integer(its.role, 1) + counted(its.gateway.encode()) + counted(tag.encode())
        content += its.measurement + raw(self._key.public_key()) + integer(its.epoch, 4) + b"\1" + bytes(8)
        self.certificate = counted(content) + its.signer.sign(CERTIFICATE_LABEL + content)
        trusted = Trust(measure(testbed.installation.images), None, accept_simulated=True).accepted("ike")
        self._manifest = sign_manifest(testbed.key, 0, GATEWAY, (trusted, []), bytes(32))
        self._owner = raw(testbed.key.public_key()) + counted(GATEWAY.encode())
        self.roam()

    def roam(self):
        """Moves to another UDP port, as behind a NAT that has restarted."""
        self.socket = self._machine.open_socket()
        self.socket.connect((GATEWAY, 4500))

    def send_message(self, message, cookie=bytes(16)):
        parts = [message[:1000], message[1000:]] if len(message) > 1100 else [message]
        for number, part in enumerate(parts):
            self.socket.send(bytes(12) + self.session + cookie + bytes([number, len(parts)]) + part)

    def _next(self, wanted):
        while not wanted(datagram := self.socket.recv(4000)):
            pass
        return datagram

    def _frame(self):
        message = b""
        while True:
            datagram = self._next(lambda it: it.startswith(bytes(12) + self.session))
            assert len(datagram) <= 1280 - 48, "it would need IP fragments"
            message += datagram[38:]
            if datagram[36] + 1 == datagram[37]:
                return datagram[20:36], message

    def _message(self):
        if (message := self._frame()[1]).startswith(REFUSAL):
            raise Refused(STATUSES[int.from_bytes(message[1:])])
        return message

    def request_cookie(self):
        """Gives the cookie for a new session's hello."""
        self.session, self._share, self._numbers = secrets.token_bytes(8), Share(), count(1)
        claims = integer(CLIENT_ROLE, 1) + self._owner + self._share.value
        self.hello = HELLO + CHANNEL_VERSION + claims + self._manifest + b"\0"
        self.send_message(self.hello)
        cookie, message = self._frame()
        if (status := STATUSES[int.from_bytes(message[1:])]) != "cookie_needed":
            raise Refused(status)
        return cookie

    def send_hello(self, cookie):
        self.send_message(self.hello, cookie)
        answer = self._message()
        assert answer.startswith(ANSWER + integer(IKE_ROLE, 1) + self._owner)
        said = answer[1 : 2 + len(self._owner) + 4 + Share.ANSWER_SIZE + 12]
        self._transcript = hashlib.sha256(self.hello + said).digest()
        secret = self._share.complete(said)
        self._cipher = AESGCM(hmac.digest(self._transcript, secret, "sha256"))

    def record(self, leaving=False):
        number = integer(next(self._numbers), 8)
        lease_request = (
            integer(self.version, 8) + address(self.address and IPv4Address(self.address)) + bytes([leaving])
        )
        return RECORD + number + self._cipher.encrypt(bytes(4) + number, lease_request, None)

    def send_proof(self):
        certificate_proof = self.certificate + self._key.sign(CERTIFICATE_PROOF_LABEL + self._transcript + PROOF)
        self.proof = PROOF + counted(certificate_proof) + self.record()
        self.send_message(self.proof)
        return self.receive_lease_reply()

    def connect(self):
        self.send_hello(self.request_cookie())
        lease_reply = self.send_proof()
        return self.request_lease() if lease_reply.spi else lease_reply

    def request_lease(self, leaving=False):
        self.send_message(self.record(leaving))
        return self.receive_lease_reply()

    def receive_lease_reply(self):
        """Returns the next LeaseReply."""
        self.reply = self._message()
        assert self.reply.startswith(REPLY)
        reader = Reader(self._cipher.decrypt(integer(1, 4) + self.reply[1:9], self.reply[9:], None))
        lease_reply = SimpleNamespace(verdict=STATUSES[reader.integer(4)], spi=reader.integer(4))
        lease_reply.application, lease_reply.address = reader.counted().decode(), _address(reader)
        reader.take(32)
        lease_reply.reaches, lease_reply.lease, lease_reply.newest = (
            _selectors(reader),
            reader.integer(4),
            reader.integer(8),
        )
        lease_reply.grace = reader.integer(8) if reader.integer(1) else None
        if reader.integer(1):
            self.address = lease_reply.address
            self._take_sas(reader, lease_reply.spi)
        return lease_reply

    def wait_for_lease_reply(self, wanted):
        while not wanted(lease_reply := self.receive_lease_reply()):
            pass
        return lease_reply

    def _take_sas(self, reader, spi):
        reader.take(52 + 15)
        _selectors(reader), _selectors(reader), reader.take(24)
        self.keys, self._sequence = (reader.counted(), reader.counted()), count(1)
        suite = "null-sha256" if len(self.keys[0]) == 32 else "aes256gcm16"
        self._inbound, self._outbound = sas = [Sa(spi, suite, options={"ESN": "true"}) for _ in self.keys]
        for sa, key in zip(sas, self.keys, strict=True):
            setattr(sa, "key" if sa.key else "auth_key", key)

    def encrypt(self, packet):
        return esp_bytes(self._outbound.encrypt(packet, next(self._sequence)))

    def send(self, packet):
        self.socket.send(self.encrypt(packet))

    def receive(self):
        esp = self._next(lambda it: it.startswith(integer(self._inbound.spi, 4)))
        return IP(self._inbound.decrypt(self._inbound.carry(esp)))

    def reaches(self, destination, seconds=0.3):
        payload, timeout = secrets.token_bytes(16), self.socket.gettimeout()
        self.send(IP(src=self.address, dst=destination) / ICMP() / payload)
        self.socket.settimeout(seconds)
        try:
            while not bytes(self.receive()).endswith(payload):
                pass
        except TimeoutError:
            return False
        finally:
            self.socket.settimeout(timeout)
        return True
