# T-cell signalling (Sachs et al. 2005). Fluorescence spans orders of magnitude, hence the logarithm.
data:
  path: ../../shared/data/sachs/continuous.parquet
prepare:
  transform: log
output: ../results/sachs_continuous
