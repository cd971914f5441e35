# From an expression matrix to a gene network. Copy this file beside your data, or run it as it is:
#   bnscale run jobs/expression.yaml --set data.path=cells.h5ad --set knowledge.regulators=tfs.txt --out network
data:
  path: expression.parquet
  # samples: samples.tsv        # annotations, if the data file has none
preset: expression
knowledge:
  regulators: tfs.txt
  # prior_network: collectri.tsv  # source, target and optionally a signed weight
# annotations:
#   covariates: [batch]         # adjusted for
#   groups: donor               # resampled whole
#   interventions: knocked_out  # names each row's targets
# summary:
#   shuffled_fdr: 0.05          # list the edges beyond chance association; doubles the time
output: results
