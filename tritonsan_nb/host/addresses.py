"""From a raw address, as a table of pointers holds it, back to the tensor that it points into."""

from __future__ import annotations

import gc
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

import torch

from tritonsan_nb.host.calls import storage_of


class _Layout(NamedTuple):
    extent: int
    """Bytes from the first element to the end of the last."""
    numel: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class AddressBook:
    """The layouts of views, by storage and first byte. It keeps no tensor: `x[i].data_ptr()` outlives its view.

    The methods expect torch function modes to be off.
    """

    def __init__(self) -> None:
        self._views: WeakKeyDictionary[torch.UntypedStorage, dict[int, _Layout]] = WeakKeyDictionary()
        self.index: list[tuple[int, int, ref[torch.UntypedStorage]]] | None = None
        """Each storage's address, in order, with the furthest end so far. Set it to None when one may have moved."""

    @classmethod
    def of_live_tensors(cls) -> AddressBook:
        book = cls()
        for candidate in gc.get_objects():
            # isinstance() would ask each object for `__class__`, which lazy proxies answer by running code.
            if issubclass(type(candidate), torch.Tensor):
                book.add(candidate)
        return book

    def add(self, view: torch.Tensor) -> None:
        storage = storage_of(view)
        if storage is None or view.is_meta or not view.numel():
            return
        size, shape, strides = view.element_size(), tuple(view.shape), view.stride()
        extent = size * (1 + sum((n - 1) * stride for n, stride in zip(shape, strides)))
        layout = _Layout(extent, view.numel(), view.dtype, shape, strides)
        views, self.index = self._views.setdefault(storage, {}), None
        start = int(view.storage_offset()) * size
        if start not in views or views[start][:2] < layout[:2]:
            views[start] = layout

    def _around(self, address: int) -> Iterator[torch.UntypedStorage]:
        """The storages that may hold an address. Those made from numpy arrays can overlap."""
        if self.index is None:
            storages = sorted(self._views, key=lambda storage: storage.data_ptr())
            ends = accumulate((storage.data_ptr() + storage.nbytes() for storage in storages), max)
            self.index = [(storage.data_ptr(), end, ref(storage)) for storage, end in zip(storages, ends)]
        for at in reversed(range(bisect_right(self.index, address, key=lambda entry: entry[0]))):
            _, end, alive = self.index[at]
            if end <= address:
                return
            if (storage := alive()) is not None:
                yield storage

    def find(self, address: int) -> torch.Tensor | None:
        """The largest view that starts at the address, or else the largest whose extent holds it."""
        for storage in self._around(address):
            views, byte, size = self._views[storage], address - storage.data_ptr(), storage.nbytes()
            if not 0 <= byte < size:
                continue
            # A storage may have shrunk since, and `set_` would grow it back.
            starts = [byte] if byte in views else views
            holders = [start for start in starts if start <= byte < start + views[start].extent <= size]
            if holders:
                start = max(holders, key=lambda start: views[start][:2])
                layout = views[start]
                view = torch.empty(0, dtype=layout.dtype, device=storage.device)
                return view.set_(storage, start // layout.dtype.itemsize, layout.shape, layout.strides)  # type: ignore[call-overload]
        return None
