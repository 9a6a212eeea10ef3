"""Replacing attributes of other libraries for a while."""

from __future__ import annotations

from contextlib import ExitStack

_INHERITED = object()


class Patches(ExitStack):
    """Everything that is `set` is put back on the way out."""

    def set(self, owner: object, name: str, value: object) -> None:
        before = vars(owner).get(name, _INHERITED)
        setattr(owner, name, value)
        if before is _INHERITED:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)
