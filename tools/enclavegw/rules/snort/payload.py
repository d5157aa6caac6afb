"""The options that look at a rule's data."""

import re

from enclavegw import files
from enclavegw.rules.snort import pcre
from enclavegw.rules.snort.model import PCRE_FLAGS, UNLIMITED, PayloadTest, UnsupportedError
from enclavegw.wire import limits
from enclavegw.wire.ids import Area, Operand, TestKind, TestOrigin, TestRelation

MAX_PATTERN_SIZE = 4096
BUFFERS = {
    **dict.fromkeys(("pkt_data", "raw_data"), Area.RAW),
    "http_method": Area.METHOD,
    "http_uri": Area.URI,
    "http_raw_uri": Area.RAW_URI,
    "http_header": Area.HEADER,
    "http_raw_header": Area.RAW_HEADER,
    "http_cookie": Area.COOKIE,
    "http_stat_code": Area.STATUS_CODE,
    "http_stat_msg": Area.STATUS_MESSAGE,
    "http_client_body": Area.CLIENT_BODY,
    "file_data": Area.FILE_DATA,
}
PCRE_BUFFERS = {
    "B": Area.RAW,
    "M": Area.METHOD,
    "U": Area.URI,
    "I": Area.RAW_URI,
    "H": Area.HEADER,
    "D": Area.RAW_HEADER,
    "C": Area.COOKIE,
    "S": Area.STATUS_CODE,
    "Y": Area.STATUS_MESSAGE,
    "P": Area.CLIENT_BODY,
}
CONTENTS, BYTE_OPTIONS = ("content", "uricontent"), ("byte_test", "byte_jump", "byte_extract")
TESTS = (*CONTENTS, "pcre", *BYTE_OPTIONS, "isdataat", "bufferlen", "urilen")
FAST_PATTERN = ("fast_pattern", "fast_pattern_offset", "fast_pattern_length")
MODIFIERS = ("nocase", "rawbytes", "offset", "depth", "distance", "within", *FAST_PATTERN)
RELATIONS = {
    "=": (TestRelation.EQUAL, False),
    "<": (TestRelation.LESS, False),
    ">": (TestRelation.GREATER, False),
    "&": (TestRelation.SHARES_BITS, False),
    "^": (TestRelation.DIFFERS, False),
    ">=": (TestRelation.LESS, True),
    "<=": (TestRelation.GREATER, True),
}
BASES = {"dec": 10, "hex": 16, "oct": 8}
QUOTED = r'(!?)\s*"((?:[^"\\]|\\.)*)"'


def number(text: str, least: int, most: int) -> int:
    """Parses a decimal number, or a hexadecimal one after 0x."""
    match = re.fullmatch(r"([+-]?)(?:0[xX]([\da-fA-F]{1,16})|(\d{1,20}))", text.strip(), re.ASCII)
    value = match and int(match[1] + (match[2] or match[3]), 16 if match[2] else 10)
    if value is None or not least <= value <= most:
        raise ValueError(f"expected a number from {least} to {most}")
    return value


def comparison(text: str, most: int, inclusive: bool = False) -> tuple[int, int, bool]:
    """Returns the lowest and highest value, and whether the test is negated. <=> includes its ends, and <> does so
    only if `inclusive`."""
    if match := re.fullmatch(r"(\w+)\s*<(=?)>\s*(\w+)", text.strip()):
        inside = 0 if match[2] or inclusive else 1
        return number(match[1], 0, most) + inside, max(number(match[3], 0, most) - inside, 0), False
    match = re.fullmatch(r"(!=?|[<>]=?|=|)(.*)", text.strip(), re.DOTALL)
    assert match is not None
    value, sign = number(match[2], 0, most), match[1]
    if sign in ("<", ">="):
        return value, most, sign == "<"
    if sign in (">", "<="):
        return 0, value, sign == ">"
    return value, value, "!" in sign


def _content_bytes(text: str) -> bytes:
    pattern = b""
    for match in re.finditer(r"\|([^|]*)\||\\(.)|([^|\\]+)|(.)", text, re.DOTALL):
        if match[4] or (match[1] is not None and not re.fullmatch(r"(\s*[\da-fA-F]{2})*\s*", match[1])):
            raise ValueError("expected pairs of hex digits between two bars")
        pattern += bytes.fromhex(match[1]) if match[1] is not None else files.encode(match[2] or match[3])
    if not 0 < len(pattern) <= MAX_PATTERN_SIZE:
        raise ValueError(f"expected 1 to {MAX_PATTERN_SIZE} bytes")
    return pattern


