"""Estimates of a job's memory and time, and a config template."""
