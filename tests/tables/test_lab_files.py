"""Comments, totals and headers as labs write them; what is said about them; and the options that overrule a guess."""

import gzip
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import thetahat as th
from thetahat.cli.reading import ReadFlags
from thetahat.tables import files
from thetahat.tables.totals import coincidence

NIST = """Dataset Name:  Made up (made.dat)

File Format:   ASCII
               Starting Values   (lines 41 to 42)
Description:   These data are invented, as a check, in 2020.

Data:          1 Response  (y)
               1 Predictor (x)
               4 Observations

        Start 1     Start 2           Parameter     Standard Deviation
  b1 =   500         250           2.38E+02  2.70E+00
  b2 =     0.0001      0.0005      5.50E-04  7.26E-06

Degrees of Freedom:                                2

Data:   y               x
      10.5E0      77.0E0
      14.25E0     114.0E0
      17.0E0     141.0E0
      23.0E0     190.0E0
"""


@pytest.fixture
def save(tmp_path):
    def save(content):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "data"

    return save


def survey(seed=0, size=30):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, size).round(2)
    y = (1200 + 90 * x + rng.normal(0, 50, size)).round(2)
    return pd.DataFrame({"site": np.resize(["north", "south", "Köln"], size), "x": x, "y": y})


def kinds(table):
    return [finding.kind for finding in table.findings(table.names)]


