"""Checking a model against data: cross-validation and tests of implied independences."""
