# On a login node: bnscale run slurm.yaml
data:
  path: expression.parquet
preset: expression
cluster:
  slurm:
    jobs: 8
    cores: 16
    memory: 64GB
    walltime: "04:00:00"
output: results
