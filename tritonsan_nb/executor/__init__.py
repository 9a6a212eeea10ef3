"""Runs the kernel IR on torch tensors, many programs at a time."""
