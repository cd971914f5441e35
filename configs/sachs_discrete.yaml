# T-cell signalling (Sachs et al. 2005) at three levels, taking no account of the interventions.
data:
  path: ../../shared/data/sachs/discrete.parquet
output: ../results/sachs_discrete
