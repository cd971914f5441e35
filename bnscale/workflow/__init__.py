"""Runs a job: pipeline stages, the output directory and resource estimates."""
