"""Local models: what the distribution of a variable given its parents is, and how to score it."""
