"""Settings of glibc's allocator, for the commands that run for a long time."""

import ctypes

M_MMAP_THRESHOLD, M_ARENA_MAX = -3, -8  # from malloc.h
LARGE_BLOCK = 128 << 10  # bytes; glibc starts with this, and raises it unless it has been set


def return_freed_memory() -> None:
    """By default each thread has a heap of its own, which stays as large as the thread's largest request made it.
    Python's threads take turns anyway, so they lose nothing by sharing one. Call this before any thread starts."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # a tenant's machine may have another C library
        mallopt(M_ARENA_MAX, 1)
        mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK)