class Payload:
    """In Snort 3, a buffer's name selects it for the options that follow. In Snort 2, most buffer names modify the
    content before them."""

    def __init__(self, sticky: bool) -> None:
        self.tests: list[PayloadTest] = []
        self._sticky, self._area, self._header = sticky, Area.RAW, ""
        self._after_selection: set[int] = set()  # the tests before which a buffer was selected
        self._variables: dict[str, int] = {}

    def read(self, name: str, value: str) -> None:
        if name in BUFFERS:
            self._select(name, value)
        elif name in MODIFIERS:
            self._modify(self._last_content(), name, value)
        elif len(self.tests) == limits.RULE_TESTS:
            raise UnsupportedError(f"it has over {limits.RULE_TESTS} payload options")
        else:
            test = PayloadTest(TestKind.CONTENT, self._area, self._header)
            getattr(self, f"_{name}")(test, value)
            follows = self.tests and len(self.tests) not in self._after_selection and test.area == self._area
            if follows and not self._sticky and test.relative and test.kind != TestKind.CONTENT:
                test.area = self.tests[-1].area
            self.tests.append(test)

    def finish(self) -> list[PayloadTest]:
        """Sets each test's `retry` and `final`, which limit the matcher's backtracking."""
        movers: dict[Area, list[PayloadTest]] = {}  # on which each area's cursor depends
        for index, test in enumerate(self.tests):
            if index in self._after_selection:
                movers.pop(test.area, None)
            before = movers.get(test.area, [])
            test.relative &= bool(before)
            varies = bool(test.offset.variable or test.extent.variable)
            for earlier in self.tests[:index] if varies else before if test.relative else ():
                earlier.retry = earlier.kind in (TestKind.CONTENT, TestKind.PCRE) and not earlier.negated
            only_later = test.kind == TestKind.CONTENT and not test.negated and test.extent == UNLIMITED
            steady = all(
                one.kind == TestKind.CONTENT and not one.offset.variable and not one.extent.variable
                for one in before
            )
            test.final = not varies and (not test.relative or (only_later and steady))
            moves = test.kind in (TestKind.CONTENT, TestKind.PCRE, TestKind.BYTE_JUMP, TestKind.BYTE_EXTRACT)
            if moves and not test.negated:
                movers[test.area] = [*(before if test.relative else ()), test]
        return self.tests

    def _last_content(self) -> PayloadTest:
        content = next((test for test in reversed(self.tests) if test.kind == TestKind.CONTENT), None)
        if content is None:
            raise ValueError("expected a content before it")
        return content

    def _select(self, name: str, value: str) -> None:
        if not self._sticky and name.startswith("http_"):
            self._last_content().area = BUFFERS[name]
            return
        field = re.fullmatch(r"field\s+([\w-]+)", value)
        if value and not (field and "header" in name and "cookie" not in field[1].lower()):
            raise UnsupportedError(f"{name} takes no argument here but a header's `field`, other than a cookie")
        self._area, self._header = BUFFERS[name], field[1].lower() if field else ""
        self._area = Area.FORM if self._area == Area.CLIENT_BODY else self._area
        self._after_selection.add(len(self.tests))

    def _amount(self, text: str, least: int = -65535, most: int = 65535) -> Operand:
        if text.strip() in self._variables:
            return Operand(0, self._variables[text.strip()])
        return Operand(number(text, least, most))

    def _content(self, test: PayloadTest, value: str) -> None:
        match = re.fullmatch(QUOTED + r"\s*((?:,[^,]*)*)", value, re.DOTALL)
        if match is None:
            raise ValueError("expected text in plain double quotes")
        test.negated, test.pattern, test.extent = bool(match[1]), _content_bytes(match[2]), UNLIMITED
        for modifier in match[3].split(",")[1:]:
            name, *argument = modifier.split(None, 1) or [""]
            if name in ("width", "endian"):
                raise UnsupportedError(f"content's {name} is not supported")
            if name not in MODIFIERS:
                raise ValueError(f"unknown modifier {name[:20]!r}")
            self._modify(test, name, "".join(argument))

    def _uricontent(self, test: PayloadTest, value: str) -> None:
        self._content(test, value)
        test.area = Area.URI

    def _modify(self, content: PayloadTest, name: str, value: str) -> None:
        if name in content.modifiers:
            raise ValueError(f"the content has {name} already")
        content.modifiers.add(name)
        if content.modifiers & {"offset", "depth"} and content.modifiers & {"distance", "within"}:
            raise ValueError("offset and depth do not go with distance and within")
        content.relative |= name in ("distance", "within")
        if name == "nocase" or (name == "fast_pattern" and value == "only"):  # Snort 2 matches that in either case
            content.options, content.pattern = 1, content.pattern.lower()
        elif name in ("offset", "distance"):
            content.offset = self._amount(value)
        elif name in ("depth", "within"):
            content.extent = self._amount(value, len(content.pattern))
        elif name == "rawbytes":
            content.area = Area.RAW

    def _pcre(self, test: PayloadTest, value: str) -> None:
        match = re.fullmatch(r'(!?)\s*"(?:/(.+)/|m(\W)(.+)\3)([a-zA-Z]*)"', value, re.DOTALL)
        if match is None:
            raise ValueError('expected "/expression/flags"')
        test.kind, test.negated, test.pattern = TestKind.PCRE, bool(match[1]), files.encode(match[2] or match[4])
        for flag in match[5]:
            if flag == "K":
                raise UnsupportedError("raw cookies are not kept")
            if flag not in (*PCRE_FLAGS, *PCRE_BUFFERS, "R", "O"):
                raise ValueError(f"unknown flag {flag}")
            test.options |= PCRE_FLAGS.get(flag, 0)
            test.area = PCRE_BUFFERS.get(flag, test.area)
        test.relative = "R" in match[5]
        test.factor = min(max(map(int, re.findall(rb"[{,](\d{1,9})(?=[,}])", test.pattern)), default=1), 65535)
        if error := pcre.find_error(test.pattern, test.options):
            if any(word in error for word in ("too large", "too deeply", "disabled")):
                raise UnsupportedError(f"pcre: {error}")
            raise ValueError(error)

    def _read_number(
        self, test: PayloadTest, size: str, offset: str, flags: list[str], *more: str
    ) -> dict[str, str]:
        given = {name: "".join(argument) for name, *argument in (flag.split(None, 1) or [""] for flag in flags)}
        if "dce" in given:
            raise UnsupportedError("DCE/RPC is not decoded")
        if unknown := given.keys() - {"relative", "big", "little", "string", "bitmask", *BASES, *more}:
            raise ValueError(f"unknown argument {min(unknown)[:20]!r}")
        test.base = next((base for name, base in BASES.items() if name in given), 10) if "string" in given else 0
        test.size = number(size, 0 if "from_end" in given and not test.base else 1, 10 if test.base else 4)
        test.offset = self._amount(offset)
        test.relative, test.little_endian = "relative" in given, "little" in given
        test.mask = number(given["bitmask"], 1, 2**32 - 1) if "bitmask" in given else 0
        test.factor = number(given.get("multiplier", "1"), 1, 65535)
        test.alignment = number(given["align"] or "4", 1, 4) if "align" in given else 1
        return given

    @staticmethod
    def _arguments(value: str, count: int, example: str) -> list[str]:
        if len(arguments := [one.strip() for one in value.split(",")]) < count:
            raise ValueError(f"expected {example}")
        return arguments

    def _byte_test(self, test: PayloadTest, value: str) -> None:
        size, operator, operand, offset, *flags = self._arguments(
            value, 4, "a size, an operator, a value and an offset"
        )
        sign = operator.removeprefix("!") or "="
        if not operator or sign not in RELATIONS:
            raise ValueError(f"expected one of the operators {' '.join(RELATIONS)}")
        test.kind, (test.relation, inverse) = TestKind.BYTE_TEST, RELATIONS[sign]
        octal = re.fullmatch(r"0[0-7]{1,11}", operand)
        test.negated = inverse != operator.startswith("!")
        test.extent = self._amount(str(int(operand, 8)) if octal else operand, 0, 2**32 - 1)
        self._read_number(test, size, offset, flags)

    def _byte_jump(self, test: PayloadTest, value: str) -> None:
        size, offset, *flags = self._arguments(value, 2, "a size and an offset")
        given = self._read_number(
            test, size, offset, flags, "multiplier", "align", "from_beginning", "from_end", "post_offset"
        )
        test.kind, test.extent = TestKind.BYTE_JUMP, self._amount(given.get("post_offset", "0"))
        if "from_beginning" in given or "from_end" in given:
            test.origin = TestOrigin.START if "from_beginning" in given else TestOrigin.END

    def _byte_extract(self, test: PayloadTest, value: str) -> None:
        size, offset, name, *flags = self._arguments(value, 3, "a size, an offset and a name")
        self._read_number(test, size, offset, flags, "multiplier", "align")
        if not re.fullmatch(r"[a-zA-Z_][\w.-]*", name):
            raise ValueError("expected a name for the variable")
        test.kind, test.variable = TestKind.BYTE_EXTRACT, self._variables.setdefault(name, len(self._variables) + 1)
        if test.variable > limits.RULE_VARIABLES:
            raise UnsupportedError(f"it has over {limits.RULE_VARIABLES} variables")

    def _isdataat(self, test: PayloadTest, value: str) -> None:
        offset, *flags = self._arguments(value, 1, "a number")
        if set(flags) - {"relative", "rawbytes"}:
            raise ValueError("expected a number, and perhaps `relative`")
        test.kind, test.negated, test.relative = TestKind.DATA_AT, offset.startswith("!"), "relative" in flags
        test.offset = self._amount(offset.removeprefix("!"), 0)

    def _bufferlen(self, test: PayloadTest, value: str) -> None:
        size, *flags = self._arguments(value, 1, "a length")
        if set(flags) - {"relative", "raw", "norm"}:
            raise ValueError("expected a length, and perhaps `relative`")
        least, most, test.negated = comparison(size, 2**31, not self._sticky)
        test.kind, test.relative = TestKind.LENGTH, "relative" in flags
        test.offset, test.extent = Operand(least), Operand(most)

    def _urilen(self, test: PayloadTest, value: str) -> None:
        self._bufferlen(test, value)
        test.area = Area.URI if "norm" in value else Area.RAW_URI
