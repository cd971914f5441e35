"""Annotations from `data.samples`."""

import pandas as pd
import pytest

from bnscale import InputError

DATA = pd.DataFrame({"x": [0.5, 1.5, 2.5], "y": [1.0, 0.0, 2.0]})
DATA_WITH_IDS = DATA.set_axis(["AC-1", "AC-2", "007"])


@pytest.mark.parametrize(
    "text",
    [
        "id\tdose\nAC-1\t1\nAC-2\t2\n007\t3\n",
        "dose,name\n3,007\n9,spare\n1,AC-1\n\n2,AC-2\n",
        "Samples\n\n;dose\nac.2;2\nac.1;1\nX007;3\n",
        "file,dose\n/runs/AC-2.bam,2\n/runs/007.bam,3\n/runs/AC-1Aligned.out.bam,1\n",
        "dose\n1\n2\n3\n\n",
    ],
)
def test_join_by_sample_id_if_available(text, write_file, read_dataset, small_blocks):
    assert list(read_dataset(DATA_WITH_IDS, samples=write_file(text))[1]["dose"]) == [1, 2, 3]


@pytest.mark.parametrize("input_format", ["parquet", "excel"])
def test_parquet_and_excel_sample_tables(input_format, tmp_path, read_dataset):
    path = tmp_path / "samples.xlsx"
    getattr(pd.DataFrame({"dose": [3, 2, 1]}, DATA_WITH_IDS.index[::-1]), f"to_{input_format}")(path)
    assert list(read_dataset(DATA_WITH_IDS, samples=path)[1]["dose"]) == [1, 2, 3]


def test_time_points_are_not_sample_ids(write_file, read_dataset):
    data = DATA.assign(sample_id=[3, 1, 2])
    assert list(read_dataset(data, samples=write_file("sample,dose\n1,a\n2,b\n3,c\n"))[1]["dose"]) == ["c", "a", "b"]
    assert list(read_dataset(data, samples=write_file("time,dose\n1,a\n2,b\n3,c\n"))[1]["dose"]) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("target\nG1\n\nG2\n", ["G1", "", "G2"]),
        ('target\n""\nG1\n""\n', ["", "G1", ""]),
        ("target\nG1,G2\nG1,G3\nG2,G3\n", ["G1,G2", "G1,G3", "G2,G3"]),
        ("target\nB cell\nT cell\nB cell\n", ["B cell", "T cell", "B cell"]),
        ("target\tdose\n\t\n1,2\t1\n\t\n", ["", "1,2", ""]),
        ("target,dose\nG1,1\n,\nG2,2\nG3,3\n", ["G1", "G2", "G3"]),
    ],
)
def test_join_by_row_position(text, expected, write_file, read_dataset):
    assert list(read_dataset(DATA, samples=write_file(text))[1]["target"].fillna("")) == expected


@pytest.mark.parametrize(
    ("data", "text", "message"),
    [
        (DATA, "dose\n1\n2\n", "2 rows under its header, but the data has 3"),
        (DATA, "dose\n1\n2\n3\n4\n", "4 rows under its header, but the data has 3"),
        (DATA_WITH_IDS, "id,dose\nAC-1,1\nAC-2,2\nAC-3,3\n", "no row for 1 of the data's samples: '007'"),
        (DATA_WITH_IDS, "id,dose\nAC-1,1\nAC-2,2\n007,3\nAC-1,4\n", "more than one row for 'AC-1'"),
        (DATA_WITH_IDS.rename_axis("id"), "id,dose\na,1\nb,2\nc,3\n", "no row for 3"),
        (DATA, "dose,dose\n1,1\n2,2\n3,3\n", "more than one column named 'dose'"),
    ],
)
def test_invalid_sample_tables_are_rejected(data, text, message, write_file, read_dataset):
    with pytest.raises(InputError, match=message):
        read_dataset(data, samples=write_file(text))


@pytest.mark.parametrize("ids", [[11, 12, 13], [1, 2, 3], [1.5, 2.5, 3.5]])
@pytest.mark.parametrize("id_type", [None, float, "category"])
@pytest.mark.parametrize("input_format", ["csv", "parquet"])
def test_numeric_ids_join_under_any_heading(ids, id_type, input_format, tmp_path, write_file, read_dataset):
    table = pd.DataFrame({"animal": pd.Series(ids[::-1], dtype=id_type), "batch": list("cba")})
    getattr(table, f"to_{input_format}")(tmp_path / "samples", index=False)
    data = write_file(f"gene,{','.join(map(str, ids))}\nSOX2,1.5,2,3\nMYC,3,4.5,5\n")
    assert list(read_dataset(data, samples=tmp_path / "samples")[1]["batch"]) == list("abc")


@pytest.mark.parametrize("heading", ["animal", "mouse"])
def test_an_integer_column_that_both_tables_have_is_the_id(heading, write_file, read_dataset):
    data = pd.concat([pd.DataFrame({heading: [11, 12, 13]}), DATA], axis=1)
    variables, annotations = read_dataset(data, samples=write_file("animal,batch\n13,c\n11,a\n12,b\n"))
    assert (list(variables), list(annotations["batch"])) == (["x", "y"], list("abc"))


@pytest.mark.parametrize(
    ("ids", "text", "message"),
    [
        ("123", "batch,rank\na,3\nb,1\nc,2\n", "whether 'rank' of .* identifies the samples"),
        ("567", "dam,pup\n5,7\n6,5\n7,6\n", "whether 'dam', 'pup' of .* identifies the samples"),
        ("567", "pup,batch\n7,a\n6,b\n9,c\n", "no row for 1 of the data's samples: '5'"),
    ],
)
def test_an_uncertain_numeric_join_is_rejected(ids, text, message, write_file, read_dataset):
    with pytest.raises(InputError, match=message):
        read_dataset(DATA.set_axis(list(ids)), samples=write_file(text))


def test_the_sample_table_does_not_overwrite_an_annotation(write_file, read_dataset):
    annotations = read_dataset(DATA.assign(site=list("aba")), samples=write_file("site\nu\nv\nw\n"))[1]
    assert annotations.to_dict("list") == {"site (data)": list("aba"), "site": list("uvw")}


def test_errors_about_the_sample_table_name_its_setting(tmp_path, write_file, read_dataset):
    write_file("a,b\n1,2\n", "one.csv")
    write_file("a,c\n1,2\n", "two.csv")
    with pytest.raises(InputError, match=r"Set data\.samples to"):
        read_dataset(DATA, samples=tmp_path)


def test_column_in_both_tables_becomes_one_annotation(write_file, read_dataset):
    variables, annotations = read_dataset(DATA.assign(site=["a", "b", "a"]), samples=write_file("site\na\nb\na\n"))
    assert (list(variables), list(annotations)) == (["x", "y"], ["site"])
