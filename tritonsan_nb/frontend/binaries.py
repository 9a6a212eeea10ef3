"""Makes sure that the binary which a real GPU runs was built from the source that was checked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from triton.runtime.jit import JITCallable

from tritonsan_nb.host.patches import Patches
from tritonsan_nb.ir.nodes import Kernel

_triton_keys: WeakKeyDictionary[Kernel, str] = WeakKeyDictionary()
"""Triton's key for the sources that each of our kernels was read from."""


def drop_stale_binaries(fn: Any, kernel: Kernel, arguments: Iterable[object]) -> None:
    """Triton works out a kernel's key once, so after a helper is edited it goes on running the old binary."""
    if fn.hash is not None and _triton_keys.get(kernel) == fn.hash:
        return
    _triton_keys[kernel] = _refresh([fn, *_functions_in(arguments)])[0]


def _functions_in(values: Iterable[object]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, JITCallable):
            yield value
        elif isinstance(value, tuple):
            yield from _functions_in(value)


def _refresh(functions: list[Any]) -> list[str]:
    """Have Triton's own walk over the callees work out every key anew, and drop the binaries where one differs."""
    memoised = JITCallable.cache_key.fget
    visited = set()

    def cache_key(function: Any) -> str:
        if id(function) not in visited:
            visited.add(id(function))
            old_key, old_globals = function.hash, function.used_global_vals
            function.hash = None
            if memoised(function) == old_key:
                function.used_global_vals = old_globals  # Triton refuses to run if one that the key omits has changed.
            elif hasattr(function, "device_caches"):
                function.device_caches.clear()
        return memoised(function)

    with Patches() as patches:
        patches.set(JITCallable, "cache_key", property(cache_key))
        return [function.cache_key for function in functions]
