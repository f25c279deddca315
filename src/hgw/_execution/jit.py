"""How our numba kernels are compiled.

Kernels are serial and release the GIL; `pool` spreads them over cores. numba's own `parallel=True` can abort
Python when called from Dask's threads or after a fork. numba's cache watches only the file that defines a
kernel, so a kernel and the helpers that it calls must share a file.

Users wait for the compiler in their first analysis. Array expressions, assignment to slices and `np.sort` each
add seconds to that, so kernels are written as plain loops. Each kind of array that a kernel makes adds a little
too, so its caller makes them.
"""

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from numba.extending import register_jitable


def kernel(function: Callable[..., Any], fastmath: set[str] | bool = False) -> Callable[..., Any]:
    """Compile on first use, and keep the machine code on disk wherever a cache folder is writable."""
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, fastmath=fastmath)(function)
    with suppress(RuntimeError):  # raised in read-only installs without a home folder
        compiled.enable_caching()
    compiled.compile = partial(_without_collecting, compiled.compile)
    return compiled


def _without_collecting(compile_kernel: Callable[[Any], Any], signature: Any) -> Any:
    """Compile with the garbage collector paused. The compiler's many objects would set it off again and again."""
    if not gc.isenabled():
        return compile_kernel(signature)
    gc.disable()
    try:
        return compile_kernel(signature)
    finally:
        gc.enable()


kernel_in_any_order = partial(kernel, fastmath={"reassoc"})
"""Marks a kernel whose sums may be regrouped, which lets them use vector registers."""

helper = register_jitable(error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
"""Marks a function that only kernels call and that makes no arrays. It needs no wrappers and counts no references."""
