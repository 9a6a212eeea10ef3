"""The parts of the two ways in, `magic.py` and `cli.py`."""
