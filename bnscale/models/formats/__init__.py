"""Network file formats."""
