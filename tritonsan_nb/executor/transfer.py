"""Moves tiles between a flat buffer and values. PyTorch checks every index, so no kernel can reach other memory."""

from __future__ import annotations

import torch
from torch import Tensor

from tritonsan_nb.executor.values import Ramp, dense

_WORTH_A_VIEW = 8
"""Lanes along the stepped axes. Shorter runs are gathered faster one by one."""


class _Rows:
    """A buffer seen as one row for each start: a tile of the ramp's stepped axes, laid from that element."""

    def __init__(self, buffer: Tensor, index: Ramp) -> None:
        self.stepped = [axis + 1 for axis, step in enumerate(index.steps) if step]
        self.others = [axis for axis in range(1 + len(index.steps)) if axis not in self.stepped]
        self.sizes = [index.shape[axis - 1] for axis in self.stepped]
        self.steps = [step for step in index.steps if step]
        self.buffer = buffer

    def all(self) -> Tensor:
        starts = len(self.buffer) - sum(step * (size - 1) for size, step in zip(self.sizes, self.steps))
        return self.buffer.as_strided((starts, *self.sizes), (1, *self.steps))

    def evenly_spaced(self, starts: Tensor) -> Tensor | None:
        first = int(starts[0])
        gap = int(starts[1]) - first if len(starts) > 1 else 0
        if gap < 0 or (len(starts) > 2 and not torch.equal(starts, torch.arange(len(starts)) * gap + first)):
            return None
        return self.buffer.as_strided((len(starts), *self.sizes), (gap, *self.steps), first)


def _rows(buffer: Tensor, index: Ramp | Tensor) -> _Rows | None:
    if not isinstance(index, Ramp) or min(index.steps) < 0:
        return None
    lo, hi = index.limits()
    rows = _Rows(buffer, index)
    return rows if lo >= 0 and hi < len(buffer) and max(rows.sizes) >= _WORTH_A_VIEW else None


def gather(buffer: Tensor, index: Ramp | Tensor, masked: bool, lasting: bool) -> Tensor:
    """If `masked`, some lanes may point anywhere and get any value. If `lasting`, the buffer will not change."""
    if rows := _rows(buffer, index):
        assert isinstance(index, Ramp)
        starts = index.base.reshape(-1)
        found = rows.evenly_spaced(starts)
        found = rows.all().index_select(0, starts) if found is None else found if lasting else found.clone()
        found = found.unflatten(0, [index.base.shape[axis] for axis in rows.others])
        order = rows.others + rows.stepped
        return found.permute([order.index(axis) for axis in range(len(order))])
    flat = dense(index)
    flat = flat.clamp(0, len(buffer) - 1) if masked else flat
    return buffer.index_select(0, flat.reshape(-1)).view(flat.shape)


def _leading_lanes(index: Ramp, value: Tensor, mask: Tensor) -> tuple[Ramp, Tensor] | None:
    """The tile cut down to the mask, if that keeps the first lanes of the last axis alike for all."""
    count = int(mask.sum()) if mask.numel() == mask.shape[-1] > 1 and index.steps[-1] else 0
    if count < 2 or not mask[..., :count].all():
        return None
    return Ramp(index.base, index.steps, (*index.shape[:-1], count), index.dtype), value[..., :count]


def scatter(buffer: Tensor, index: Ramp | Tensor, value: Tensor, mask: Tensor | None) -> None:
    """At least one lane must be active. Of the lanes that share an element, any one wins, as on a GPU."""
    if mask is not None and isinstance(index, Ramp) and (cut := _leading_lanes(index, value, mask)):
        (index, value), mask = cut, None
    if mask is None and (rows := _rows(buffer, index)):
        assert isinstance(index, Ramp)
        outer = [max(index.base.shape[axis], value.shape[axis]) for axis in rows.others]
        order = rows.others + rows.stepped
        starts = index.base.permute(order).expand(*outer, *[1] * len(rows.sizes)).reshape(-1)
        value = value.permute(order).expand(*outer, *rows.sizes)
        target = rows.evenly_spaced(starts)
        if target is not None and (len(starts) == 1 or target.stride(0)):
            target.unflatten(0, outer).copy_(value)
        else:
            rows.all().index_copy_(0, starts, value.reshape(-1, *rows.sizes))
        return
    flat = dense(index)
    if mask is None:
        flat, value = torch.broadcast_tensors(flat, value)
        buffer.index_copy_(0, flat.reshape(-1), value.reshape(-1))
    else:
        flat, value, mask = torch.broadcast_tensors(flat, value, mask)
        active = mask.reshape(-1).nonzero().view(-1)
        buffer.index_copy_(0, flat.reshape(-1).index_select(0, active), value.reshape(-1).index_select(0, active))