@pytest.mark.parametrize(
    ("name", "model", "estimate"),
    [
        ("hash_comment_lines_a.csv", "y ~ normal(a + b*x, sd)", {"a": 1.9942807692307702, "b": 0.49797166979362095}),
        ("hash_comment_lines_b.dat", "y ~ normal(a + b*x, sd)", {"a": 2.1362505747126446, "b": 0.4871859844271414}),
        ("hash_header_spaces_a.dat", "y ~ normal(a + b*x, sd)", {"a": 1.972041379310346, "b": 0.4986747497219134}),
        ("usgs_rdb_a.txt", "peak_va ~ lognormal(m, s)", {"m": 8.975628509499272, "s": 0.43163950576143423}),
    ],
)
def test_estimates_match_least_squares(name, model, estimate):
    fit = th.fit(model, Path(__file__).parent / "data" / name)
    assert {key: fit.estimate[key] for key in estimate} == pytest.approx(estimate, rel=1e-6)


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        (NIST, {}, [10.5, 14.25, 17, 23]),
        (NIST, {"skip": 17, "names": ["y", "x"]}, [10.5, 14.25, 17, 23]),
        (NIST, {"header": 17}, [10.5, 14.25, 17, 23]),
        ("# y\n1\n5\n", {}, [1, 5]),
        ("#\tx\ty\n1\t2\n3\t5\n", {}, [2, 5]),
        ("% x y\n1 2\n3 5\n", {}, [2, 5]),
        ("# x y\n1 2\n7 nan\n3 5\n", {}, [2, np.nan, 5]),
        ("# x y\n1 2\n#2 9\n3 5\n", {}, [2, 5]),
        ("# x y\n1 2\n#2 9\n#3 9\n#4 9\n", {}, [2]),
        ("# x y\n1,5 2,5\n3,5 5,5\n", {}, [2.5, 5.5]),
        ("t (s) y\n1 2\n3 5\n", {}, [2, 5]),
        ("#,y\n1,2\n2,5\n", {}, [2, 5]),
        ("g,y,x\nA,1,n.d.\nB,2,NA\nC,3,n.d.\nC,4,1\nD,5,2\nE,7,4\n", {}, [1, 2, 3, 4, 5, 7]),
        ("g,x,y,share\na,1.5,12,3\nb,2.5,13,5\na,3.5,11,7\nb,1.25,9,2\nAll,8.75,45,4.1\n", {}, [12, 13, 11, 9]),
        ("x,y\n1,2\n#N/A,7\n3,5\n", {}, [2, 7, 5]),
        ("g,y\n#1,2\n#2,7\n#3,5\n", {}, [2, 7, 5]),
        ("g,y\n# 1,2\n# 2,7\n# 3,5\n", {}, [2, 7, 5]),
        ("g,y\n#ff0000,2\n# a remark\n#00ff00,7\n#aa00ff,5\n", {}, [2, 7, 5]),
        ("g,y\nblank,2\n#2,7\nspare,5\n", {}, [2, 7, 5]),
        ('g,y\na,2\n"#b",7\nc,5\n', {}, [2, 7, 5]),
        ('y,g\n2,"a\n# b"\n7,c\n', {}, [2, 7]),
        ('"x" "y"\n"1" 0.5 2\n"7" 0.25 5\n', {}, [2, 5]),
        ('"y"\n"1" 200\n"2" 500\n', {}, [200, 500]),
        ('"g" "y"\n"Mazda RX4" "a b" 2\n"Valiant" "c" 5\n', {}, [2, 5]),
        ('"x","y"\n"1",1,2\n"2",3,5\n', {}, [2, 5]),
        ("x\ty\ngeneA\t1\t2\ngeneB\t3\t5\n", {}, [2, 5]),
        ("x y\n1 0.5 2\n2 0.7 5\n", {}, [2, 5]),
        (
            "Model,X200\nOperator,Ann\n" + "Gain,5\n" * 40 + "Time,y\n0.1,2\n0.2,5\n0.3,4\n" + "0.4,1\n" * 9,
            {},
            [2, 5, 4] + [1] * 9,
        ),
        ("name,y\nAnn,61\nBob,75\nCy,58\nDee,90\nMax,83\n", {}, [61, 75, 58, 90, 83]),
        ("name,y\nAnn,61\nBob,75\nCy,58\nDee,90\nAlle,284\n", {}, [61, 75, 58, 90]),
        ("x,y\n1,2\n2,4\n3,6\n", {}, [2, 4, 6]),
        ("g,x,y\na,0.25,1.50\nb,0.50,3.00\nc,0.75,4.50\n", {}, [1.5, 3, 4.5]),
        ("g,x,y\na,0.25,1.50\nb,0.50,3.00\nc,0.75,4.50\nd,1.00,6.00\n", {}, [1.5, 3, 4.5, 6]),
        ("Trial 7\n# x,y\n1,2\n3,5\n", {}, [2, 5]),
        ("x y\n\n# first run\n1 2\n3 5\n", {}, [2, 5]),
        ("y\n2\n5\n2 rows\n", {}, [2, 5]),
        ("x,y\n-1.00,-2.50\n1.00,2.50\n0.00,0.00\n", {}, [-2.5, 2.5, 0]),
        ("y\n" + "".join(f"{2**i}\n" for i in [0, *range(10)]), {}, [2**i for i in [0, *range(10)]]),
        ("1 2\n3 5\n", {"names": ["x", "y"]}, [2, 5]),
        ("1,2\n3,5\n", {"names": ["x", "y"]}, [2, 5]),
        ("1,5\n2,5\n", {"names": ["y"]}, [1.5, 2.5]),
        ("Run of Monday night\n1 2\n3 5\n", {"names": ["x", "y"]}, [2, 5]),
        ("a,b\n1,2\n3,5\n", {"names": ["x", "y"]}, [2, 5]),
        ("<1,2\n3,5\n4,6\n", {"names": ["x", "y"], "header": False}, [2, 5, 6]),
        ("y,450\n1,2\n3,5\n", {"header": 1}, [1, 3]),
        ("y,450\n1,2\n3,5\n", {"header": True}, [1, 3]),
        ("x,y\nyear,m3\n1,2\n3,5\n", {"header": 1}, [2, 5]),
        ("Mode,fast\nx,y\n1,2\n3,5\n", {"header": 2}, [2, 5]),
        ("Mode,fast\nx,y\n1,2\n3,5\n", {"skip": 1}, [2, 5]),
        ("x:y\n1:2\n3:5\n", {"separator": ":"}, [2, 5]),
        ("x;y\n1;813\n2;1.120\n", {"decimal": ","}, [813, 1120]),
        ("x;y\n1;813\n2;1.120\n", {"decimal": "."}, [813, 1.12]),
        ("y\n1,234\n2,345\n", {"decimal": "."}, [1234, 2345]),
        ("y\n1,234\n2,345\n", {"decimal": ","}, [1.234, 2.345]),
        ("x,y\n1,2\n3,5\n".encode("utf-16-le"), {"encoding": "utf-16-le"}, [2, 5]),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_values(save, content, options, values):
    assert_array_equal(th.read(save(content), **options).numbers("y"), values)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"header": 0}, "from 1"),
        ({"header": 9}, "Line 9"),
        ({"skip": -1}, "skip must"),
        ({"skip": 10**30}, "skip must"),
        ({"skip": 9}, "empty"),
        ({"names": "xy"}, "list"),
        ({"names": ["x"]}, "2 cells"),
        ({"names": ["x", "y", "z"]}, "2 cells"),
        ({"separator": "ab"}, "one character"),
        ({"separator": 1}, "one character"),
        ({"decimal": ";"}, "decimal must"),
        ({"encoding": "klingon"}, "klingon"),
        ({"encoding": "ascii"}, "another encoding"),
        ({"sheet": 1}, "does not apply"),
    ],
)
def test_a_wrong_option_is_refused(save, options, cause):
    with pytest.raises(th.DataError, match=cause):
        th.read(save("é,y\n1.5,2\n3,5\n"), **options)


