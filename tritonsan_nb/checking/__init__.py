"""Brings the proof, the executor and the checks on data together for one launch."""
