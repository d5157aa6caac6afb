import pytest
from scapy.all import Ether, Raw
from scapy.contrib.macsec import MACsecSA

from enclavegw.control import HandlerError

pytestmark = pytest.mark.quick

# IEEE Std 802.1AEbw-2013, Annex C.1 and C.5: 54-octet frames under GCM-AES-128, -256, -XPN-128 and -XPN-256.
DATA = "08000f101112131415161718191a1b1c1d1e1f202122232425262728292a2b2c2d2e2f3031323334"
EXTENDED = "ssci 0x7a30c118 salt e630e81a48de86a21c66fa6d"
C1 = (
    "d609b1f056637a0d46df998d",
    "0001",
    "sci 12153524c0895e81 an 2",
    "encrypt off",
    0xB2C28465,
    f"88e5222ab2c2846512153524c0895e81{DATA}0001",
)
C1_KEYS = ("ad7a2bd03eac835a6f620fdcb506b345", "e3c08a8f06c6e3ad95a70557b23f75483ce33021a9c72b7025666204c69c0b72")
C1_ENDS = (
    "f09478a9b09007d06f46e9b6a1da25dd",
    "2f0bc5af409e06d609ea8b7d0fa5ea50",
    "17fe1981ebdd4afc5062697e8baa0c23",
    "4dbd2f6a754a6cf728cc129ba6931577",
)
C5 = ("e20106d7cd0df0761e8dcd3d", "0004", "sci f0761e8dcd3d0001", "end_station on", 0x76D457ED, "88e54c2a76d457ed")
C5_KEYS = ("071b113b0ca743fecccf3d051f737382", "691d3ee909d7f54167fd1ca0b5d769081f2bde1aee655fdbab80bd5295ae6be7")
C5_ENDS = (
    "13b4c72b389dc5018e72a171dd85a5d3752274d3a019fbcaed09a425cd9b2e1c9b72eee7c9de7d52b3f3"
    "d6a5284f4a6d3fe22a5d6c2b960494c3",
    "c1623f55730c93533097addad25664966125352b43adacbd61c5ef3ac90b5bee929ce4630ea79f6ce519"
    "12af39c2d1fdc2051f8b7b3c9d397ef2",
    "9ca46984430203ed416ebdc2fe2622ba3e5eab6961c36383009e187e9b0c88564653b9abd216441c6ab6"
    "f0a232e9e44c978cf7cd84d43484d101",
    "88d9f7d1f1578ee34ba7b1abc89893ef1d3398c9f1dd3e47fbd8553e0ff786ef5699eb01ea10420d0ebd"
    "39a0e273c4c7f95ed843207d7a497dfa",
)
A, B = "02:00:00:00:00:0a", "02:00:00:00:00:0b"


@pytest.mark.parametrize("cipher", range(4))
def test_the_standards_vectors(function, cipher):
    it = function("macsec", outputs=2)
    for (addresses, tail, channel, mode, number, start), keys, ends in (
        (C1, C1_KEYS, C1_ENDS),
        (C5, C5_KEYS, C5_ENDS),
    ):
        sa = f"{channel} key {keys[cipher % 2]} " + (
            f"pn {0xB0DF459C << 32 | number} {EXTENDED}" if cipher > 1 else f"pn {number}"
        )
        it.load(f"learning off\nport 0 plain\nport 1 transmit {sa} {mode}\nport 1 receive {sa}")
        plain, protected = bytes.fromhex(addresses + DATA + tail), bytes.fromhex(addresses + start + ends[cipher])
        assert it.send([plain], 0) == [[], [protected], []]
        assert it.send([protected], 1) == [[plain], [], []]


class Channel:
    """One SA, in our words and in Scapy's."""

    def __init__(self, number, size=16, encrypt=True, send_sci=True, extended=False):
        self._options = {
            "sci": number,
            "an": number % 4,
            "key": bytes([number]) * size,
            "icvlen": 16,
            "encrypt": int(encrypt),
            "send_sci": int(send_sci),
        }
        self.words = f"sci {number:016x} an {number % 4} key {self._options['key'].hex()}"
        if extended:
            self._options |= {"xpn_en": True, "ssci": number, "salt": bytes(range(12))}
            self.words += f" ssci {number} salt {bytes(range(12)).hex()}"
        self.sending = f"{self.words} encrypt {encrypt} send_sci {send_sci}"

    def protect(self, frame, number):
        sa = MACsecSA(pn=number, **self._options)
        return bytes(sa.encrypt(sa.encap(frame)))


