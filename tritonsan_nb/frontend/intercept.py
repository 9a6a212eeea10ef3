"""Sends every Triton launch to a handler, from all threads, while a session is open."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from triton.runtime import driver
from triton.runtime.jit import JITFunction

from tritonsan_nb.frontend.bind import bind
from tritonsan_nb.frontend.driver import VirtualDriver
from tritonsan_nb.frontend.handler import Handler
from tritonsan_nb.host.patches import Patches
from tritonsan_nb.host.virtual_gpu_model import has_real_gpu

_real_run = JITFunction.run


@contextmanager
def intercept(handler: Handler) -> Iterator[None]:
    def run(fn: JITFunction, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        launch = bind(fn, args, kwargs, None if warmup else grid)
        if warmup:
            return None
        if handler.wants_gpu(launch) and handler.check(launch):
            compiled = _real_run(fn, *args, grid=grid, warmup=False, **kwargs)
            handler.ran_on_gpu(launch)
            return compiled
        handler.run(launch)
        return None

    with Patches() as patches:
        patches.set(JITFunction, "run", run)
        if not has_real_gpu():
            patches.set(driver, "_active", VirtualDriver())
        yield
