"""A scripted IKEv2 peer, written from RFC 7296 apart from the gateway's code. It knows every key, and will send
anything. It speaks aes256gcm16-prfsha256 with x25519 or modp2048."""

import hmac
import os
import struct
from ipaddress import IPv4Network, ip_address

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from harness.esp import Sa
from harness.testbed import KEY, OURS, THEIRS

SA_INIT, IKE_AUTH, CREATE_CHILD_SA, INFORMATIONAL = 34, 35, 36, 37
SA, KE, IDI, IDR, CERT, CERTREQ, AUTH, NONCE, NOTIFY, DELETE, VENDOR, TSI, TSR, SK = range(33, 47)
SKF = 53
X25519, MODP2048 = 31, 14
COOKIE, REKEY_SA, FRAGMENTATION, HASHES = 16390, 16393, 16430, 16431
GCM_256, PRF_SHA256 = (1, 20, 256), (2, 5, 0)

# RFC 7427 A.3.
ECDSA_WITH = {"sha1": bytes.fromhex("300906072a8648ce3d0401"), "sha256": bytes.fromhex("300a06082a8648ce3d040302")}

# RFC 3526 3.
PRIME = int(
    "FFFFFFFFFFFFFFFFC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74020BBEA63B139B22514A08798E3404DD"
    "EF9519B3CD3A431B302B0A6DF25F14374FE1356D6D51C245E485B576625E7EC6F44C42E9A637ED6B0BFF5CB6F406B7ED"
    "EE386BFB5A899FA5AE9F24117C4B1FE649286651ECE45B3DC2007CB8A163BF0598DA48361C55D39A69163FA8FD24CF5F"
    "83655D23DCA3AD961C62F356208552BB9ED529077096966D670C354E4ABC9804F1746C08CA18217C32905E462E36CE3B"
    "E39E772C180E86039B2783A2EC07A28FB5C55DF06F4C52C9DE2BCBF6955817183995497CEA956AE515D2261898FA0510"
    "15728E5A8AACAA68FFFFFFFFFFFFFFFF",
    16,
)


def prf(key, data):
    return hmac.digest(key, data, "sha256")


def prf_plus(key, seed, size):
    blocks = [b""]
    while 32 * (len(blocks) - 1) < size:
        blocks.append(prf(key, blocks[-1] + seed + bytes([len(blocks)])))
    return b"".join(blocks)[:size]


def encode_payloads(payloads):
    """Encodes payloads given as (type, body) or (type, body, flags). Returns the first type and the bytes."""
    kinds = [payload[0] for payload in payloads] + [0]
    parts = (
        struct.pack("!BBH", after, sum(flags), 4 + len(body)) + body
        for (_, body, *flags), after in zip(payloads, kinds[1:], strict=True)
    )
    return kinds[0], b"".join(parts)


def decode_payloads(kind, data):
    payloads = []
    while kind:
        after, _, size = struct.unpack_from("!BBH", data)
        payloads.append((kind, data[4:size]))
        kind, data = after, data[size:]
    return payloads


def notifies(payloads):
    return {int.from_bytes(body[2:4]): body[4 + body[1] :] for kind, body in payloads if kind == NOTIFY}


def notify(kind, data=b"", spi=b""):
    return NOTIFY, struct.pack("!BBH", 3 if spi else 0, len(spi), kind) + spi + data


def proposal(protocol, spi, transforms, number=1):
    body = b""
    for index, (kind, name, bits) in enumerate(transforms):
        attribute = struct.pack("!HH", 0x800E, bits) if bits else b""
        body += (
            struct.pack("!BxHBxH", 3 if index + 1 < len(transforms) else 0, 8 + len(attribute), kind, name)
            + attribute
        )
    return SA, struct.pack(
        "!xxHBBBB", 8 + len(spi) + len(body), number, protocol, len(spi), len(transforms)
    ) + spi + body


def selector(kind, subnet):
    network = IPv4Network(subnet)
    return kind, struct.pack("!B3xBBHHH", 1, 7, 0, 16, 0, 65535) + network[0].packed + network[-1].packed


def identity(address):
    return b"\1\0\0\0" + ip_address(address).packed


def delete(spi):
    return DELETE, b"\3\4\0\1" + spi


