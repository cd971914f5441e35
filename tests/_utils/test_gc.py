import gc

import pytest

import bnscale


def test_a_failed_job_restores_the_gc_threshold(tmp_path, client):
    original_threshold = gc.get_threshold()
    with pytest.raises(bnscale.InputError):
        bnscale.learn(tmp_path / "missing.csv")
    assert gc.get_threshold() == original_threshold
