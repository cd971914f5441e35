# DREAM5 network 3 (Marbach et al. 2012), with its list of regulators. Score it with
#   bnscale evaluate results/dream5_net3 ../shared/data/dream5/net3/truth.tsv.gz
data:
  path: ../../shared/data/dream5/net3/data.parquet
preset: expression
knowledge:
  regulators: ../../shared/data/dream5/net3/tfs.txt
output: ../results/dream5_net3
