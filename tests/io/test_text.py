"""Delimited text: dialects, titles and comments, type inference and malformed files."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnscale import InputError

CLEAN = "a,b,kind\n1.5,2,low\n-0.25,3,high\n4.0,2,low\n0.001,7,high\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("-", "−").replace("0.001", "1e−3"),
        CLEAN.replace(",", ";").replace(".", ",").replace("-", "−"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My study\n\n" + CLEAN,
        "Survey, wave 2, 2024\n\n" + CLEAN,
        CLEAN.replace("kind\n", "kind\n\n"),
        "#" + CLEAN,
        "Exported, 2024\n" + CLEAN,
        "My study,,\nAuthor:,Someone,\n,,\n" + CLEAN,
        "# one, two, three\n#\n" + CLEAN.replace("4.0", "# a note\n4.0"),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("kind,", "kind"),
        CLEAN.replace("kind", "kind,"),
        CLEAN.replace("0.001", "1E-3").replace("1.5", '"+1.5"'),
        'a,b,kind\n"1,5",2,low\n"-0,25",3,high\n"4,0",2,low\n"0,001",7,high\n',
        '"a","b","kind"\n"1",1.5,2,"low"\n"2",-0.25,3,"high"\n"3",4,2,"low"\n"4",0.001,7,"high"\n',
        ",a,b,kind\n0,1.5,2,low\n1,-0.25,3,high\n2,4.0,2,low\n3,0.001,7,high\n",
    ],
)
def test_variants_read_as_the_clean_file(text, write_file, read_dataset):
    pd.testing.assert_frame_equal(read_dataset(write_file(text))[0], pd.read_csv(io.StringIO(CLEAN)))


def test_header_written_as_a_comment(tmp_path, read_dataset):
    np.savetxt(tmp_path / "data.txt", [[0.5, 1], [2, 3.5]], header="x y")
    assert read_dataset(tmp_path / "data.txt")[0].to_dict("list") == {"x": [0.5, 2], "y": [1, 3.5]}


@pytest.mark.parametrize(
    "header", ["a,b\n\n", "#a,b\n", "# one, two\na,b\n", "Survey, 2024\n\na,b\n", "Survey,\na,b\n"]
)
def test_header_of_a_table_without_numbers(header, write_file, read_dataset):
    assert read_dataset(write_file(header + "x,y\ny,x\nx,x\ny,y\n"))[0].to_dict("list") == {
        "a": list("xyxy"),
        "b": list("yxxy"),
    }


def test_one_row_can_be_read_for_a_prediction(write_file, read_dataset):
    assert read_dataset(write_file("kind,a,b\nlow,1,2.5\n"))[0].to_dict("records") == [
        {"kind": "low", "a": 1, "b": 2.5}
    ]


def test_numbers_can_be_headings(write_file, read_dataset):
    assert list(read_dataset(write_file("0,1,2\n5,3,1\n7,7,2\n"))[0]) == ["0", "1", "2"]
    assert list(read_dataset(write_file("gene,0.5,1.5,3\nx,1,2,3\ny,4,5,7\n"))[1]["sample"]) == ["0.5", "1.5", "3"]


NAMES = st.text(st.sampled_from("aZé,;\"' -#"), min_size=1, max_size=6).map(lambda text: f"x{text}y")


@given(
    names=st.lists(NAMES, min_size=2, max_size=5, unique=True),
    values=st.lists(st.floats(allow_infinity=False), min_size=30, max_size=30),
    delimiter=st.sampled_from(",;\t"),
    has_decimal_comma=st.booleans(),
)
def test_arbitrary_names_and_numbers_round_trip(names, values, delimiter, has_decimal_comma, write_file, read_dataset):
    frame = pd.DataFrame(np.reshape(values, (6, 5))[:, : len(names)], columns=names)
    frame.loc[0] = 0.0625
    decimal = "," if has_decimal_comma and delimiter != "," else "."
    path = write_file(frame.to_csv(index=False, sep=delimiter, decimal=decimal, na_rep="NA"))
    pd.testing.assert_frame_equal(read_dataset(path)[0], frame, check_exact=True)


def test_levels_round_trip(write_file, read_dataset, small_blocks):
    levels = ["NA", "NO", "nan", "1-Mar", "007", 'a, "b"', "é", "two\nlines"]
    frame = pd.DataFrame({"word": levels * 5, "code": ["007", "7"] * 20, "flag": ["TRUE", "FALSE"] * 20})
    pd.testing.assert_frame_equal(read_dataset(write_file(frame.to_csv(index=False)))[0], frame)


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("x,y\n" + "1,NA\n2,EU\n" * 3, {}, ["NA", "EU"]),
        ("x,y\n" + "1,NA\n2,EU\n" * 3, {"missing": "NA"}, [None, "EU"]),
        ("x,y\n" + "NA,NA\n2,EU\n" * 3, {}, [None, "EU"]),
        ("x,y\n" + "1,\n2,NA\n3,EU\n" * 3, {}, [None, "NA"]),
        ('"x","y"\n' + '1,NA\n2,"NA"\n3,"EU"\n' * 3, {}, [None, "NA"]),
    ],
)
def test_na_among_levels(text, settings, expected, write_file, read_dataset):
    levels = read_dataset(write_file(text), **settings)[0]["y"][:2]
    assert [None if pd.isna(level) else level for level in levels] == expected


def test_missing_values_in_numeric_columns(write_file, read_dataset):
    path = write_file("x,y\n1,0.5\nNA,\nnull,#N/A\n-999,NaN\n2,1.5\n")
    assert read_dataset(path, missing=["-999"])[0].isna().sum().tolist() == [3, 3]


def test_unexpressed_gene_written_as_integers_stays_floating_point(write_file, read_dataset):
    assert list(read_dataset(write_file("a,b,c\n0.5,0,1\n1.5,0,2\n"))[0].dtypes) == [float, float, np.int64]


@pytest.mark.parametrize("row", [0, 5, 39])
@pytest.mark.parametrize("cell", ["n.d.", "1.234,5", "12%"])
def test_invalid_cell_in_a_numeric_column_is_reported(row, cell, write_file, read_dataset, small_blocks):
    frame = pd.DataFrame({"a": np.arange(40) / 8, "b": (np.arange(40) / 16).astype(object)})
    frame.loc[row, "b"] = cell
    path = write_file(frame.to_csv(index=False))
    with pytest.raises(InputError, match=rf"Column 'b' is numeric, but has '{cell}' in data row {row + 1}\."):
        read_dataset(path)
    assert read_dataset(path, missing=cell)[0]["b"].isna().sum() == 1


def test_column_whose_first_text_value_is_in_a_later_block(write_file, read_dataset, small_blocks):
    frame = pd.DataFrame({"a": np.arange(200) / 8, "dose": [None] * 180 + ["low", "high"] * 10})
    variables, _ = read_dataset(write_file(frame.to_csv(index=False)))
    assert variables.fillna("").equals(frame.fillna(""))


def test_levels_that_are_partly_numbers(write_file, read_dataset):
    levels = ["0", "1", "2", "3+"] * 10
    assert (
        list(read_dataset(write_file("children,b\n" + "".join(f"{level},x\n" for level in levels)))[0]["children"])
        == levels
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n", "no rows"),
        ("TP53\t10\nMYC\t3\nA\t4\n", "no header"),
        ("0.5,1.5\n2.5,3.5\n1,2\n", "no header"),
        ("y,hi\nn,lo\ny,lo\n" * 5, "no header"),
        ("p1,0.5,y,rare\n" + "".join(f"p{row},1.5,y,\n" for row in range(2, 9)), "no header"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "'4,5' has 2 cells"),
        ('a,b\n1,x\n2,"y\n3,x\n4,y\n', "never closed"),
        ("a\tb\n1,234\t2\n5,678\t3\n", r"data\.decimal"),
        ("id,a,b\ns1,1,2\ns2,3,4\nTotal,4,6\n", "ends with the row 'Total'"),
        ("a,b\n1,(0.5)\n2,(1.5)\n3,2.5\n4,(3.5)\n", "Column 'b' is numeric, but has '.0.5.'"),
        ("a,b,a\n1,2,3\n4,5,6\n", "more than one variable is called 'a'"),
    ],
)
def test_malformed_tables_are_rejected(text, message, write_file, read_dataset):
    with pytest.raises(InputError, match=message):
        read_dataset(write_file(text))


def test_duplicate_headings_can_be_numbered(write_file, read_dataset):
    assert list(read_dataset(write_file("a,a-1,a\n1,2,3\n4,5,6\n"), repeats="number")[0]) == ["a", "a-1", "a-2"]


def test_table_in_several_files(write_file, read_dataset, tmp_path):
    write_file("a,b\n3,4\n", "part10.csv")
    write_file("a,b\n1,2\n", "part2.csv")
    assert list(read_dataset(str(tmp_path / "*.csv"))[0]["a"]) == [1, 3]
    write_file("a,c\n1,2\n", "part3.csv")
    with pytest.raises(InputError, match="'b', 'c' are in only one"):
        read_dataset(tmp_path)


def test_too_many_columns(write_file, read_dataset, monkeypatch):
    monkeypatch.setattr("bnscale.io.dataset.MAX_COLUMNS", 2)
    with pytest.raises(InputError, match="the limit is 2"):
        read_dataset(write_file(CLEAN))
