"""PyTorch without the user's or our own modes, for the work that we do on tensors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def plain_torch() -> Iterator[None]:
    """Turn off function and dispatch modes (a default device is one), autocast and autograd in this thread."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield
