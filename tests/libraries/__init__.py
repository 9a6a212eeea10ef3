"""Ops of real libraries. As a package, it has pytest put `tests/` on the path, for `references`."""
