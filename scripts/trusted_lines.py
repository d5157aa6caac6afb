"""Counts the lines of each part of the trusted code, and writes the table in docs/code.md."""

import re
from pathlib import Path

from tabulate import tabulate

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/code.md"


def count(*places: str) -> int:
    """Leaves out blank lines and line comments."""
    paths = [
        path for place in places for path in (ROOT / "enclaves" / place, *(ROOT / "enclaves" / place).rglob("*"))
    ]
    texts = [path.read_text() for path in paths if path.suffix in (".cc", ".hh", ".edl")]
    return sum(
        1 for text in texts for line in text.splitlines() if line.strip() and not line.strip().startswith("//")
    )


def table() -> str:
    functions = ("wire/function_ecalls.hh", "platform/sgx/c_library_hooks.cc")
    clients = "features/clients/enclave_messages.hh"
    core = {
        "EnclaveESP's core": count("esp"),
        "EnclaveIKE's core": count("ike"),
        "What the cores share": count("common", "platform", "wire") - count("platform/soft", *functions),
    }
    parts = core | {
        "**The cores with what they share**": sum(core.values()),
        "Endpoints": count("features/endpoints"),
        "Chains": count("features/chains"),
        "Clients, at the gateway": count("features/clients") - count(clients),
        "Manual keys": count("features/manual_keys"),
        "The two images' lists of features and ECalls": count("images"),
        "The network functions' image, besides what is shared": count("function", *functions),
        "A client's image, besides EnclaveESP's core": count("client", clients),
        "The sockets library, without lwIP": count("sockets"),
        "The preloaded library, besides that": count("preload"),
    }
    return tabulate(parts.items(), ["Part", "Lines"], "pipe", intfmt=",")


if __name__ == "__main__":
    block = f"<!-- lines -->\n{table()}\n<!-- end -->"
    PAGE.write_text(re.sub(r"<!-- lines -->\n.*?<!-- end -->", block, PAGE.read_text(), flags=re.DOTALL))
