"""Submitted jobs, which outlive their client. Each is a process on the scheduler's machine, not a worker task."""
