"""The options that look at a rule's data."""

import re
from dataclasses import replace

from enclavegw import files
from enclavegw.rules.snort import buffers, pcre
from enclavegw.rules.snort.model import PCRE_FLAGS, UNLIMITED, Language, PayloadTest, UnsupportedError
from enclavegw.wire import limits
from enclavegw.wire.ids import Area, Operand, TestKind, TestOrigin, TestRelation, Transform

MAX_PATTERN_SIZE = 4096
CONTENTS, BYTE_OPTIONS = ("content", "uricontent"), ("byte_test", "byte_jump", "byte_extract")
TESTS = (*CONTENTS, "pcre", *BYTE_OPTIONS, "isdataat", "bufferlen", "bsize", "urilen", "base64_decode")
FAST_PATTERN = ("fast_pattern", "fast_pattern_offset", "fast_pattern_length")
MODIFIERS = ("nocase", "rawbytes", "offset", "depth", "distance", "within", "startswith", "endswith", *FAST_PATTERN)
OPTIONS = (*TESTS, *MODIFIERS, *buffers.SURICATA, *buffers.TRANSFORMS)
KEEPING_LITERALS = (Transform.EACH_LINE, Transform.DOT_PREFIX, Transform.TO_LOWERCASE, Transform.HEADER_LOWERCASE)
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
        digits = "".join((match[1] or "").split())
        if match[4] or not re.fullmatch(r"([\da-fA-F]{2})*", digits):
            raise ValueError("expected pairs of hex digits between two bars")
        pattern += bytes.fromhex(digits) if match[1] is not None else files.encode(match[2] or match[3])
    if not 0 < len(pattern) <= MAX_PATTERN_SIZE:
        raise ValueError(f"expected 1 to {MAX_PATTERN_SIZE} bytes")
    return pattern


