"""The IKEv2 transforms that EnclaveIKE supports, with IANA's numbers and strongSwan's names.

C++: wire/ike/proposal.hh"""

from enum import IntEnum
from typing import NamedTuple

from enclavegw.wire.codec import U16


class TransformType(IntEnum):
    CIPHER, PRF, INTEGRITY, GROUP, ESN = range(1, 6)
    ADDKE1, ADDKE2, ADDKE3, ADDKE4, ADDKE5, ADDKE6, ADDKE7 = range(6, 13)


class Transform(NamedTuple):
    type: TransformType
    id: U16
    key_bits: U16 = 0


ALGORITHMS = {
    "null": Transform(TransformType.CIPHER, 11),
    "aes128": Transform(TransformType.CIPHER, 12, 128),
    "aes256": Transform(TransformType.CIPHER, 12, 256),
    "aes128gcm16": Transform(TransformType.CIPHER, 20, 128),
    "aes256gcm16": Transform(TransformType.CIPHER, 20, 256),
    "chacha20poly1305": Transform(TransformType.CIPHER, 28),
    "prfsha256": Transform(TransformType.PRF, 5),
    "prfsha384": Transform(TransformType.PRF, 6),
    "prfsha512": Transform(TransformType.PRF, 7),
    "sha256": Transform(TransformType.INTEGRITY, 12),
    "sha384": Transform(TransformType.INTEGRITY, 13),
    "sha512": Transform(TransformType.INTEGRITY, 14),
    "modp2048": Transform(TransformType.GROUP, 14),
    "modp3072": Transform(TransformType.GROUP, 15),
    "modp4096": Transform(TransformType.GROUP, 16),
    "ecp256": Transform(TransformType.GROUP, 19),
    "ecp384": Transform(TransformType.GROUP, 20),
    "ecp521": Transform(TransformType.GROUP, 21),
    "x25519": Transform(TransformType.GROUP, 31),
    "mlkem768": Transform(TransformType.GROUP, 36),
    "mlkem1024": Transform(TransformType.GROUP, 37),
    "noesn": Transform(TransformType.ESN, 0),
    "esn": Transform(TransformType.ESN, 1),
}
COMBINED_MODES = {"aes128gcm16", "aes256gcm16", "chacha20poly1305"}
