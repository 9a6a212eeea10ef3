"""The storages of one launch, as the executor may read and write them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from tritonsan_nb import limits
from tritonsan_nb.executor.values import NOWHERE, Pointer
from tritonsan_nb.launch import Launch, TensorView, view_of

_FIRST_ADDRESS = 4096
_STALE = "`{}` should have been written by a launch that was not run: run that one too"


def bytes_of(storage: torch.UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


@dataclass(eq=False)
class Store:
    """One storage."""

    source: Tensor | None
    """Its bytes, wherever they are. None if they are not at hand."""
    address: int
    doubt: str | None = None
    """Why what it holds is not what a GPU would find there."""
    local: Tensor | None = None
    """The bytes that the executor works on: `source` itself, or a copy."""
    written: bool = False
    targeted: bool = False
    """Whether a write through an address from memory reached it, carried out or not."""
    made_up: bool = False
    """Whether this run has stored what stands in for a faulty lane."""
    typed: dict[torch.dtype, Tensor] = field(default_factory=dict)


class Surroundings(Protocol):
    """What is known about the tensors that are no argument of the launch."""

    def find(self, address: int) -> Tensor | None: ...

    def is_stale(self, storage: torch.UntypedStorage) -> bool: ...


class Memory:
    """With `keep_aside`, writes go to copies."""

    def __init__(
        self, views: Sequence[TensorView], stores: Sequence[Store], keep_aside: bool, host: Surroundings | None = None
    ) -> None:
        self.views, self.stores, self.keep_aside, self._host = list(views), list(stores), keep_aside, host
        self.all_on_cpu = all(view.device == "cpu" for view in views)
        self.changes = 0
        """Grows whenever memory may have changed."""
        self._scratch = 0

    @classmethod
    def of(cls, launch: Launch, keep_aside: bool, host: Surroundings) -> Memory:
        stores = [store_of(storage) for storage in launch.storages]
        for view in launch.views:
            if view.device == "meta":
                stores[view.storage].doubt = f"`{view.name}` is a meta tensor: pass a real one for it"
            elif host.is_stale(launch.storages[view.storage]):
                stores[view.storage].doubt = _STALE.format(view.name)
        return cls(launch.views, stores, keep_aside, host)

    def read(self, storage: int, dtype: torch.dtype) -> Tensor | None:
        store = self.stores[storage]
        if dtype not in store.typed:
            if store.local is None:
                if store.source is None:
                    return None
                store.local = store.source.cpu()
            whole = len(store.local) // dtype.itemsize * dtype.itemsize
            store.typed[dtype] = store.local[:whole].view(dtype)
        return store.typed[dtype]

    def write(self, storage: int, dtype: torch.dtype) -> Tensor | None:
        store = self.stores[storage]
        if not store.written and self.keep_aside and store.source is not None and store.source.is_cpu:
            self._scratch += len(store.source)
            if self._scratch > limits.SCRATCH_BYTES:
                self.forget(
                    storage,
                    f"the launch reads back more than {limits.SCRATCH_BYTES // limits.MIB} MiB that it writes: run it",
                )
            else:
                store.local, store.typed = store.source.clone(), {}
        store.written = True
        return self.read(storage, dtype)

    def forget(self, storage: int, why: str) -> None:
        """Something was written to a storage, and we do not know what or where."""
        store = self.stores[storage]
        store.doubt = store.doubt or why
        if self.keep_aside:
            store.source, store.local, store.typed = None, None, {}

    def flush(self) -> None:
        """Copy what was written back to the GPU."""
        for store in self.stores:
            if store.written and not self.keep_aside and store.source is not None and not store.source.is_cpu:
                assert store.local is not None
                store.source.copy_(store.local)

    def is_meta(self, view: int) -> bool:
        return view != NOWHERE and self.views[view].device == "meta"

    def address_of(self, view: int) -> int:
        return 0 if view == NOWHERE else self.stores[self.views[view].storage].address + self.views[view].start

    def addresses(self, pointer: Pointer, offsets: Tensor) -> Tensor:
        starts = torch.tensor([*map(self.address_of, range(len(self.views))), 0])
        return starts[pointer.origins()] + offsets * pointer.unit

    def resolve(self, addresses: Tensor) -> Pointer:
        """The pointers that raw addresses are."""
        distinct, places = addresses.unique(return_inverse=True)
        numbers: list[int] = distinct.tolist()
        views: list[int] = [NOWHERE] * bisect_left(numbers, _FIRST_ADDRESS)
        while len(views) < len(numbers):
            address = numbers[len(views)]
            view, count = self._view_at(address), 1
            if view != NOWHERE and address != self.address_of(view):
                # Addresses inside a tensor come by the thousand, so take them all at once.
                end = self.address_of(view) + self.views[view].extent * self.views[view].itemsize
                count = max(1, bisect_left(numbers, end) - len(views))
            views += [view] * count
        starts = {view: self.address_of(view) for view in set(views)}
        offsets = addresses - torch.tensor([starts[view] for view in views])[places]
        return Pointer(views[0] if len(starts) == 1 else torch.tensor(views)[places], offsets, 1)

    @cached_property
    def _starting_at(self) -> dict[int, int]:
        """By address, the largest view that starts there."""
        by_size = sorted(range(len(self.views)), key=lambda at: self.views[at].extent * self.views[at].itemsize)
        return {self.address_of(at): at for at in by_size if self.views[at].device != "meta"}

    @cached_property
    def _stored_at(self) -> dict[int, int]:
        return {store.address: at for at, store in enumerate(self.stores)}

    def _view_at(self, address: int) -> int:
        if address in self._starting_at:
            return self._starting_at[address]
        if self._host is None:  # a replay, which knows the views that the run found
            places = ((at, address - start, self.views[at]) for start, at in self._starting_at.items())
            return next((at for at, byte, view in places if 0 <= byte < view.extent * view.itemsize), NOWHERE)
        if (tensor := self._host.find(address)) is None:
            return NOWHERE
        known = self._starting_at.get(tensor.data_ptr())
        if known is not None and address < tensor.data_ptr() + self.views[known].extent * self.views[known].itemsize:
            return known
        storage, name = tensor.untyped_storage(), f"tensor at {tensor.data_ptr():#x}"
        number = self._stored_at.setdefault(storage.data_ptr(), len(self.stores))
        if number == len(self.stores):
            self.stores.append(store_of(storage))
            self.stores[number].doubt = _STALE.format(name) if self._host.is_stale(storage) else None
        self.views.append(view_of(name, tensor, storage, number))
        self._starting_at.setdefault(tensor.data_ptr(), len(self.views) - 1)
        return len(self.views) - 1


def store_of(storage: torch.UntypedStorage) -> Store:
    if storage.device.type == "meta":
        return Store(None, 0)
    if storage.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return Store(None, storage.data_ptr(), "tensors cannot be read while a CUDA graph is being captured")
    return Store(bytes_of(storage), storage.data_ptr())
