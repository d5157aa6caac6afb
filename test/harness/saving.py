"""Ways in which editors save a text file."""

SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "spaces": lambda text: "".join(f"  {line} \t\n" for line in text.splitlines()).encode() + b"\n\n",
    "no-last-newline": lambda text: text.rstrip().encode(),
}