def test_an_encoding_gives_the_letters(save):
    assert th.read(save("город,y\nОмск,1\n".encode("cp1251")), encoding="cp1251").labels("город")[1] == ("Омск",)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("statistic", ["sum", "mean"])
@pytest.mark.parametrize("columns", [["site", "x", "y"], ["site", "y"], ["x", "y"]])
def test_a_total_is_known_by_its_numbers(save, seed, statistic, columns):
    frame = survey(seed)[columns]
    cells = ["Gesamtergebnis" if name == "site" else f"{frame[name].agg(statistic):.2f}" for name in columns]
    table = th.read(save(frame.to_csv(index=False) + ",".join(cells)))
    assert_array_equal(table.numbers("y"), frame.y)
    assert "line 32 (total)" in table.findings()[0].message


def test_a_row_that_could_be_a_total_is_kept_and_named(save):
    table = th.read(save("g,y\na,1\nb,2\nc,3\n"))
    assert (table.size, kinds(table)) == (3, ["possible_total"])
    assert "line 4" in table.findings()[0].message


def test_a_row_that_could_be_a_subtotal_is_named(save):
    table = th.read(save("g,y\na,3\na,4\na,9\na,6\nAll a,22\nb,2\nb,1\n"))
    assert (table.size, kinds(table)) == (7, ["possible_total"])


def test_random_rows_are_not_taken_for_totals(save):
    rng = np.random.default_rng(0)
    named = 0
    for _ in range(200):
        scores = rng.poisson(rng.choice([2, 50]), rng.integers(4, 30))
        table = th.read(save("name,y\n" + "".join(f"p{i},{score}\n" for i, score in enumerate(scores))))
        assert table.size == len(scores)
        named += bool(table.findings())
    assert named <= 10


def test_a_coincidence_is_rarer_with_more_digits():
    values = np.array([10.0, 20, 30, 41])
    assert coincidence(values, 25.25, "25.25") < coincidence(values, 25, "25") / 100
    assert coincidence(values, 41, "41") == 1
    assert coincidence(values, 33, "33") == np.inf


def test_every_line_that_is_not_data_is_named(save):
    table = th.read(save("x\nTrial 7\n# a\n# b\nx,y\n(s),(m)\n1,2\n#2,9\n3,5\n\nSource: us\n"), skip=1)
    for each in (table, pickle.loads(pickle.dumps(table.take([1])))):
        (note,), (finding,) = each.notes, each.findings()
        assert "1 (skipped); line 2 (above the table); lines 3-4 (comment); line 6 (units); line 11 (note)" in note
        assert "line 8 (commented out)" in finding.message
        assert each.place(each.size - 1) == "row 2 (line 9)"
        assert note in repr(each)


def test_labels_that_look_alike_stay_apart_and_are_named():
    table = th.read({"g": ["north", "NORTH", "north.", "ｎｏｒｔｈ", "Köln", "Ko\u0308ln", "A+", "A-", "A"]})
    assert len(table.labels("g")[1]) == 8
    (finding,) = table.findings(["g"])
    assert ": 'NORTH' and 'north' and 'north.' and 'ｎｏｒｔｈ'." in finding.message


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), (" ", ".")])
@pytest.mark.parametrize("odd", ["NA", "null", "−1", "1_0", "oops"])
def test_a_long_column_follows_the_same_rules(save, separator, mark, odd):
    values = np.random.default_rng(0).normal(size=500)
    cells = [repr(value).replace(".", mark) for value in values.tolist()] + [odd]
    table = th.read(save(f"g{separator}y\n" + "".join(f"a{separator}{cell}\n" for cell in cells)))
    assert_array_equal(table.take(range(500)).numbers("y"), values)
    assert table.is_numeric("y") == (odd not in ("1_0", "oops"))


def test_merged_labels_and_a_chosen_sheet(tmp_path):
    frame = survey().sort_values("site")
    with pd.ExcelWriter(tmp_path / "book.xlsx", engine="xlsxwriter") as book:
        survey(1).to_excel(book, sheet_name="old", index=False)
        frame.set_index(["site", "x"]).to_excel(book, sheet_name="new")
    for sheet in ("new", 2):
        codes, levels = th.read(tmp_path / "book.xlsx", sheet=sheet).labels("site")
        assert [levels[code] for code in codes] == frame.site.tolist()
    with pytest.raises(th.DataError, match=r"no sheet 0.*old, new"):
        th.read(tmp_path / "book.xlsx", sheet=0)


def test_an_odd_parquet_column_matters_only_when_used(tmp_path):
    odd = [pa.array([1, 2], pa.timestamp("s", zone)) for zone in ("+05:30", "Mars/Olympus")]
    odd += [pa.array([1, 2], pa.decimal256(50, 2)), pa.array([b"\xff", b"a"]).view(pa.string())]
    pq.write_table(pa.table([pa.array([1.5, 2]), *odd], names=["y", "a", "a", "b", "c"]), tmp_path / "odd.parquet")
    table = th.read(tmp_path / "odd.parquet")
    assert table.numbers("y").tolist() == [1.5, 2]
    with pytest.raises(th.DataError, match="Column c"):
        table.labels("c")


