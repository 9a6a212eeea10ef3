"""The errors that reach the user."""


class SanitizerError(Exception):
    """A report was not ok under `--raise`, or a launch could not be carried out."""


class LimitError(SanitizerError):
    """A kernel or a launch is past one of the limits in `limits.py`."""
