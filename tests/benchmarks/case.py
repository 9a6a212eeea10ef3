"""What is measured: some launches on tensors that already exist."""

from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock

import torch
import triton
import triton.language as tl


@dataclass
class Case:
    launch: Callable[[], object]
    verify: Callable[[], object]
    """Raises `AssertionError` unless the outputs are right."""
    bounds: str = "proved"
    """The worst verdict that an access should get."""
    outputs: list[torch.Tensor] = field(default_factory=list)
    eager: Callable[[], object] | None = None

    def spoil_outputs(self):
        """So that `verify` cannot pass on an earlier launch's results, and no page of them is new to the process."""
        for output in self.outputs:
            output.fill_(float("nan") if output.is_floating_point() else -1)

    def first_launches(self):
        """The first launch of each kernel, as (kernel, grid, arguments, keywords)."""
        first = {}

        def record(kernel, *args, grid, warmup, **keywords):
            first.setdefault(id(kernel), (kernel, grid, args, keywords))

        with mock.patch.object(triton.JITFunction, "run", record):
            self.launch()
        return list(first.values())


def together(parts):
    return Case(
        lambda: [part.launch() for part in parts],
        lambda: [part.verify() for part in parts],
        parts[0].bounds,
        [output for part in parts for output in part.outputs],
    )


def load(group, name):
    torch.manual_seed(0)
    case = __import__(group).case(name)
    case.spoil_outputs()
    return case


@triton.jit
def _rotate(x, out, n):
    for start in range(0, n, 4):
        at = start + tl.arange(0, 4)
        tl.store(out + at, tl.load(x + (at * at + 1) % n, mask=at < n, other=0.0), mask=at < n)


def warm_up():
    """An unrelated launch, which pays for the imports and whatever else happens once in a process."""
    _rotate[(1,)](torch.zeros(7), torch.zeros(7), 7)
