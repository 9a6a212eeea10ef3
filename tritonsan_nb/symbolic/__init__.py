"""Proofs over every program, iteration and lane: the only importer of z3."""
