"""Reads declarations from the enclaves' C++, with no compiler: enough to compare formats, and no more."""

import ast
import re


def _bodies(text, pattern):
    """Yields each match of a pattern that ends in an opening brace, with the offset of its closing brace."""
    for match in re.finditer(pattern, text):
        depth = 1
        for brace in re.compile(r"[{}]").finditer(text, match.end()):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                yield match, brace.start()
                break


def _split(text):
    """Splits at the commas that are outside brackets."""
    parts = [""]
    for part in text.split(","):
        opened = parts[-1].count("<") > parts[-1].count(">")
        parts[-1:] = [f"{parts[-1]},{part}"] if opened else [parts[-1], part]
    return [part.strip() for part in parts if part.strip()]


class Declarations:
    """A type that is nested in a struct has the struct's name in front of its own, such as TestKind."""

    def __init__(self, source, shared):
        """`shared` is further source, from which only the type aliases are taken."""
        self.text, shared = (re.sub(r"//.*", "", one) for one in (source, shared))
        self._aliases = dict(re.findall(r"using (\w+) = ([^;]+);", shared + self.text))
        self._scopes = list(_bodies(self.text, r"(?<!enum )\b(?:struct|class) (\w+)[^;{()>]*\{"))
        self._structs = {self._name(match): self.text[match.end() : end] for match, end in self._scopes}
        self._enums = {
            self._name(match): (match[2], self.text[match.end() : end])
            for match, end in _bodies(self.text, r"enum class (\w+) : (\w+) \{")
        }

    def _name(self, match):
        return "".join(outer[1] for outer, end in self._scopes if outer.start() < match.start() < end) + match[1]

    def enum(self, name):
        members, value = {}, -1
        for item in _split(self._enums[name][1]):
            member, _, given = item.partition(" = ")
            members[member] = value = int(given, 0) if given else value + 1
        return members

    def constant(self, name):
        value = re.search(rf"constexpr [^;()]*?\b{name} =\s*([^,;]+)[,;]", self.text)[1].replace("'", "")
        number, _, shift = value.partition(" << ")
        return ast.literal_eval(number) << int(shift) if shift else ast.literal_eval(number)

    def fields(self, name):
        """Returns the name and the type of each member that the struct's fields() lists."""
        body = self._structs[name]
        return [
            (member, self.type(re.search(rf"(?m)^ *(\w[\w:<>, ]*)\s+{member}( =[^;]*|\{{\}})?;", body)[1], name))
            for member in _split(re.search(r"fields\(\) \{\s*return std::tie\(([^)]*)\)", body)[1])
        ]

    def type(self, spelling, scope=""):
        """Spells a type with no aliases. An enum stands as its integer, and a string as a vector of bytes."""
        name, _, arguments = spelling.removeprefix("std::").removesuffix(">").partition("<")
        name = name.replace("::", "")
        if arguments:
            return f"{name}<{', '.join(self.type(one, scope) for one in _split(arguments))}>"
        if enum := self._enums.get(scope + name) or self._enums.get(name):
            return enum[0]
        if name in ("string", "Bytes", "Buffer", "SecretBytes"):
            return "vector<uint8_t>"
        if name in self._aliases and name not in self._structs:
            return self.type(self._aliases[name])
        return "T" if re.search(rf"template <typename {name}>\s*struct {scope} ", self.text) else name
