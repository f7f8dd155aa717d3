"""The processor and the C library under a CPU run."""

import ctypes
import os
import platform
import re
from functools import cache, partial

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def has_bf16() -> bool:
    """Whether convolutions get bf16 instructions. Emulated, bf16 is slower than float32."""
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT")
    allowed = re.search("BF16|FP16|AMX|AVX10|DEFAULT|ALL", cap.upper())
    # torch 2.0 cannot tell.
    return bool(allowed) and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def has_avx512() -> bool:
    # torch 2.0 has no `torch.backends.cpu`, which reads this same line.
    return "CPU capability usage: AVX512" in torch.__config__.show()


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, as torch's CUDA allocator does, unless users have tuned it.

    By default it hands each activation back to the kernel, and the next one faults every page in.
    """
    tuned = any(name.startswith(("MALLOC_MMAP", "MALLOC_TRIM")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        # A loader's worker would otherwise be left with its own copy of all that free memory.
        os.register_at_fork(before=partial(libc.malloc_trim, 0))