class Payload:
    """In Snort 3, a buffer's name selects it for the options that follow. In Snort 2, most buffer names modify the
    content before them. Suricata has names of both kinds."""

    def __init__(self, language: Language | None) -> None:
        self.tests: list[PayloadTest] = []
        self.directions: set[bool] = set()  # that its buffers imply; True is from the server
        self._sticky, self._suricata = language == Language.SNORT_3, language == Language.SURICATA
        self._area, self._header, self._source = Area.RAW, "", Area.RAW
        self._after_selection: set[int] = set()  # the tests before which a buffer was selected
        self._variables: dict[str, int] = {}

    def read(self, name: str, value: str) -> None:
        if name in buffers.SURICATA:
            self._select(name, value)
        elif name in buffers.TRANSFORMS:
            self._transform(buffers.TRANSFORMS[name])
        elif name in MODIFIERS:
            self._modify(self._last_content(), name, value)
        else:
            test = PayloadTest(TestKind.CONTENT, self._area, self._header, source=self._source)
            getattr(self, f"_{name}")(test, value)
            follows = self.tests and len(self.tests) not in self._after_selection and test.area == self._area
            own_area = (TestKind.CONTENT, TestKind.PCRE) if self._suricata else (TestKind.CONTENT,)
            if follows and not self._sticky and test.relative and test.kind not in own_area:
                test.area, test.source = self.tests[-1].area, self.tests[-1].source
            self.tests.append(test)

    def _with_endings(self) -> None:
        """`endswith` is a test of its own, in whichever area its content has come to be."""
        for index, test in reversed(list(enumerate(self.tests))):
            if "endswith" not in test.modifiers:
                continue
            if test.negated:
                test.kind, test.pattern = TestKind.PCRE, self._at_end(test)
                test.options = PCRE_FLAGS["i"] * test.options
                continue
            end = PayloadTest(TestKind.DATA_AT, test.area, test.field, True, True, source=test.source)
            self.tests.insert(index + 1, end)
            self._after_selection = {place + (place > index) for place in self._after_selection}

    @staticmethod
    def _at_end(content: PayloadTest) -> bytes:
        if (content.offset, content.extent) != (Operand(), UNLIMITED):
            raise UnsupportedError("a negated content has both endswith and a place")
        return b"".join(b"\\x%02x" % byte for byte in content.pattern) + b"\\z"

    def _implied_content(self) -> PayloadTest | None:
        """Returns a content that the untransformed area must have, for the prefilter to look for."""
        implied, chain = [], list[PayloadTest]()
        for test in self.tests:
            if test.kind == TestKind.TRANSFORM:
                chain = [*(chain if test.area == Area.TRANSFORMED else ()), test]
            elif test.area == Area.TRANSFORMED and test.kind == TestKind.CONTENT and not test.negated:
                pattern = test.pattern.lower().lstrip(b".")
                if pattern and all(one.options in KEEPING_LITERALS for one in chain):
                    implied.append(
                        replace(chain[0], kind=TestKind.CONTENT, extent=UNLIMITED, pattern=pattern, options=1)
                    )
        return max(implied, key=lambda test: len(test.pattern), default=None)

    def finish(self) -> list[PayloadTest]:
        """Sets each test's `retry` and `final`, which limit the matcher's backtracking."""
        self._with_endings()
        self.tests += filter(None, [self._implied_content()])
        if len(self.tests) > limits.RULE_TESTS:
            raise UnsupportedError(f"it has over {limits.RULE_TESTS} payload options")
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
            test.final = (
                not varies and test.area != Area.TRANSFORMED and (not test.relative or (only_later and steady))
            )
            if test.kind == TestKind.TRANSFORM:
                movers.pop(Area.TRANSFORMED, None)
            moves = test.kind in (TestKind.CONTENT, TestKind.PCRE, TestKind.BYTE_JUMP, TestKind.BYTE_EXTRACT)
            if moves and not test.negated:
                movers[test.area] = [*(before if test.relative else ()), test]
        return self.tests

    def _last_content(self) -> PayloadTest:
        content = next((test for test in reversed(self.tests) if test.kind == TestKind.CONTENT), None)
        if content is None:
            raise ValueError("expected a content before it")
        return content

    def _buffer(self, name: str) -> buffers.Buffer:
        buffer = (buffers.SURICATA if self._suricata or name not in buffers.SNORT else buffers.SNORT)[name]
        if buffer.from_server is not None:
            self.directions.add(buffer.from_server)
        return buffer

    def _move(self, test: PayloadTest, name: str) -> None:
        test.area = test.source = self._buffer(name).area
        test.field = ""

    def _select(self, name: str, value: str) -> None:
        if not self._sticky and name in buffers.MODIFIERS:
            self._move(self._last_content(), name)
            return
        field = re.fullmatch(r"field\s+([\w-]+)", value)
        if value and not (field and "header" in name and "cookie" not in field[1].lower()):
            raise UnsupportedError(f"{name} takes no argument here but a header's `field`, other than a cookie")
        self._area, self._header, _ = self._buffer(name)
        self._header = field[1].lower() if field else self._header
        self._area = self._source = Area.FORM if self._area == Area.CLIENT_BODY and self._sticky else self._area
        self._after_selection.add(len(self.tests))
        if name == "base64_data":
            last = next((test for test in reversed(self.tests) if test.kind == TestKind.TRANSFORM), None)
            if last is None or last.options != Transform.BASE64_DECODE:
                raise ValueError("expected base64_decode before it")
            self._source = last.source
        if name in buffers.OF_EACH_LINE:
            self._transform(Transform.EACH_LINE)

    def _transform(self, transform: Transform) -> None:
        if self._area == Area.RAW or (
            self.tests
            and self.tests[-1].kind != TestKind.TRANSFORM
            and len(self.tests) not in self._after_selection
        ):
            raise UnsupportedError("a transform must follow the name of a buffer other than the raw data")
        self.tests.append(
            PayloadTest(TestKind.TRANSFORM, self._area, self._header, options=transform, source=self._source)
        )
        self._area, self._header = Area.TRANSFORMED, ""

    def _base64_decode(self, test: PayloadTest, value: str) -> None:
        given = {name: "".join(rest) for name, *rest in map(str.split, filter(str.strip, value.split(",")))}
        if given.keys() - {"bytes", "offset", "relative"}:
            raise ValueError("expected bytes, offset or relative")
        test.kind, test.options, test.relative = TestKind.TRANSFORM, Transform.BASE64_DECODE, "relative" in given
        test.offset = self._amount(given.get("offset", "0"), 0)
        test.extent = Operand(number(given.get("bytes", "0"), 0, 2**32 - 1) or 65535)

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
        self._move(test, "http_uri")

    def _modify(self, content: PayloadTest, name: str, value: str) -> None:
        if name in content.modifiers:
            raise ValueError(f"the content has {name} already")
        content.modifiers.add(name)
        if content.modifiers & {"offset", "depth"} and content.modifiers & {"distance", "within"}:
            raise ValueError("offset and depth do not go with distance and within")
        content.relative |= name in ("distance", "within")
        only_fast = name == "fast_pattern" and value == "only" and not self._suricata  # Snort 2 ignores its case
        if name == "nocase" or only_fast:
            content.options, content.pattern = 1, content.pattern.lower()
        elif name in ("offset", "distance"):
            content.offset = self._amount(value)
        elif name in ("depth", "within"):
            content.extent = self._amount(value, len(content.pattern))
        elif name == "startswith":
            content.extent = Operand(len(content.pattern))
        elif name == "rawbytes":
            self._move(content, "pkt_data")

    def _pcre(self, test: PayloadTest, value: str) -> None:
        match = re.fullmatch(r'(!?)\s*"(?:/(.+)/|m(\W)(.+)\3)([a-zA-Z]*)"', value, re.DOTALL)
        if match is None:
            raise ValueError('expected "/expression/flags"')
        test.kind, test.negated, test.pattern = TestKind.PCRE, bool(match[1]), files.encode(match[2] or match[4])
        for flag in match[5]:
            if flag == "K":
                raise UnsupportedError("raw cookies are not kept")
            if flag not in (*PCRE_FLAGS, *buffers.PCRE_FLAGS, "R", "O"):
                raise ValueError(f"unknown flag {flag}")
            test.options |= PCRE_FLAGS.get(flag, 0)
            if flag in buffers.PCRE_FLAGS:
                self._move(test, buffers.PCRE_FLAGS[flag])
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
        if self._suricata and test.relative:  # Suricata counts bytes here, where Snort names the place of one
            if test.offset.variable:
                raise UnsupportedError("isdataat takes no variable here if it is relative")
            test.offset = Operand(test.offset.value - 1)

    def _bufferlen(self, test: PayloadTest, value: str) -> None:
        size, *flags = self._arguments(value, 1, "a length")
        if set(flags) - {"relative", "raw", "norm"}:
            raise ValueError("expected a length, and perhaps `relative`")
        least, most, test.negated = comparison(size, 2**31, not self._sticky and not self._suricata)
        test.kind, test.relative = TestKind.LENGTH, "relative" in flags
        test.offset, test.extent = Operand(least), Operand(most)

    def _urilen(self, test: PayloadTest, value: str) -> None:
        self._bufferlen(test, value)
        normal = "norm" in value or (self._suricata and "raw" not in value)
        self._move(test, "http_uri" if normal else "http_raw_uri")

    def _bsize(self, test: PayloadTest, value: str) -> None:
        self._bufferlen(test, value)
