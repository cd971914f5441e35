import numpy as np
import pandas as pd
import pytest

from bnscale.exceptions import InputError
from bnscale.models import Discrete, Gaussian, Network, query, read_network, write_network

BIF = """network demo { property "made by; hand"; }
variable rain { type discrete [ 2 ] { yes, no }; }
variable grass { type discrete [ 3 ] { wet, damp, dry }; property position = (1, 2); }
probability ( rain ) { table 0.2, 0.8; }
probability ( grass | rain ) {
  (yes) 0.7, 0.2, 0.1;  // a comment
  (no) 0.1, 0.3, 0.6;
}
"""
ROWS = BIF[BIF.index("(yes)") : BIF.rindex("}")]


def read_text(tmp_path, text, name="net.bif"):
    (tmp_path / name).write_bytes(text.encode())
    return read_network(tmp_path / name)


def test_every_standard_network_loads_with_its_edges(shared, load_standard_network):
    files = sorted((shared / "networks" / "edges").glob("*.tsv"))
    assert len(files) == 28
    for path in files:
        edges = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)
        assert set(load_standard_network(path.stem).edges) == set(zip(edges["source"], edges["target"], strict=True))


@pytest.mark.parametrize(
    "text",
    [
        BIF,
        "\ufeff" + BIF.replace("\n", "\r\n"),
        BIF.replace(ROWS, "table 0.7 0.1 0.2 0.3 0.1 0.6;"),
        BIF.replace(";\n", "\n;\n"),
        BIF.replace("(no)", "/* otherwise */ default"),
        BIF.replace("grass | rain", '"grass" "rain"').replace("yes, no", '"yes" "no"'),
    ],
)
def test_dialects_of_bif(tmp_path, text):
    assert read_text(tmp_path, text)["grass"].table == pytest.approx(np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(no) 0.1, 0.3, 0.6;", "", r"no row \(no\)"),
        ("(no)", "(yes)", "once"),
        ("(no)", "(never)", "Cannot parse"),
        ("0.3, 0.6", "0.3, 0.9", "sum to 1"),
        ("0.3, 0.6", "0.9", "3 probabilities"),
        ("| rain", "| rian", "Did you mean 'rain'"),
        ("[ 3 ]", "[ 2 ]", "as many states"),
        ("0.6;\n}", "0.6;", "braces"),
        ("( rain ) { table 0.2, 0.8;", "( rain | grass ) { default 0.2, 0.8;", "cycle"),
        (BIF, "", "at least one variable"),
    ],
)
def test_malformed_bif_is_rejected(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, BIF.replace(old, new))


@pytest.mark.parametrize("name", ["net.bif", "net.bif.gz", "net.json", "NET.JSON"])
def test_round_trip_is_exact(tmp_path, make_small_network, name):
    network = make_small_network(5)
    write_network(network, tmp_path / name)
    restored = read_network(tmp_path / name)
    assert restored.parents == network.parents
    assert all(np.array_equal(restored[name].table, node.table) for name, node in network.nodes.items())
    with pytest.raises(InputError, match="already exists"):
        write_network(network, tmp_path / name)


def test_json_stores_mixed_networks(tmp_path, mixed_network):
    write_network(mixed_network, tmp_path / "net.json")
    assert query(read_network(tmp_path / "net.json"), given={"harvest": 1}) == query(
        mixed_network, given={"harvest": 1}
    )
    with pytest.raises(InputError, match=r"Write a \.json"):
        write_network(mixed_network, tmp_path / "net.bif")


PORTABLE = ["plain", "a.b", "_x", "HLA-A", "2x", "0_5", "e5", "vegetable"]
STATES_ONLY = ["007", "-1", "defaulted", "C"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("word", [*PORTABLE, *STATES_ONLY, "1e5", "1.5", "a b", "é", "<5", "table", "a,b"])
@pytest.mark.parametrize("role", ["variable", "state"])
def test_written_bif_loads_in_pyagrum_and_pgmpy_or_is_rejected(tmp_path, word, role):
    pyagrum, readwrite = pytest.importorskip("pyagrum"), pytest.importorskip("pgmpy.readwrite")
    name, state = (word, "s") if role == "variable" else ("v", word)
    table = [[0.25, 0.75], [1e-12, 1 - 1e-12]]
    network = Network([Discrete(name, [state, "z"], [0.4, 0.6]), Discrete("c", [state, "z"], table, [name])])
    write_network(network, tmp_path / "net.json")
    assert read_network(tmp_path / "net.json")[name].states == (state, "z")
    path = tmp_path / "net.bif"
    if word not in PORTABLE + STATES_ONLY * (role == "state"):
        with pytest.raises(InputError, match="Other programs cannot read"):
            write_network(network, path)
        assert not path.exists()
        return
    write_network(network, path)
    first, second = pyagrum.loadBN(str(path)), readwrite.BIFReader(str(path)).get_model().get_cpds("c")
    assert list(first.variable(name).labels()) == second.state_names[name] == [state, "z"]
    assert first.cpt("c").toarray() == pytest.approx(np.array(table))
    assert pytest.approx(np.array(table)) == second.values.T


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 3}', "Upgrade"),
        ('{"format_version": 1, "nodes": [', "not valid JSON"),
        ('{"format_version": 1, "nodes": [{"name": "a", "kind": "discrete", "states": [1]}]}', "table"),
    ],
)
def test_malformed_json_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text, "net.json")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (lambda: [Discrete("a", "xy", [0.5, 0.5]), Discrete("b", "xy", [0.5, 0.5], ["a"])], "shape"),
        (lambda: [Gaussian("a"), Discrete("b", "xy", [0.5, 0.5], ["a"])], "wrong kind of parent"),
        (lambda: [Gaussian("a", weights={"b": 1})], "no variable 'b'"),
        (lambda: [Gaussian("a"), Gaussian("a")], "more than once"),
        (lambda: [Gaussian("a", variance=0)], "above 0"),
        (lambda: [Discrete("a", "xx", [0.5, 0.5])], "distinct states"),
    ],
)
def test_invalid_nodes_are_rejected(nodes, message):
    with pytest.raises(InputError, match=message):
        Network(nodes())