class KeyShare:
    def __init__(self, group=X25519):
        self.group = group
        if group == X25519:
            key = x25519.X25519PrivateKey.generate()
            self.value = key.public_key().public_bytes_raw()
            self.agree = lambda value: key.exchange(x25519.X25519PublicKey.from_public_bytes(value))
        else:
            exponent = int.from_bytes(os.urandom(8))  # short, since tests make hundreds
            self.value = pow(2, exponent, PRIME).to_bytes(256)
            self.agree = lambda value: pow(int.from_bytes(value), exponent, PRIME).to_bytes(256)

    @property
    def payload(self):
        return KE, struct.pack("!Hxx", self.group) + self.value


class Wire:
    """The peer's port 500. It sends no NAT detection, so ESP goes bare."""

    def __init__(self, testbed, address=THEIRS, port=500):
        testbed.join()
        self.gateway = OURS
        self.socket = testbed.peer.open_socket()
        self.socket.bind((address, port))

    def send(self, message):
        self.socket.sendto(message, (self.gateway, 500))

    def receive(self, wanted=lambda message: True):
        while not wanted(message := self.socket.recv(65535)):
            pass
        return message


class Peer:
    """One IKE SA."""

    def __init__(self, wire, initiator=True, share=None, key=KEY):
        self.key = key
        self.wire, self.initiator, self.share = wire, initiator, share or KeyShare()
        self.spis = os.urandom(8) + bytes(8)
        self.nonce, self.child_spi = os.urandom(32), b"\xc1" + os.urandom(3)
        self.next_id, self.secrets, self._seen = 0, {}, set()

    def header(self, first, exchange, number, response, size):
        flags = (0x08 if self.initiator else 0) | (0x20 if response else 0)
        return self.spis + struct.pack("!BBBBII", first, 0x20, exchange, flags, number, 28 + size)

    def plain(self, payloads, response=False):
        first, body = encode_payloads(payloads)
        return self.header(first, SA_INIT, 0, response, len(body)) + body

    def init_payloads(self):
        suite = proposal(1, b"", [GCM_256, PRF_SHA256, (4, self.share.group, 0)])
        return [suite, self.share.payload, (NONCE, self.nonce), notify(FRAGMENTATION), notify(HASHES, b"\0\2\0\5")]

    def encrypt(self, first, body, exchange, number, response=False, fragment=b""):
        key, iv = self.secrets["SK_ei" if self.initiator else "SK_er"], os.urandom(8)
        size = 4 + len(fragment) + 8 + len(body) + 1 + 16
        start = (
            self.header(SKF if fragment else SK, exchange, number, response, size)
            + struct.pack("!BxH", first, size)
            + fragment
        )
        return start + iv + AESGCM(key[:32]).encrypt(key[32:] + iv, body + b"\0", start)

    def decrypt(self, message):
        key = self.secrets["SK_er" if self.initiator else "SK_ei"]
        padded = AESGCM(key[:32]).decrypt(key[32:] + message[32:40], message[40:], message[:32])
        return decode_payloads(message[28], padded[: -1 - padded[-1]])

    def derive(self, own_message, their_message):
        theirs = dict(decode_payloads(their_message[16], their_message[28:]))
        self.own_message, self.their_message, self.their_nonce = own_message, their_message, theirs[NONCE]
        self.nonces = self.nonce + self.their_nonce if self.initiator else self.their_nonce + self.nonce
        secret = self.share.agree(theirs[KE][4:])
        stream = prf_plus(prf(self.nonces, secret), self.nonces + self.spis, 168)
        cuts = {"SK_d": (0, 32), "SK_ei": (32, 68), "SK_er": (68, 104), "SK_pi": (104, 136), "SK_pr": (136, 168)}
        self.secrets = {"g^ir": secret, "SKEYSEED": prf(self.nonces, secret)} | {
            name: stream[a:b] for name, (a, b) in cuts.items()
        }
        self.next_id = 1 if self.initiator else 0

    def signed_octets(self, own, id_body):
        key = self.secrets["SK_pi" if own == self.initiator else "SK_pr"]
        return (self.own_message + self.their_nonce if own else self.their_message + self.nonce) + prf(key, id_body)

    def auth(self, own=True, address=THEIRS, key=None):
        return AUTH, b"\2\0\0\0" + prf(
            prf((key or self.key).encode(), b"Key Pad for IKEv2"), self.signed_octets(own, identity(address))
        )

    def child_payloads(self, asking, near="10.1.0.0/24", far="10.2.0.0/16", esn=0, group=0):
        suite = proposal(3, self.child_spi, [GCM_256, *([(4, group, 0)] if group else []), (5, esn, 0)])
        return [suite, selector(TSI, far if asking else near), selector(TSR, near if asking else far)]

    def child_keys(self, seed):
        """Returns the initiator's key, and then the responder's."""
        keys = prf_plus(self.secrets["SK_d"], seed, 72)
        return keys[:36], keys[36:]

    def sas(self, answer, seed):
        """Returns the SAs to and from the gateway, for a Child SA that this peer requested."""
        keys, gateway = self.child_keys(seed), self.wire.gateway
        return (
            Sa(int.from_bytes(answer[SA][8:12]), source=THEIRS, destination=gateway, key=keys[0]),
            Sa(int.from_bytes(self.child_spi), source=gateway, destination=THEIRS, key=keys[1]),
        )

    # The exchanges that this peer starts.

    def response(self, number):
        return self.wire.receive(
            lambda it: it[:8] == self.spis[:8] and it[19] & 0x20 and int.from_bytes(it[20:24]) == number
        )

    def init(self, payloads=None):
        """Follows a cookie, and returns the response's payloads."""
        payloads = payloads or self.init_payloads()
        self.wire.send(request := self.plain(payloads))
        response = self.response(0)
        answer = decode_payloads(response[16], response[28:])
        if COOKIE in notifies(answer):
            return self.init([notify(COOKIE, notifies(answer)[COOKIE]), *payloads])
        if KE in dict(answer):
            self.spis = response[:16]
            self.derive(request, response)
        return answer

    def send_request(self, exchange, payloads):
        self.wire.send(self.encrypt(*encode_payloads(payloads), exchange, self.next_id))
        self.next_id += 1
        return self.decrypt(self.response(self.next_id - 1))

    def auth_payloads(self, **child):
        return [(IDI, identity(THEIRS)), self.auth(), *self.child_payloads(True, **child)]

    def connect(self, **child):
        self.init()
        answer = dict(self.send_request(IKE_AUTH, self.auth_payloads(**child)))
        assert answer[AUTH] == self.auth(own=False, address=OURS)[1]
        return answer

    # The exchanges that the gateway starts.

    def answer_init(self):
        request = self.wire.receive(lambda it: it[18] == SA_INIT and not it[19] & 0x20)
        self.spis = request[:8] + os.urandom(8)
        self.wire.send(response := self.plain(self.init_payloads(), response=True))
        self.derive(response, request)

    def request(self):
        """Waits for a request that is not a retransmission. Returns its payloads, and a function that answers
        it."""
        message = self.wire.receive(lambda it: it[:16] == self.spis and not it[19] & 0x20 and it not in self._seen)
        self._seen.add(message)
        number = int.from_bytes(message[20:24])
        return self.decrypt(message), lambda payloads: self.wire.send(
            self.encrypt(*encode_payloads(payloads), message[18], number, True)
        )

    def accept(self, **child):
        self.answer_init()
        payloads, answer = self.request()
        assert dict(payloads)[AUTH] == self.auth(own=False, address=OURS)[1]
        answer([(IDR, identity(THEIRS)), self.auth(), *self.child_payloads(False, **child)])
        return dict(payloads)


def authenticate_with_certificates(wire, chain, signer=None, digest=hashes.SHA256, method=14):
    peer = Peer(wire)
    peer.init()
    me = identity(THEIRS)
    key = (signer or chain[0]).key
    signature = key.sign(peer.signed_octets(True, me), ec.ECDSA(digest())) if hasattr(key, "curve") else bytes(128)
    algorithm = ECDSA_WITH[digest.name]
    auth = AUTH, bytes([method, 0, 0, 0, len(algorithm)]) + algorithm + signature
    certificates = [(CERT, b"\4" + holder.der) for holder in chain]
    return peer.send_request(IKE_AUTH, [(IDI, me), *certificates, auth, *peer.child_payloads(True)])
