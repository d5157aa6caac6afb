"""The wire package says what the enclaves' C++ says, and its codec writes the encoding of wire/record.hh."""

import importlib
import pkgutil
import re
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar, get_args, get_origin

import pytest

from enclavegw import wire
from enclavegw.wire import algorithms, channel, codec, ids, policy
from enclavegw.wire.codec import I64, U8, U16, U32, Array, Malformed, Reader, encode
from harness.cpp import Declarations

pytestmark = pytest.mark.quick

ENCLAVES = Path(__file__).parents[2] / "enclaves"
MODULES = [one.name for one in pkgutil.iter_modules(wire.__path__) if one.name != "codec"]
INTEGERS = {"B": "uint8_t", "H": "uint16_t", "I": "uint32_t", "Q": "uint64_t", "q": "int64_t"}

# These have no C++ declaration of the same form, so each has a test of its own below.
IRREGULAR = {
    "ALGORITHMS",
    "APPLICATIONS",
    "COMBINED_MODES",
    "CHAIN_ENDS_ADDRESS",
    "IdentityType",
    "IdsRules",
    "REPORT_SIZE",
}


def read(*paths):
    return "".join((ENCLAVES / path).read_text() for path in paths)


def cpp_of(module, change=("", "")):
    source = read(*re.findall(r"[\w/]+\.(?:hh|cc)", module.__doc__.partition("C++:")[2]))
    assert change[0] in source
    aliases = read("wire/channel.hh", "wire/sa.hh", "wire/ike/proposal.hh", "function/limits.hh")
    return Declarations(source.replace(*change), aliases)


def cpp_type(kind):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        form = arguments[1]
        return f"array<uint8_t, {form.size}>" if isinstance(form, Array) else INTEGERS[form.letter]
    if origin is tuple:
        (item,) = set(arguments)
        return f"array<{cpp_type(item)}, {len(arguments)}>"
    if origin:
        name = "optional" if type(None) in arguments else "vector" if origin is Sequence else origin.__name__
        return f"{name}<{cpp_type(arguments[0])}>"
    if isinstance(kind, TypeVar):
        return "T"
    return "vector<uint8_t>" if kind in (bytes, str) else "uint8_t" if issubclass(kind, Enum) else kind.__name__


def python_fields(record):
    hints = record.__annotations__ if getattr(record, "__parameters__", ()) else codec.fields(record)
    return [(name, cpp_type(kind)) for name, kind in hints.items()]


def members(enum):
    return {one.name.lower(): one[0] if isinstance(one, bytes) else one.value for one in enum}


def both_sides(name, change=("", "")):
    """Returns all that a module declares, as Python has it and as C++ has it."""
    module = importlib.import_module(f"enclavegw.wire.{name}")
    cpp, ours, theirs = cpp_of(module, change), {}, {}
    for name, value in vars(module).items():
        if name in IRREGULAR or name in vars(codec):
            continue
        if name.isupper():
            ours[name] = value.decode() if isinstance(value, bytes) else value
            theirs[name] = cpp.constant(name.lower())
        elif isinstance(value, type) and value.__module__ == module.__name__:
            is_enum = issubclass(value, Enum)
            ours[name] = members(value) if is_enum else python_fields(value)
            theirs[name] = cpp.enum(name) if is_enum else cpp.fields(name)
    return ours, theirs


@pytest.mark.parametrize("module", MODULES)
def test_every_record_enum_and_constant_is_as_the_cpp_declares_it(module):
    ours, theirs = both_sides(module)
    assert ours and ours == theirs


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [
        ("policy", "rekey_bytes, rekey_packets,", "rekey_packets, rekey_bytes,"),
        ("policy", "uint32_t lease", "uint64_t lease"),
        ("channel", "enum class Role : uint8_t", "enum class Role : uint16_t"),
        ("channel", "function, client }", "function, client, another }"),
        ("channel", "enclavegw channel proof", "enclavegw proof"),
        ("limits", "hops = 4096", "hops = 4097"),
    ],
)
def test_a_change_to_the_cpp_alone_is_noticed(module, old, new):
    ours, theirs = both_sides(module, (old, new))
    assert ours != theirs


