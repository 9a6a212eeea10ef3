"""The storages of one launch, as the executor may read and write them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from tritonsan_nb import limits
from tritonsan_nb.executor.values import NOWHERE, Pointer
from tritonsan_nb.launch import Launch, TensorView, view_of

_LOOKUPS = 16
"""Addresses in no tensor that one operation may look up. A search through all live tensors is slow."""
_FIRST_ADDRESS = 4096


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
    made_up: bool = False
    """Whether this run has stored what stands in for a faulty lane."""
    typed: dict[torch.dtype, Tensor] = field(default_factory=dict)


class Memory:
    """With `keep_aside`, writes go to copies. `find` looks for the tensor that an address from memory points into."""

    def __init__(
        self,
        views: Sequence[TensorView],
        stores: Sequence[Store],
        keep_aside: bool,
        find: Callable[[int], Tensor | None] = lambda address: None,
    ) -> None:
        self.views, self.stores, self.keep_aside, self._find = list(views), list(stores), keep_aside, find
        self.changes = 0
        """Grows whenever memory may have changed."""
        self._scratch = 0

    @classmethod
    def of(
        cls, launch: Launch, keep_aside: bool, doubts: Mapping[int, str], find: Callable[[int], Tensor | None]
    ) -> Memory:
        stores = [store_of(storage) for storage in launch.storages]
        for view in launch.views:
            if view.device == "meta":
                stores[view.storage].doubt = f"`{view.name}` is a meta tensor: pass a real one for it"
        for number, doubt in doubts.items():
            stores[number].doubt = doubt
        return cls(launch.views, stores, keep_aside, find)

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

    def address_of(self, view: int) -> int:
        return 0 if view == NOWHERE else self.stores[self.views[view].storage].address + self.views[view].start

    def addresses(self, pointer: Pointer, offsets: Tensor) -> Tensor:
        starts = torch.tensor([*map(self.address_of, range(len(self.views))), 0])
        return starts[pointer.origins()] + offsets * pointer.unit

    def resolve(self, addresses: Tensor) -> Pointer:
        """The pointers that raw addresses are."""
        origins, offsets = torch.full_like(addresses, NOWHERE), addresses
        pending, misses = addresses >= _FIRST_ADDRESS, 0
        while misses < _LOOKUPS and pending.any():
            address = int(addresses[pending].min())
            view = self._view_at(address)
            found = addresses == address
            if view == NOWHERE:
                misses += 1
            else:
                start = self.address_of(view)
                if address != start:  # addresses inside a tensor come by the thousand, so take them all at once
                    found |= pending & (addresses < start + self.views[view].extent * self.views[view].itemsize)
                origins, offsets = origins.masked_fill(found, view), torch.where(found, addresses - start, offsets)
            pending = pending & ~found
        alike = bool((origins == origins.flatten()[0]).all())
        return Pointer(int(origins.flatten()[0]) if alike else origins, offsets, 1)

    def _view_at(self, address: int) -> int:
        starts = [(self.address_of(at), view) for at, view in enumerate(self.views)]
        exact = [(view.extent * view.itemsize, at) for at, (start, view) in enumerate(starts) if start == address]
        if exact:
            return max(exact)[1]
        tensor = self._find(address)
        if tensor is None:
            inside = (
                at for at, (start, view) in enumerate(starts) if 0 <= address - start < view.extent * view.itemsize
            )
            return next(inside, NOWHERE)
        storage = tensor.untyped_storage()
        number = next(
            (at for at, store in enumerate(self.stores) if store.address == storage.data_ptr()), len(self.stores)
        )
        if number == len(self.stores):
            self.stores.append(store_of(storage))
        for at, (start, view) in enumerate(starts):
            if (start, view.shape, view.strides) == (tensor.data_ptr(), tensor.shape, tensor.stride()):
                return at
        self.views.append(view_of(f"tensor at {tensor.data_ptr():#x}", tensor, storage, number))
        return len(self.views) - 1


def store_of(storage: torch.UntypedStorage) -> Store:
    if storage.device.type == "meta":
        return Store(None, 0)
    if storage.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return Store(None, storage.data_ptr(), "tensors cannot be read while a CUDA graph is being captured")
    return Store(bytes_of(storage), storage.data_ptr())
