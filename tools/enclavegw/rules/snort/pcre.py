"""Asks PCRE2, if this machine has it, whether an expression compiles."""

import ctypes
from contextlib import suppress
from functools import cache

from enclavegw.wire import limits

PCRE_FIXED = 0x4 | 0x1000 | 0x800 | 0x100000  # as enclaves/function/inspection/regex.cc compiles


@cache
def _load(*names: str) -> ctypes.CDLL | None:
    for name in names:
        with suppress(OSError):
            return ctypes.CDLL(name)
    return None


def find_error(pattern: bytes, options: int) -> str | None:
    """Returns PCRE2's error, if any. Without the library, only the enclave finds the error, and it then refuses the
    whole rule set."""
    if pattern.count(b"(") > limits.PCRE_GROUPS:
        return f"it has more than {limits.PCRE_GROUPS} opening parentheses"
    library = _load("libpcre2-8.so.0", "libpcre2-8.0.dylib")
    if library is None:
        return None
    library.pcre2_compile_context_create_8.restype = library.pcre2_compile_8.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.pcre2_compile_context_create_8(None))
    library.pcre2_set_parens_nest_limit_8(context, limits.PCRE_NESTING)
    error, offset, message = ctypes.c_int(), ctypes.c_size_t(), ctypes.create_string_buffer(256)
    code = library.pcre2_compile_8(
        pattern,
        ctypes.c_size_t(len(pattern)),
        ctypes.c_uint32(options | PCRE_FIXED),
        ctypes.byref(error),
        ctypes.byref(offset),
        context,
    )
    library.pcre2_compile_context_free_8(context)
    library.pcre2_code_free_8(ctypes.c_void_p(code))
    if code:
        return None
    library.pcre2_get_error_message_8(error, message, ctypes.c_size_t(len(message)))
    return f"{message.value.decode()}, at offset {offset.value}"
