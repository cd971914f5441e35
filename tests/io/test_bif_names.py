"""BIF names with spaces, which pgmpy writes without quotes."""

import numpy as np

from bnscale.models.formats.bif import parse_bif


def test_states_and_variables_with_spaces():
    network = parse_bif("""
        variable blood pressure { type discrete [ 2 ] { very low, high }; }
        variable b { type discrete [ 2 ] { n, y }; }
        probability ( blood pressure ) { table 0.3, 0.7 ; }
        probability ( b | blood pressure ) { ( high ) 0.6, 0.4; ( very low ) 0.1, 0.9; }
    """)
    assert list(network.discrete["blood pressure"].states) == ["very low", "high"]
    np.testing.assert_allclose(network.discrete["b"].table, [[0.1, 0.9], [0.6, 0.4]])
