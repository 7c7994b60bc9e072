"""Estimates the memory that compiling has left in the process: LLVM and Numba never give all of it back."""

from __future__ import annotations

#: What compiling a kernel leaves, beyond what loading it from the cache would. It measures about 0.7 MiB.
_BYTES_PER_KERNEL = 1 << 20
#: The kernels whose residue fits in the fixed allowance that a process has on top of its budget.
_ALLOWED_KERNELS = 20

#: The kernels that this process has compiled. The code cache counts them, under Numba's lock.
compiled_kernels = 0


def residue_bytes() -> int:
    """Return the bytes by which a budget must make way for what has been compiled so far."""
    return max(compiled_kernels - _ALLOWED_KERNELS, 0) * _BYTES_PER_KERNEL
