"""Computes statistics from a sharded dataset on the cluster."""
