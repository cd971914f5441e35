# From a perturbation screen to effects and direct edges. Copy this file beside your data, or run it as it is:
#   bnscale run jobs/screen.yaml --set data.path=screen.h5ad --out screen
data:
  path: screen.h5ad
  # layer: counts               # if X does not hold the raw counts
preset: expression
annotations:
  interventions: guide          # the column of obs with each cell's guides, or else its target genes
  # covariates: [lane]          # batches that contain controls too
  # groups: donor               # donors, or the wells or animals that are the replicates
output: screen
