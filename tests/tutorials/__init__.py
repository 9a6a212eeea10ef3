"""A kernel on each topic of Triton's tutorials. As a package, it has pytest put `tests/` on the path."""
