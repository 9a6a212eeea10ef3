"""Copies of what launches read, within a budget, so that the explorer shows them as they ran."""

from __future__ import annotations

from torch import Tensor

from tritonsan_nb import limits
from tritonsan_nb.checking.agenda import Agenda
from tritonsan_nb.executor.memory import Store, store_of
from tritonsan_nb.host.memory import HostMemory
from tritonsan_nb.host.plain import plain_torch
from tritonsan_nb.launch import Launch


def _among(launch: Launch, storages: frozenset[int] | None) -> frozenset[int]:
    return frozenset(range(len(launch.storages))) if storages is None else storages


class Snapshots:
    """The copies of one report. Small tensors go first, since indexes and lengths say the most about a launch."""

    def __init__(self) -> None:
        self._left = limits.SNAPSHOT_BYTES
        self._seen: set[object] = set()
        self._early: dict[int, Tensor] = {}
        """What the launch being run both reads and writes, from before it ran."""

    def _copy(self, launch: Launch, storages: frozenset[int]) -> dict[int, Tensor]:
        copies = {}
        with plain_torch():
            for at in sorted(storages, key=lambda at: launch.storages[at].nbytes()):
                source = store_of(launch.storages[at]).source
                # Large tensors may take only part of what is left, so that later launches keep their small ones.
                if source is not None and len(source) <= self._left * limits.SNAPSHOT_SHARE:
                    self._left -= len(source)
                    copies[at] = source.to("cpu", copy=True)
        return copies

    def before_run(self, launch: Launch, agenda: Agenda) -> None:
        """A repeat is expected to fold into the first, so it pays for no copy."""
        first = launch.key not in self._seen
        self._early = self._copy(launch, _among(launch, agenda.read) & _among(launch, agenda.written)) if first else {}

    def inputs(self, launch: Launch, agenda: Agenda | None, host: HostMemory, ran_already: bool) -> list[Store]:
        self._seen.add(launch.key)
        read = _among(launch, agenda.read) if agenda else frozenset()
        changed = _among(launch, agenda.written) if agenda and ran_already else frozenset()
        copies = self._copy(launch, read - changed) | (self._early if ran_already else {})
        self._early = {}
        stores = [Store(copies.get(at), storage.data_ptr()) for at, storage in enumerate(launch.storages)]
        for view in launch.views:
            store = stores[view.storage]
            if view.device == "meta":
                store.doubt = f"`{view.name}` is a meta tensor, which holds no data"
            elif store.source is None:
                budget = limits.SNAPSHOT_BYTES // limits.MIB
                store.doubt = f"no copy of `{view.name}` was kept, as a report keeps {budget} MiB of inputs at most"
            elif host.is_stale(launch.storages[view.storage]):
                store.doubt = f"`{view.name}` should have been written by a launch that was not run"
        return stores
