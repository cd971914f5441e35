"""Name lists and edge tables."""

import pytest

from bnscale.io.lists import read_edge_table, read_names


@pytest.mark.parametrize("known_names", [(), ("SOX2", "MYC", "1")])
@pytest.mark.parametrize(
    "text",
    [
        '"x"\n"1" "SOX2"\n"2" "MYC"\n',
        "x\n1 SOX2\n2 MYC\n",
        "x\n4\tSOX2\n9\tMYC\n",
        '"1" "SOX2"\n"2" "MYC"\n',
        '"tf" "family"\n"1" "SOX2" "HMG box"\n"2" "MYC" "bHLH"\n',
        '"","x"\n"1","SOX2"\n"2","MYC"\n',
        "SOX2,IPR1;IPR2\nMYC,IPR3;IPR4\n",
        "SOX2;a,b,c\nMYC;d,e\n",
        'SOX2,"a;b"\nMYC,"c|d"\n',
    ],
)
def test_name_lists(text, known_names, write_file):
    assert read_names(str(write_file(text)), known_names) == ["SOX2", "MYC"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("6657\tSOX2\n4609\tMYC\n", ["6657", "4609"]),
        ("6657|SOX2\n4609|MYC\n", ["6657|SOX2", "4609|MYC"]),
        ("6657|SOX2\n4609|MYC\n", ["SOX2", "MYC"]),
        ("6657|SOX2,a\n4609|MYC,b\n", ["6657|SOX2", "4609|MYC"]),
        ("p38 MAPK\nPKC alpha\n", ["p38 MAPK", "PKC alpha"]),
    ],
)
def test_names_with_separators(text, expected, write_file):
    assert read_names(str(write_file(text)), expected) == expected


def test_regulators_with_bars_orient_a_table(write_file, read_dataset):
    regulators = str(write_file("1|a\n2|b\n", "tfs.txt"))
    variables, _ = read_dataset(write_file(",u,v\n1|a,1,2\n2|b,3,4\n3|c,5,6\n"), regulators)
    assert list(variables) == ["1|a", "2|b", "3|c"]


def test_another_separator_in_an_edge_table_is_text(write_file):
    pairs, columns = read_edge_table(str(write_file("source,target,references\nA,B,1;2\nB,C,3;4\n")))
    assert (pairs, columns) == ([("A", "B"), ("B", "C")], {"references": ["1;2", "3;4"]})
