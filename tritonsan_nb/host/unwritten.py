"""Which elements of a `torch.empty` storage nothing has written yet."""

from __future__ import annotations

from functools import cached_property

import torch

from tritonsan_nb.host.plain import plain_torch

MAX_FLAGS = 128 * 2**20
"""Storages with more elements than this count as written, which bounds their flags at 128 MiB."""

_PROBE_BYTES = 64


def _head(storage: torch.UntypedStorage) -> torch.Tensor:
    head = torch.empty(0, dtype=torch.uint8, device=storage.device)
    return head.set_(storage, 0, (min(_PROBE_BYTES, storage.nbytes()),))  # type: ignore[call-overload]


class Unwritten:
    """The unwritten part of one storage. It holds neither the storage nor a tensor on it.

    The methods expect torch function modes to be off.
    """

    def __init__(self, tensor: torch.Tensor, storage: torch.UntypedStorage) -> None:
        self.granule = tensor.element_size()
        """The bytes that one flag stands for."""
        self._bytes = storage.nbytes()
        with plain_torch():
            # Assigning `.data` drops the storage and keeps the version counter, which every view shares and every
            # write by PyTorch bumps: in other threads, in autograd and in compiled code too.
            self._counter = tensor.detach()
            self._counter.data = torch.empty(0, dtype=tensor.dtype)
            # A C++ extension bumps nothing, but it seldom leaves the first bytes as they were.
            self._probe = _head(storage).clone()
        self._version = self._counter._version

    @cached_property
    def flags(self) -> torch.Tensor:
        """One per granule, True where nothing was written."""
        with plain_torch(), torch.inference_mode(False):
            return torch.ones(self._bytes // self.granule, dtype=torch.bool)

    def accept_writes(self) -> None:
        """Say that the flags account for every write so far."""
        self._version = self._counter._version

    def missed_a_write(self, storage: torch.UntypedStorage) -> bool:
        return self._version != self._counter._version or self._bytes != storage.nbytes()

    def changed_unseen(self, storage: torch.UntypedStorage) -> bool:
        """Whether bytes that are flagged as unwritten differ from what they were."""
        changed = (_head(storage) != self._probe).cpu().nonzero().flatten()
        return bool(self.flags[changed // self.granule].any())

    def any_left(self) -> bool:
        return "flags" not in vars(self) or bool(self.flags.view(torch.uint8).max())

    def clear(self, view: torch.Tensor, index: object = ...) -> None:
        """Count `view[index]` as written. A granule that is written in part counts as written."""
        parts = index if isinstance(index, tuple) else (index,)
        if all(part is ... or part is None or type(part) in (int, slice) for part in parts):
            view, index = view.detach()[index], ...  # type: ignore[index]
        if not view.numel():
            return
        size, start = view.element_size(), int(view.storage_offset())
        if size == self.granule:
            flags = self.flags.as_strided(view.shape, view.stride(), start)
            try:
                flags[index] = False  # type: ignore[index]
                return
            except (RuntimeError, IndexError):
                pass  # An index on the GPU, or an expanded view. Its whole extent is a safe answer.
        stop = start + 1 + sum((n - 1) * stride for n, stride in zip(view.shape, view.stride()))
        self.flags[start * size // self.granule : -(-stop * size // self.granule)] = False
