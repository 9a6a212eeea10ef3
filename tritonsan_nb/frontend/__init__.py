"""Where the launches come from: the only importer of Triton."""