def test_gzip_has_a_limit(save, monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED", 100)
    with pytest.raises(th.DataError, match="limit of 100 bytes"):
        th.read(save(gzip.compress(b"y\n" + b"1\n" * 50)))


def test_a_child_process_reads_what_its_parent_has_read(tmp_path):
    survey(size=20_000).to_csv(tmp_path / "large.csv", index=False)
    survey(size=20_000).to_parquet(tmp_path / "large.parquet")
    script = """
import multiprocessing as mp, thetahat as th
def job():
    return [len(th.read(path).labels("site")[1]) for path in ("large.csv", "large.parquet")]
if __name__ == "__main__":
    job()
    with mp.get_context("fork" if "fork" in mp.get_all_start_methods() else "spawn").Pool(1) as pool:
        assert pool.apply_async(job).get(120) == [3, 3]
"""
    (tmp_path / "script.py").write_text(script)
    assert subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=False).returncode == 0


@pytest.fixture
def untidy(save):
    frame = survey()
    frame.loc[0, "site"] = "NORTH"
    return save("# by hand\n" + frame.to_csv(index=False) + f"All,{frame.x.sum():.2f},{frame.y.sum():.2f}\n")


@pytest.mark.parametrize("function", [th.fit, th.posterior])
def test_a_result_says_what_was_not_data_even_when_saved(untidy, tmp_path, function):
    result = function("y ~ normal(a[site], 300); a[site] ~ normal(1600, 500)", untidy)
    result.save(tmp_path / "saved.json")
    loaded = th.load(tmp_path / "saved.json")
    for each in (result, loaded, pickle.loads(pickle.dumps(loaded))):
        found = [finding["kind"] for finding in each.to_dict()["findings"]]
        assert (found.count("skipped_rows"), found.count("similar_labels"), each.ok) == (1, 1, True)
        assert each.to_dict()["notes"] == ["Not read as data: line 1 (comment)."]
        assert all(words in str(each) for words in ("line 1 (comment)", "line 33 (total)", "'NORTH'"))


@pytest.mark.parametrize(
    "run",
    [
        lambda data: th.fit_each("y ~ normal(m, 300)", data, by="site"),
        lambda data: th.compare(["y ~ normal(a, s)", "y ~ normal(a + b*x, s)"], data),
        lambda data: th.ecdf(data, "y"),
    ],
)
def test_other_results_name_a_total_once(untidy, run):
    result = run(th.read(untidy))
    assert "skipped_rows" in [finding.kind for finding in result.findings]
    assert str(result).count("line 33 (total)") == 1


def test_a_comment_is_no_finding(save):
    fit = th.fit("y ~ normal(a + b*x, s)", save("# by hand\n" + survey().to_csv(index=False)))
    assert (fit.findings, fit.notes) == ((), ("Not read as data: line 1 (comment).",))


def test_a_row_that_passes_for_a_total_can_be_kept(save):
    path = save("name,y\nAda,1.25\nBo,2.5\nCy,7.13\nDi,3.41\nEd,14.29\n")
    assert th.read(path).size == 4
    assert "totals=False" in th.read(path).doubts[0].message
    kept = th.read(path, totals=False)
    assert (kept.size, kept.doubts) == (5, ())
    assert ReadFlags(no_totals=True).table(str(path)).size == 5


@pytest.mark.parametrize("second", ["0.5 0.7 0.1 0.9", "p q r s", "p q p q"])
def test_a_count_of_the_rows_is_not_data_in_silence(save, second):
    rows = "".join(f"{x} {cell}\n" for x, cell in zip([3, 9, 5, 1], second.split(), strict=True))
    assert th.read(save(f"x z\n{rows}"), separator=" ").doubts == ()
    table = th.read(save(f"x z\n{rows}4 rows\n"))
    assert [doubt.kind for doubt in table.doubts] == ["possible_total"]


def test_a_workbook_has_a_limit(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "large.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * 1001)
    monkeypatch.setattr(files, "MAX_UNPACKED", 1000)
    with pytest.raises(th.DataError, match="limit of 1,000 bytes"):
        th.read(tmp_path / "large.xlsx")


@pytest.mark.parametrize("size", [511, 512, 513, 1024])
def test_a_total_is_found_wherever_a_block_of_rows_ends(save, size):
    values = np.arange(size) + 0.25
    table = th.read(save("g,y\n" + "".join(f"a,{y}\n" for y in values) + f"All,{values.sum()}\n"))
    assert_array_equal(table.numbers("y"), values)
