import anndata
import numpy as np
import pytest
from scipy import sparse

import bnscale


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize(
    ("is_scaled", "layer", "is_warned"), [(True, None, True), (True, "X", False), (False, None, False)]
)
def test_scaled_matrix_beside_counts_is_a_warning(client, caplog, tmp_path, is_file, is_scaled, layer, is_warned):
    caplog.set_level("WARNING", "bnscale")
    counts = np.random.default_rng(0).poisson(3, (50, 4)).astype(np.float32)
    data = anndata.AnnData(np.log1p(counts), layers={"counts": sparse.csr_matrix(counts)})
    data.raw = data.copy()
    data.X = data.X - is_scaled * data.X.mean(axis=0)
    if is_file:
        data.write_h5ad(path := tmp_path / "cells.h5ad")
        data = path
    bnscale.learn(data, preset="expression", **{"data.layer": layer, "method.max_steps": 2})
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert any("set data.layer to 'counts'" in warning for warning in warnings) == is_warned
