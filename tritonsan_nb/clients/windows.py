"""Tests that the accesses whose addresses come from data stay in their own program's part of a storage."""

from __future__ import annotations

from collections.abc import Mapping

from tritonsan_nb.executor.observer import Observer
from tritonsan_nb.executor.touch import Touch, both, some
from tritonsan_nb.executor.values import Frame, Marked, Taints, dense
from tritonsan_nb.ir.nodes import Op
from tritonsan_nb.launch import Launch, Window


class WindowCheck(Observer):
    def __init__(self, launch: Launch, windows: Mapping[Op, Window]) -> None:
        self._launch, self._windows = launch, windows
        self.holds = True

    def branch(self, op: Op, frame: Frame, guard: Marked) -> None:
        self.holds = False

    def touch(self, touch: Touch) -> Taints:
        if (window := self._windows.get(touch.node)) and touch.view:
            (across, down, _), (x, y, z), numbers = self._launch.grid, window.steps, touch.frame.programs
            own = numbers % across * x + numbers // across % down * y + numbers // (across * down) * z
            byte = dense(touch.offset) * touch.unit + touch.view.start - own.view(-1, *[1] * (len(touch.shape) - 1))
            strays = both(touch.live, (byte < window.low) | (byte + touch.itemsize > window.end))
            self.holds &= touch.address is None and not some(strays)
        return {}
