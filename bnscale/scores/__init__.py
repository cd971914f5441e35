"""Local scores and structure priors, computed from sufficient statistics alone."""
