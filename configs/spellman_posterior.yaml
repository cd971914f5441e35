# The plain posterior on all 6,178 yeast genes (Spellman et al. 1998). With 77 arrays its chains do not agree, and
# the run says so; jobs/yeast_cell_cycle.py gives an answer that can be reproduced.
data:
  path: ../../shared/data/spellman/data.parquet
method:
  name: mcmc
  max_steps: 200
output: ../results/spellman_posterior
