"""Fitted, serializable transforms that are applied between reading a table and computing its statistics."""
