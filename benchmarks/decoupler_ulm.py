"""Runs decoupler's ULM in its own environment: DATA.h5ad NETWORK.parquet OUT.parquet. Prints the CPU seconds."""

import sys
import time

import anndata
import decoupler
import pandas as pd

data, network = anndata.read_h5ad(sys.argv[1]), pd.read_parquet(sys.argv[2])
decoupler.mt.ulm(data[:50].copy(), network, empty=False)  # compiles
start_time = time.process_time()
decoupler.mt.ulm(data, network, empty=False)
print(time.process_time() - start_time)
data.obsm["score_ulm"].to_parquet(sys.argv[3])
