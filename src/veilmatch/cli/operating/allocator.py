"""Settings of glibc's allocator for a process that serves for a long time. Other C libraries ignore them."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def reuse_freed_memory() -> None:
    """Makes all threads share one heap.

    By default each gets a heap that keeps its own peak, and their sum grows as a leak would.
    """
    _set(_ARENA_MAX, 1)
    bytes(8 << 20)  # Once glibc has freed this much, it reuses the memory of a ciphertext and does not map it anew.


def give_back_large_allocations() -> None:
    """Has large allocations go back to the system when they are freed.

    Bodies and photos come in every size, and would leave the heap full of holes. Ciphertexts are smaller.
    """
    _set(_MMAP_THRESHOLD, 2 << 20)
    _set(_TRIM_THRESHOLD, 16 << 20)


def _set(option: int, value: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(option, value)
