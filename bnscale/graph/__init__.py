"""DAGs, their equivalence classes, and edge constraints and edge priors."""
