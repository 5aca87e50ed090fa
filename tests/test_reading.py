"""Files as people save them: each gives the clean file's result, or an error that names the cause."""

import csv
import datetime
import gzip
import io
import tempfile
import uuid
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from classpull import InputError
from classpull.io.dataset import Request
from classpull.io.location import Location
from classpull.io.reading import read_dataset
from classpull.io.tables import open_table
from classpull.io.writing import write_table
from helpers import read


def column(tmp_path, cells, delimiter=",", other="1", **request):
    """The values that column `a` is read as, beside a column full of `other`."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["a", "b", "kind"], *([cell, other, "x"] for cell in cells)])
    data = read(tmp_path / "a.csv", text.getvalue(), **request)
    assert data.layout.numeric == ["a", "b"]
    return data.X[:, 0].tolist()


@pytest.mark.parametrize(
    ("cells", "delimiter", "other", "expected"),
    [
        (["5%", "7.5 %", "-1%"], ",", "1", [5, 7.5, -1]),
        (["$1,200", "-$3", "($4.50)"], ",", "1", [1200, -3, -4.5]),
        (["1.200,50 €", "3,00 €"], ";", "1", [1200.5, 3]),
        (["12 mg/dL", "3.5 mg/dL", "7mg/dL"], ",", "1", [12, 3.5, 7]),
        (["21.5 °C", "\N{MINUS SIGN}3 °C"], "\t", "1", [21.5, -3]),
        (["1,295", "888"], ",", "1", [1295, 888]),
        (["1.295", "888"], ";", "0,5", [1295, 888]),
        (["1.295", "888", "1.000.000"], ";", "1", [1295, 888, 1e6]),
        (["1.295", "888"], ";", "0.5", [1.295, 888]),
        (["1,295", "2"], ";", "1", [1.295, 2]),
        (["1\xa0295", "1'295.5", "12,34,567"], "\t", "1", [1295, 1295.5, 1234567]),
        (["10.123", "9.876"], ";", "2.345", [10.123, 9.876]),
        (["1,5E-3", "TRUE"], ";", "1", [0.0015, 1]),
    ],
)
def test_numbers_as_people_write_them(tmp_path, cells, delimiter, other, expected):
    assert column(tmp_path, cells, delimiter, other) == expected


@pytest.mark.parametrize(("cell", "delimiter"), [("1.295", ";"), ("1,295", ";"), ("1.295", "\t"), ("1,295", "\t")])
def test_a_mark_that_could_be_either_is_asked_about(tmp_path, cell, delimiter):
    with pytest.raises(InputError, match=f"'a', data row 1: '{cell}'.*--decimal"):
        column(tmp_path, [cell, "888", "912"], delimiter)
    thousands = {".": ",", ",": "."}[cell[1]]
    assert column(tmp_path, [cell, "888"], delimiter, decimal=thousands) == [1295, 888]
    assert column(tmp_path, [cell, "888"], delimiter, decimal=cell[1]) == [1.295, 888]


def test_mixed_units_are_refused(tmp_path):
    with pytest.raises(InputError, match="'2 g' is not a plain number"):
        column(tmp_path, ["5.5 mg", "7 mg", "2 g"])


@pytest.mark.parametrize("word", ["<LOD", "n.d.", "<0.05", "not detected", "trace"])
def test_a_word_in_most_rows_of_a_measurement_needs_a_value(tmp_path, word):
    cells = [word] * 40 + ["3.5", "4.25", "8"]
    with pytest.raises(InputError, match=f"Column 'a'.*--value '{word}=0'"):
        column(tmp_path, cells)
    assert column(tmp_path, cells, values={word.upper(): 0.5}) == [0.5] * 40 + [3.5, 4.25, 8]
    assert np.isnan(column(tmp_path, cells, values={word: None})[:40]).all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(("name", "rows"), [("a.txt", 1), ("a.csv.gz", 1), ("a.csv", 150_000)])
def test_encodings_also_when_the_first_accent_comes_late(tmp_path, encoding, name, rows):
    text = "\ufeff" * (encoding == "utf-16-be") + "a\tkind\r\n" + "1.5\tx\r\n" * rows + "2\tbénin ± €\r\n"
    (tmp_path / name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(text.encode(encoding)))
    data = read(tmp_path / name)
    assert (len(data.X), data.y[-1], data.layout.numeric) == (rows + 1, "bénin ± €", ["a"])


@pytest.mark.parametrize("rows", [60, 300_000])
@pytest.mark.parametrize("quoted", [{40: 2}, {58: 2}, {20: 2, 30: 2}, {20: 1}, {20: 1, 21: 1}])
def test_a_quote_that_never_closes_is_located(tmp_path, rows, quoted):
    table = [["1.5", "x", "ok"] for _ in range(rows)]
    for row, place in quoted.items():
        table[row][place] = '"cloudy'
    with pytest.raises(InputError, match=f"line {min(quoted) + 2}: a quote"):
        read(tmp_path / "a.csv", "a,kind,note\n" + "".join(",".join(row) + "\n" for row in table))


def test_a_note_of_several_lines_is_one_cell(tmp_path):
    data = read(tmp_path / "a.csv", 'a,kind,note\n1.5,x,"cloudy, warm\nredone, later"\n2.5,y,5" tube\n')
    assert data.X.tolist() == [[1.5], [2.5]]


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
def test_a_file_without_a_header_keeps_its_first_row(tmp_path, delimiter):
    X = np.random.default_rng(0).normal(size=(30, 4))
    np.savetxt(tmp_path / "a.txt", np.c_[X, np.arange(30) % 2], delimiter=delimiter)
    data = read(tmp_path / "a.txt", label="column5")
    np.testing.assert_array_equal(data.X, X)
    assert "no header" in data.notes[0]
    with pytest.raises(InputError, match="no header row"):
        read(tmp_path / "a.txt")


@pytest.mark.parametrize("names", [[0, 1, 2], [400, 410, 420], [0.1, 0.2, 0.3], [7157, 672, 1956]])
def test_numbers_can_be_names(tmp_path, names):
    pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=names).to_csv(tmp_path / "a.csv", index=False)
    data = read(tmp_path / "a.csv", label=None)
    assert (len(data.X), data.layout.numeric) == (30, [str(name) for name in names])


TEXT = st.text(st.sampled_from("ab é;,|\t\"'=+-@1.\n"), max_size=8).map(lambda text: text + "z")


@settings(max_examples=150)
@given(
    st.sampled_from([".csv", ".tsv", ".xlsx", ".parquet"]),
    st.lists(TEXT, min_size=3, max_size=3, unique_by=str.strip),
    st.lists(st.tuples(TEXT, st.floats(-1e30, 1e30), st.integers(-(2**63), 2**63 - 1)), min_size=1, max_size=6),
)
def test_any_table_that_we_write_reads_back_equal(suffix, names, rows):
    texts, reals, wholes = map(list, zip(*rows, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        write_table([pa.table([texts, reals, wholes], names)], where := Location.of(f"{folder}/a{suffix}"))
        back = open_table(where).read()
    assert back.column_names == names
    assert back[0].to_pylist() == texts and [int(cell) for cell in back[2].to_pylist()] == wholes
    assert [float(cell) for cell in back[1].to_pylist()] == pytest.approx(reals, rel=1e-15)


@settings(max_examples=300)
@given(
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
    st.integers(0, 2),
    st.lists(st.sampled_from(["ok", "ok", "", '"open', 'shut"', '"both"', '5" tube', '""']), min_size=2, max_size=12),
)
def test_no_rows_are_lost_in_silence(delimiter, ending, headed, place, notes):
    rows = [[f"{1.5 + i % 3}", f"{i * 7 % 5}.25"] for i in range(len(notes))]
    lines = [["a", "b"]] * headed + rows
    for line, note in zip(lines, ["note"] * headed + notes, strict=True):
        line.insert(place, note)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.csv").write_text("".join(delimiter.join(line) + ending for line in lines), newline="")
        try:
            file = open_table(Location.of(f"{folder}/a.csv"))
            assert len(file.read()) == len(rows) or "did not count as rows" in "".join(file.notes())
        except InputError as error:
            assert any(note.startswith('"open') or note == '""' for note in notes), error


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_only_text_that_would_run_is_escaped(tmp_path, suffix):
    formulas = ["=1+1", '=HYPERLINK("x")', "+1+1", "-2+3", "@SUM(A1)", " =1", "-cmd|' /C x'!A0", "'=1"]
    harmless = ["+", "-", "++", "+/-", "-ve", "+ve", "-1.5", "+3", "-1e-3", "-5%", "'quoted'", "a=b"]
    write_table([pa.table({"=name": formulas + harmless, "n": range(20)})], Location.of(tmp_path / f"a{suffix}"))
    with (tmp_path / f"a{suffix}").open() as file:
        saved = [row[0] for row in csv.reader(file, delimiter="," if suffix == ".csv" else "\t")]
    assert saved == [f"'{cell}" for cell in ["=name", *formulas]] + harmless
    assert open_table(Location.of(tmp_path / f"a{suffix}")).read()["=name"].to_pylist() == formulas + harmless


def test_a_workbook_keeps_long_ids_and_old_dates_as_text(tmp_path):
    table = pa.table({"id": [1234567890123456789, 7], "born": [datetime.date(1850, 1, 2), datetime.date(2000, 1, 2)]})
    write_table([table], Location.of(tmp_path / "a.xlsx"))
    rows = list(openpyxl.load_workbook(tmp_path / "a.xlsx").active.values)[1:]
    assert rows == [("1234567890123456789", "1850-01-02"), (7, datetime.datetime(2000, 1, 2))]


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_passed_over_and_the_visible_one_named(tmp_path, wine, state):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        wine.to_excel(writer, sheet_name="dump", index=False)
        wine[::2].to_excel(writer, sheet_name="clean", index=False)
        writer.book["dump"].sheet_state = state
    data = read(tmp_path / "a.xlsx")
    assert len(data.X) == 89 and data.notes[0] == "The sheet 'clean' was read, and not 'dump'."


def test_a_workbook_that_is_damaged_anywhere_is_bad_input(tmp_path, wine):
    wine.to_excel(tmp_path / "a.xlsx", index=False)
    content, parts = (tmp_path / "a.xlsx").read_bytes(), zipfile.ZipFile(tmp_path / "a.xlsx")
    starts = [parts.getinfo(name).header_offset + 70 for name in ("xl/worksheets/sheet1.xml", "xl/workbook.xml")]
    for start in [*starts, starts[0] + 3000, len(content) - 60]:
        (tmp_path / "b.xlsx").write_bytes(content[:start] + bytes(60) + content[start + 60 :])
        with pytest.raises(InputError, match="damaged"):
            read(tmp_path / "b.xlsx")


def test_parquet_parts_that_differ_become_one_table(tmp_path):
    ids = [uuid.UUID(int=i) for i in range(4)]
    first = {"a": [1, 2], "code": [7, 8], "kind": pa.array(["x", "y"], pa.string_view())}
    second = {"A": [2.5, 3.5], "code": ["p", "q"], "kind": pa.array(["x", "y"]).dictionary_encode(), "b": [0.5, 1.5]}
    for name, part, keys in [("site=1/part-2.parquet", first, ids[:2]), ("site=2/part-10", second, ids[2:])]:
        (tmp_path / name).parent.mkdir()
        parquet.write_table(pa.table(part | {"key": pa.array([k.bytes for k in keys], pa.uuid())}), tmp_path / name)
    (tmp_path / "README.md").write_text("Two batches.")
    (tmp_path / "_SUCCESS").touch()
    file = open_table(Location.of(tmp_path))
    assert file.read().to_pydict() == {
        "a": [1, 2, 2.5, 3.5],
        "code": ["7", "8", "p", "q"],
        "kind": ["x", "y"] * 2,
        "key": [str(key) for key in ids],
        "site": [1, 1, 2, 2],
        "b": [None, None, 0.5, 1.5],
    }
    assert "'README.md'" in file.notes()[0] and "'b'" in file.notes()[1]
    assert read(tmp_path, keep=["code"]).layout.numeric == ["a", "site", "b"]
    assert "site" not in open_table(Location.of(tmp_path / "site=1/part-2.parquet")).names
    (tmp_path / "site=1/part-3.parquet").write_text("PAR1 and no more")
    with pytest.raises(InputError, match=r"part-3\.parquet"):
        read_dataset(Request(str(tmp_path)))
