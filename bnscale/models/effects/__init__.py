"""Total causal effects from the graphs of a run."""
