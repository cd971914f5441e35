"""Perturbation screens: effects, direct edges and predictions from per-perturbation sums."""
