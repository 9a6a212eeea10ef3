"""With no GPU present, lets code written for one run on CPU tensors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class VirtualGpu:
    used = False

    def notes(self) -> list[str]:
        return []


@contextmanager
def virtual_gpu() -> Iterator[VirtualGpu]:
    yield VirtualGpu()
