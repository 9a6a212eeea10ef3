"""The typed kernel IR, and how it is read from what Triton prints."""
