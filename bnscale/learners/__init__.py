"""One module for each `method.name`. Its `LEARNER` decides which tasks run, and when to stop."""