def test_the_algorithms_are_the_enclaves():
    cpp = cpp_of(algorithms)
    types, rows = (
        cpp.enum("TransformType"),
        re.findall(r'\{\{TransformType::(\w+), (\d+), (\d+)\}, "(\w+)"', cpp.text),
    )
    assert {
        name: (types[kind], int(number), int(bits)) for kind, number, bits, name in rows
    } == algorithms.ALGORITHMS
    combined = re.findall(r"cipher\.id == (\d+)", cpp.text)
    assert {row[3] for row in rows if row[0] == "cipher" and row[1] in combined} == algorithms.COMBINED_MODES


def test_identity_types_and_the_address_of_a_chains_ends_are_the_enclaves():
    cpp = cpp_of(policy)
    assert members(policy.IdentityType) == {name: cpp.constant(name) for name in members(policy.IdentityType)}
    high, low, version = policy.CHAIN_ENDS_ADDRESS
    assert f"chain_ends_address{{uint64_t{{{high >> 32:#x}}} << 32, {low}, {version}}}" in cpp.text


def test_a_reports_parts_are_where_the_enclaves_look():
    report = channel.Report(range(channel.REPORT_SIZE))
    for part in ("measurement", "data"):
        found = re.search(rf"{part}\(\) const .*slice\((\d+), (\d+)\)", cpp_of(channel).text)
        assert (getattr(report, part).start, len(getattr(report, part))) == tuple(map(int, found.groups()))


def test_the_ids_reads_its_rules_in_our_order_and_finds_them_by_our_keys():
    cpp = cpp_of(ids)
    reads = re.findall(r"(?:reader\.get|decode)<(.*)>\(", read("function/inspection/ids_rules.cc"))
    assert {name: cpp.constant(name) for name in ids.APPLICATIONS} == ids.APPLICATIONS
    assert [*(kind for _, kind in python_fields(ids.IdsRules)), cpp_type(ids.UnreadableTls)] == list(
        map(cpp.type, reads)
    )
    parts = {"subject": 2, "area": 3, "protocol": 257, "by": 1, "port": 443}
    terms = re.findall(
        r"(\w+)[)}]?(?: << (\d+))?\s*[|;]", re.search(r" key\(Input .*\s*return ([^;]*;)", cpp.text)[1]
    )
    assert ids.RuleGroup.key(**parts) == sum(int(parts.get(name, name)) << int(shift or 0) for name, shift in terms)


class Sample(NamedTuple):
    small: U16
    signed: I64
    flag: bool
    role: channel.Role
    text: str
    fixed: Annotated[bytes, Array(2)]
    absent: U32 | None
    present: U8 | None
    pairs: Sequence[tuple[U8, U16]]


SAMPLE = Sample(0x102, -2, True, channel.Role.CLIENT, "é", b"ab", None, 0, ((1, 2), (3, 4)))
ENCODED = bytes.fromhex("0102 fffffffffffffffe 01 05 00000002c3a9 6162 00 0100 00000002 010002 030004")


def test_each_type_has_the_encoding_of_record_hh():
    reader = Reader(ENCODED + b"more")
    assert (encode(SAMPLE), reader.get(Sample), reader.rest) == (ENCODED, SAMPLE, b"more")


def test_damaged_bytes_are_malformed():
    cut = [ENCODED[:size] for size in range(len(ENCODED))]
    bad_flag, bad_role, false_count = (ENCODED[:at] + b"\xff" + ENCODED[at + 1 :] for at in (10, 11, 23))
    for damaged in (*cut, bad_flag, bad_role, false_count):
        with pytest.raises(Malformed):
            Reader(damaged).get(Sample)


def test_bytes_of_the_wrong_size_are_not_written():
    with pytest.raises(ValueError, match="expected 2 bytes, got 3"):
        encode(SAMPLE._replace(fixed=b"abc"))
