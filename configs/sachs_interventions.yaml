# T-cell signalling (Sachs et al. 2005) at three levels, with the protein that each experiment set.
data:
  path: ../../shared/data/sachs/discrete.parquet
  samples: ../../shared/data/sachs/discrete_samples.tsv
annotations:
  interventions: intervened
output: ../results/sachs_interventions
