"""A sanitizer for Triton kernels that lives in a notebook."""
