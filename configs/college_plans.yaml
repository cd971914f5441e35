# Sewell and Shah's college plans, as Heckerman (1996) analysed them. His best graph has log score -45653.
data:
  path: ../../shared/data/college_plans/data.parquet
model:
  score: bdeu
  ess: 5
  prior: uniform
knowledge:
  roots: [SEX, SES]
  leaves: [CP]
output: ../results/college_plans
