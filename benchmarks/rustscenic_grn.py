"""Run rustscenic on one core, in a separate environment (see docs/benchmarks.md), and print its CPU seconds.

The arguments are those of `grnboost2.py`. rustscenic fits every column, so n applies only to the non-regulators.
"""

import os
import sys
import time
from pathlib import Path

import pandas as pd
import rustscenic

os.environ["RAYON_NUM_THREADS"] = "1"
data_path, regulator_path, output_path, target_stride = sys.argv[1:]
frame = pd.read_parquet(data_path)
frame = frame.fillna(frame.mean())
is_regulator = frame.columns.isin(Path(regulator_path).read_text().split())
others = frame.loc[:, ~is_regulator].sample(frac=1 / int(target_stride), axis=1, random_state=0)
subset = frame.loc[:, is_regulator | frame.columns.isin(others.columns)]
start_time = time.process_time()
ranking = rustscenic.grn.infer(subset, list(frame.columns[is_regulator]), verbose=False)
print((time.process_time() - start_time) * frame.shape[1] / subset.shape[1])
ranking.to_parquet(output_path)
