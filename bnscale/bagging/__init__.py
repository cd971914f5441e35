"""Bagging: averaging edge probabilities over random half-samples of the rows."""
