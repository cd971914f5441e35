"""Candidate parent selection, and algorithms that search for the highest-scoring DAG."""
