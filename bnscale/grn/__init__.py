"""Gene-regulatory networks: the logic that is specific to expression data."""
