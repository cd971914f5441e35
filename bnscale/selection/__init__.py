"""Selects the local model from a row sample: non-linear terms, ordinal variables and hidden factors."""
