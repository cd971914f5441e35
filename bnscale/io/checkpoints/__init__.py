"""Checkpoints, from which the same command resumes an interrupted run."""
