"""From sampled graphs to probabilities, diagnostics and features."""