def frame(size=100, source=A, destination=B):
    return Ether(src=source, dst=destination, type=0x88B5) / Raw(bytes(at % 251 for at in range(size)))


@pytest.mark.parametrize(
    "options", [{}, {"size": 32, "send_sci": False}, {"encrypt": False}, {"size": 32, "extended": True}]
)
def test_one_ecall_verifies_switches_and_protects_as_scapy_would(function, options):
    first = 2**32 - 3 if options.get("extended") else 1
    arriving, leaving = Channel(1, **options), Channel(2, **options)
    it = function(
        "macsec",
        f"port 0 receive {arriving.words} pn {first}\nport 1 transmit {leaving.sending} pn {first + 1}",
        outputs=2,
    )
    frames = [frame(size) for size in (1, 45, 46, 47, 100, 1500, 9000)]
    sent = [arriving.protect(one, first + number).ljust(60, b"\0") for number, one in enumerate(frames)]
    before = it.read("ecalls")
    assert it.send(sent) == [
        [],
        [leaving.protect(one, first + 1 + number) for number, one in enumerate(frames)],
        [],
    ]
    assert it.read("ecalls") == before + 1


def test_forged_replayed_late_and_plain_frames_are_refused(function):
    channel = Channel(1)
    it = function("macsec", f"port 0 receive {channel.words} window 4\nport 1 plain", outputs=2)
    good = channel.protect(frame(), 10)
    forged = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    assert it.send([*forged, good[:-1], good[:30], bytes(frame())])[1] == []
    verdicts = {10: True, 7: True, 5: False, 6: True, 11: True}
    outputs = it.send(
        [*(channel.protect(frame(number), number) for number in verdicts), good, channel.protect(frame(), 7)]
    )
    assert outputs[1] == [bytes(frame(number)) for number, passes in verdicts.items() if passes]
    it.load(f"port 0 receive {channel.words}\nport 1 plain")
    assert it.send([good])[1] == []


@pytest.mark.parametrize("mode", ["batched", "exitless"])
def test_a_flooded_frame_is_protected_for_each_port_in_order(function, mode):
    one, other = Channel(1), Channel(2, 32)
    text = (
        f"port 0 plain\nport 1 transmit {one.sending}\nport 2 transmit {other.sending}\n"
        f"port 3 plain\nstatic {B} port 1"
    )
    it = function("macsec", text, outputs=4, arguments=f"MODE {mode}")
    everyone = frame(destination="ff:ff:ff:ff:ff:ff")
    assert it.send([everyone, frame(), everyone]) == [
        [],
        [one.protect(everyone, 1), one.protect(frame(), 2), one.protect(everyone, 3)],
        [other.protect(everyone, 1), other.protect(everyone, 2)],
        [bytes(everyone)] * 2,
        [],
    ]


def test_no_packet_number_is_used_twice(function):
    channel = Channel(1)
    text = f"port 0 plain\nport 1 transmit {channel.sending} pn {2**32 - 3}"
    it = function("macsec", text, outputs=2)
    for number, disturb in enumerate(
        [
            lambda: None,
            lambda: (it.load("port 0 plain"), it.control.write("it.flush"), it.load(text)),
            lambda: it.control.write("it.upgrade"),
        ]
    ):
        disturb()
        assert it.send([frame()])[1] == [channel.protect(frame(), 2**32 - 3 + number)]
    assert it.send([frame()])[1] == [] and it.read("drop_reasons") == {"exhausted": 1}


def test_past_the_most_keys_new_ones_are_refused_and_known_ones_are_not(function):
    def rules(keys):
        return "".join(f"port {key % 32} receive sci {key:016x} an 0 key {key:032x}\n" for key in keys)

    it = function("macsec", outputs=32)
    for first in range(0, 16384, 2048):
        it.load(rules(range(first, first + 2048)))
    with pytest.raises(HandlerError, match="at most 16384 MACsec keys"):
        it.load(rules([16384]))
    it.load(rules([0]))
