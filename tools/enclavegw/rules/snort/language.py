"""Tells whether a rule is for Snort 2, Snort 3 or Suricata. They give some of the same words other meanings."""

from collections import Counter
from collections.abc import Sequence

from enclavegw.rules.snort import buffers, payload
from enclavegw.rules.snort.model import Language, Options

ONLY_SURICATA = {*buffers.SURICATA, *buffers.TRANSFORMS, "startswith", "endswith", "bsize", "noalert"} - {
    *buffers.SNORT
}
SNORTS_PROTOCOLS = ("ip", "icmp", "tcp", "udp")


def _pcre_flags(value: str) -> set[str]:
    return set(value.rpartition("/")[2]) & {*buffers.PCRE_FLAGS}


def _by_snorts_options(options: Options) -> Language | None:
    for index, (name, value) in enumerate(options):
        if name in ("service", "bufferlen") or (name == "content" and not value.endswith('"')):
            return Language.SNORT_3
        if name in (*payload.MODIFIERS, "uricontent", "urilen") or (name == "pcre" and _pcre_flags(value)):
            return Language.SNORT_2
        if name in buffers.MODIFIERS:
            before, after = (
                [one for one, _ in part if one in payload.TESTS] for part in (options[:index], options[index:])
            )
            if value or before[-1:] != ["content"] or not after:
                return Language.SNORT_3 if value or after else Language.SNORT_2
    return None


def shown_by(header: Sequence[str], options: Options) -> Language | None:
    """Suricata takes most of Snort 2's rules too, so those count as Snort 2's here."""
    for name, value in options:
        if name in ONLY_SURICATA or "." in name or (name == "pcre" and _pcre_flags(value) & {*"QVWZ"}):
            return Language.SURICATA
    language = _by_snorts_options(options)
    if len(header) == 2:
        return language or Language.SNORT_3
    if len(header) > 2 and header[1].lower() not in SNORTS_PROTOCOLS and language != Language.SNORT_3:
        return Language.SURICATA
    return language


def of_file(shown: Sequence[Language | None]) -> Language | None:
    """A tenth of its rules make a file Suricata's. Otherwise the majority decides."""
    votes = Counter(shown)
    if 10 * votes[Language.SURICATA] >= len(shown) and votes[Language.SURICATA] > votes[Language.SNORT_3]:
        return Language.SURICATA
    if votes[Language.SNORT_2] == votes[Language.SNORT_3]:
        return None
    return max(Language.SNORT_2, Language.SNORT_3, key=votes.__getitem__)


def of_rule(shown: Language | None, of_its_file: Language | None) -> Language | None:
    if shown == Language.SNORT_2 and of_its_file == Language.SURICATA:
        return of_its_file
    return shown or of_its_file
