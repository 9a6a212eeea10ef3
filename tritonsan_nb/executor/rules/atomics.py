"""Atomics on the active lanes of a batch. Lanes that share an address take their turns in the order given."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tritonsan_nb.executor.rules.values import array, bits


class _Update(NamedTuple):
    step: Callable[..., np.ndarray]
    """From what memory holds and the operands to what it holds next, for many addresses."""
    run: Callable[..., Any]
    """From what one address holds and the operands of its lanes to all that it holds in turn, from the start."""


def _by_ufunc(function: np.ufunc) -> _Update:
    return _Update(function, lambda held, values: function.accumulate(np.append(held, values), dtype=values.dtype))


def _by_python(step: Callable[..., np.ndarray], one: Callable[[Any, Any], Any]) -> _Update:
    def run(held: np.generic, *operands: np.ndarray) -> list[Any]:
        return list(accumulate(zip(*(x.tolist() for x in operands)), one, initial=held.item()))

    return _Update(step, run)


def _add_bfloat16(held: np.ndarray, values: np.ndarray) -> np.ndarray:
    return torch.from_numpy(held + values).bfloat16().float().numpy()


def _add_one_bfloat16(held: float, lane: tuple[float]) -> float:
    total = held + lane[0]
    if not abs(total) < 2.0**128 - 2.0**119:
        return total * math.inf
    (code,) = struct.unpack("I", struct.pack("f", total))
    return struct.unpack("f", struct.pack("I", (code + 0x7FFF + (code >> 16 & 1)) & 0xFFFF0000))[0]


def _swap(held: np.ndarray, expected: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(held == expected, values, held)


_UFUNCS: dict[str, np.ufunc] = {
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "add": np.add, "fadd": np.add},
    **{"max": np.maximum, "umax": np.maximum, "fmax": np.fmax, "min": np.minimum, "umin": np.minimum, "fmin": np.fmin},
}
_UPDATES = {
    **{kind: _by_ufunc(function) for kind, function in _UFUNCS.items()},
    "exch": _Update(lambda held, values: values, np.append),
    "inc": _by_python(
        lambda held, top: np.where(held >= top, 0, held + 1), lambda held, lane: 0 if held >= lane[0] else held + 1
    ),
    "dec": _by_python(
        lambda held, top: np.where((held == 0) | (held > top), top, held - 1),
        lambda held, lane: held - 1 if 0 < held <= lane[0] else lane[0],
    ),
    "cas": _by_python(_swap, lambda held, lane: lane[1] if held == lane[0] else held),
}
_ADD_BFLOAT16 = _by_python(_add_bfloat16, _add_one_bfloat16)
_UNSIGNED = ("umax", "umin", "inc", "dec")


def _take_turns(how: _Update, held: np.ndarray, starts: np.ndarray, operands: list[np.ndarray]) -> np.ndarray:
    """Update `held`, one entry an address, and return what each lane saw. The lanes are sorted by address."""
    seen = np.empty_like(operands[0])
    counts = np.diff(starts, append=len(seen))
    # A crowded address runs through its lanes alone, and the others advance together: few steps either way.
    crowded = counts > math.isqrt(len(seen))
    for address in np.flatnonzero(crowded):
        lanes = slice(starts[address], starts[address] + counts[address])
        states = np.asarray(how.run(held[address], *(x[lanes] for x in operands)), held.dtype)
        seen[lanes], held[address] = states[:-1], states[-1]
    waiting, turn = np.flatnonzero(~crowded), 0
    while len(waiting):
        at = starts[waiting] + turn
        seen[at] = before = held[waiting]
        held[waiting] = how.step(before, *(x[at] for x in operands))
        turn += 1
        waiting = waiting[counts[waiting] > turn]
    return seen


def _in_order(kind: str, memory: Tensor, index: Tensor, *operands: Tensor) -> Tensor:
    if not len(index):
        return memory.new_empty(0)
    how = _ADD_BFLOAT16 if kind == "fadd" and memory.dtype == torch.bfloat16 else _UPDATES[kind]
    cells = memory if kind.startswith("f") else bits(memory)

    def to_array(x: Tensor) -> np.ndarray:
        x = x.view(cells.dtype)
        numbers = array(x.float() if x.dtype == torch.bfloat16 else x)
        return numbers.view(f"u{numbers.itemsize}") if kind in _UNSIGNED else numbers

    def to_tensor(x: np.ndarray) -> Tensor:
        return torch.from_numpy(x.view(f"i{x.itemsize}") if kind in _UNSIGNED else x).to(cells.dtype)

    if len(index) == 1 or (index[1:] > index[:-1]).all():  # no lane waits for another, as with a lock
        found = cells.index_select(0, index)
        with np.errstate(all="ignore"):
            cells.index_copy_(0, index, to_tensor(how.step(to_array(found), *map(to_array, operands)).copy()))
        return found.view(memory.dtype)

    ordered, order = index.sort(stable=True)
    starts = np.flatnonzero(np.diff(array(ordered), prepend=-1))
    addresses = ordered[torch.from_numpy(starts)]
    held = to_array(cells[addresses]).copy()
    with np.errstate(all="ignore"):
        seen = to_tensor(_take_turns(how, held, starts, [to_array(x[order]) for x in operands]))
    cells[addresses] = to_tensor(held)
    return torch.empty_like(seen).index_copy_(0, order, seen).view(memory.dtype)


def update(kind: str, memory: Tensor, index: Tensor, value: Tensor, want_old: bool) -> Tensor | None:
    """Apply `value` to `memory[index]`, all 1-D. Return what each lane found there, if that is wanted."""
    if not want_old and kind in ("add", "fadd"):
        memory.index_add_(0, index, value)
    elif not want_old and kind in ("max", "min") and not memory.is_floating_point():
        memory.scatter_reduce_(0, index, value, "a" + kind)
    else:
        old = _in_order(kind, memory, index, value)
        return old if want_old else None
    return None


def compare_and_swap(memory: Tensor, index: Tensor, expected: Tensor, value: Tensor) -> Tensor:
    """It compares bits, so -0.0 is not 0.0 and a NaN is itself."""
    return _in_order("cas", memory, index, expected, value)
