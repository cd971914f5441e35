"""Markov chains over DAGs and orders, and exact posteriors."""
