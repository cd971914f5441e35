# `make demo` simulates this table from a random network, then runs this job.
data:
  path: ../results/demo.parquet
method:
  name: mcmc
output: ../results/demo
