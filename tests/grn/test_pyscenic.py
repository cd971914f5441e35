import anndata
import numpy as np
import pandas as pd
import pytest

import bnscale


@pytest.mark.filterwarnings("ignore:Suffix used")
def test_repeated_symbols_get_the_names_that_scanpy_gives(client):
    symbols = ["TF1", "TBCE", "TBCE", "TBCE-1", "TBCE", "CD4", "CD4 (protein)"]
    var = pd.DataFrame({"symbol": symbols}, index=[f"ENSG{index}" for index in range(len(symbols))])
    adata = anndata.AnnData(np.random.default_rng(0).normal(size=(200, len(symbols))).cumsum(axis=1), var=var)
    result = bnscale.learn(adata, preset="expression", **{"data.names": "symbol", "method.max_steps": 2})
    assert "TBCE (ENSG2)" in set(result.nodes["name"])
    expected = dict(zip(result.nodes["name"], anndata.utils.make_index_unique(pd.Index(symbols)), strict=True))
    table = result.to_pyscenic()
    assert table["TF"].tolist() == result.edges["source"].map(expected).tolist()
    assert set(table["target"]) == set(expected.values())
