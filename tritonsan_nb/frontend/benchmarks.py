"""Triton's timers on the virtual GPU, where a second call would teach nothing."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable
from typing import Any

import triton.testing

from tritonsan_nb.host.patches import Patches


def _forward(*args: Any, _instead: Callable[..., Any], **kwargs: Any) -> Any:
    return _instead(*args, **kwargs)


def install_timers(patches: Patches, note: Callable[[str], None]) -> None:
    for timer in _SIGNATURES:

        def time_once(*args: Any, _signature: inspect.Signature = _SIGNATURES[timer], **kwargs: Any) -> Any:
            options = _signature.bind(*args, **kwargs)
            options.apply_defaults()
            note("`do_bench` called its function once. The time is the sanitizer's and says nothing about a GPU.")
            return _time_once(**options.arguments)

        # The function itself is changed, since an earlier cell may have imported it by name.
        for name, value in (
            ("__code__", _forward.__code__),
            ("__defaults__", None),
            ("__kwdefaults__", {"_instead": time_once}),
        ):
            patches.callback(setattr, timer, name, getattr(timer, name))
            setattr(timer, name, value)


def _time_once(fn: Callable[[], object], grad_to_none: Any, quantiles: Any, return_mode: str, **durations: Any) -> Any:
    for tensor in grad_to_none or ():
        tensor.grad = None
    start = time.perf_counter()
    fn()
    return triton.testing._summarize_statistics([(time.perf_counter() - start) * 1000], quantiles, return_mode)


_SIGNATURES = {
    timer: inspect.signature(timer) for timer in (triton.testing.do_bench, triton.testing.do_bench_cudagraph)
}
