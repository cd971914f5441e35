# DREAM5 network 1 (Marbach et al. 2012), with its list of regulators. Score it with
#   bnscale evaluate results/dream5_net1 ../shared/data/dream5/net1/truth.tsv.gz
data:
  path: ../../shared/data/dream5/net1/data.parquet
preset: expression
knowledge:
  regulators: ../../shared/data/dream5/net1/tfs.txt
output: ../results/dream5_net1
