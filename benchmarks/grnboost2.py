"""Run GRNBoost2 on one core, in a separate environment (see docs/benchmarks.md), and print its CPU seconds.

Arguments: the data path, the regulator list path, the output path, and n, to fit only every n-th target.
"""

import sys
import time
from pathlib import Path

import pandas as pd
from arboreto.core import SGBM_KWARGS, infer_partial_network, to_tf_matrix

data_path, regulator_path, output_path, target_stride = sys.argv[1:]
frame = pd.read_parquet(data_path)
frame = frame.fillna(frame.mean())  # GRNBoost2 does not accept missing values
matrix, names = to_tf_matrix(frame.to_numpy(), list(frame), Path(regulator_path).read_text().split())
targets = list(frame)[:: int(target_stride)]
start_time = time.process_time()
rankings = [
    infer_partial_network("GBM", SGBM_KWARGS, matrix, names, target, frame[target].to_numpy(), seed=1)
    for target in targets
]
print((time.process_time() - start_time) * frame.shape[1] / len(targets))
pd.concat(rankings).to_parquet(output_path)
