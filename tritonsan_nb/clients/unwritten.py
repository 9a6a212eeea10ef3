"""Keeps the flags of unwritten memory up to date during a run, and says which lanes read some."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from tritonsan_nb.executor import transfer
from tritonsan_nb.executor.touch import Touch, both, some
from tritonsan_nb.executor.values import Ramp, dense


class UnwrittenCheck:
    """`flags` has, by storage, the bytes that one flag stands for and the flags. They are cleared in place."""

    def __init__(self, flags: Mapping[int, tuple[int, Tensor]]) -> None:
        self._flags = flags

    def touch(self, touch: Touch) -> Tensor | None:
        """The live lanes that read what nothing wrote, if there are any."""
        assert touch.view is not None
        if touch.view.storage not in self._flags:
            return None
        granule, flags = self._flags[touch.view.storage]
        indexes: list[Ramp | Tensor] = [touch.index]
        if granule != touch.itemsize:
            first = dense(touch.index) * touch.itemsize // granule
            indexes = [first + extra for extra in range(max(1, touch.itemsize // granule))]
        found = None
        if touch.node.name != "tt.store":
            for index in indexes:
                lanes = both(touch.live, transfer.gather(flags, index, touch.live is not None, lasting=False))
                found = lanes if found is None else found | lanes
        if touch.node.name != "tt.load":
            for index in indexes:
                transfer.scatter(flags, index, torch.zeros((1,) * len(touch.shape), dtype=torch.bool), touch.live)
        return found if found is not None and some(found) else None
