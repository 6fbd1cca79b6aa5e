import csv
import gzip
import io
import sys

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thingwatch.core.errors import InputError
from thingwatch.core.names import MAX_COLUMNS, PROBLEM, ROW
from thingwatch.core.source import Source
from thingwatch.core.summary import Summary
from thingwatch.tables.reader import packed, text, volmemlyzer
from thingwatch.tables.reader.table import open_table

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CLEAN = "src bytes,rate,proto\n1234567,0.5,tcp\n12,-1234.25,udp\n7,,tcp\n"
EXPECTED = [(1234567, 0.5, "tcp"), (12, -1234.25, "udp"), (7, None, "tcp")]
HEADER, BODY = CLEAN.split("\n", 1)


def read(content, numbers=("src bytes", "rate"), texts=("proto",), summary=None):
    content = content.encode() if isinstance(content, str) else content
    with open_table(Source("t", io.BytesIO(content)), summary or Summary()) as table:
        frame = pl.concat(table.batches(numbers, texts, {}))
    return frame.select(*numbers, *texts, ROW, PROBLEM)


def parquet():
    stored = io.BytesIO()
    pl.read_csv(CLEAN.encode()).write_parquet(stored)
    return stored.getvalue()


def workbook(rest_on_another_sheet=False):
    book, stored = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["About this export"])
    sheet = book.create_sheet("rows")
    top = [["Flows"], [], HEADER.split(",")]
    for row in [*top, EXPECTED[0]]:
        sheet.append(row)
    if rest_on_another_sheet:
        sheet = book.create_sheet("more rows")
    for row in [*top * rest_on_another_sheet, *EXPECTED[1:]]:
        sheet.append(row)
    book.save(stored)
    return stored.getvalue()


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("-1234.25", '"-1234,25"'),
    "thousands": CLEAN.replace("1234567", '"1,234,567"').replace("-1234.25", '"-1,234.25"'),
    "European thousands": "src bytes;rate;proto\n1.234.567;0,5;tcp\n12;-1.234,25;udp\n7;;tcp\n",
    "spaced thousands": CLEAN.replace("1234567", "1\u202f234\u202f567"),
    "exponent and minus sign": CLEAN.replace("0.5", "5E-01").replace("-1", "−1"),
    "full-width digits": CLEAN.replace("12,", "\uff11\uff12,"),
    "percent": CLEAN.replace("0.5", "50 %"),
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "no last newline": CLEAN.rstrip(),
    "header case and spaces": " SRC_Bytes , Rate ,PROTO\n" + BODY,
    "padded cells": CLEAN.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "other order": "proto,rate,src bytes\ntcp,0.5,1234567\nudp,-1234.25,12\ntcp,,7\n",
    "extra column": CLEAN.replace("\n", ',"a, ""b""\nc"\n').replace(
        'proto,"a, ""b""\nc"', "proto,note"
    ),
    "inch mark": CLEAN.replace("\n", ',5" disk\n').replace('proto,5" disk', "proto,note"),
    "not UTF-8 in an unused column": CLEAN.replace("\n", ",café\n").encode("cp1252"),
    "index column": ",src bytes,rate,proto\n0,1234567,0.5,tcp\n1,12,-1234.25,udp\n2,7,,tcp\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "rows of separators": CLEAN + ",,\n,,\n",
    "title": "Flows of May, by host\n\n" + CLEAN,
    "padded title": "Flows of May,,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "repeated header": CLEAN.replace("udp\n", f"udp\n{HEADER}\n"),
    "repeated header with a BOM": CLEAN.replace("udp\n", f"udp\n\ufeff{HEADER}\n"),
    **{
        f"missing as {mark}": CLEAN.replace("7,,", f"7,{mark},")
        for mark in ("-", "?", "NA", "#N/A")
    },
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": zstd.compress(CLEAN.encode()),
    "Parquet": parquet(),
    "gzipped Parquet": gzip.compress(parquet()),
    "xlsx": workbook(),
    "xlsx of two sheets": workbook(rest_on_another_sheet=True),
    "row of units": f"{HEADER}\n[B],1/s,\n{BODY}",
    "row of dashes": f"{HEADER}\n-,-,\n{BODY}",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_rows(form):
    frame = read(FORMS[form])
    assert frame.drop(ROW, PROBLEM).rows() == EXPECTED
    assert frame[ROW].to_list() == [1, 2, 3]
    assert frame[PROBLEM].count() == 0


@pytest.mark.parametrize("form", FORMS)
def test_each_form_has_the_same_number_columns(form):
    content = FORMS[form].encode() if isinstance(FORMS[form], str) else FORMS[form]
    with open_table(Source("t", io.BytesIO(content)), Summary()) as table:
        kinds = [table.looks_numeric(table.find(name)) for name in ("src bytes", "rate", "proto")]
    assert kinds == [True, True, False]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (BODY, "no header"),
        (BODY.replace(",", ";").replace(".", ","), "no header"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.replace("rate", "speed"), "lacks 1 needed column: rate"),
        (CLEAN.replace("rate", "Rate,RATE"), "could mean the column 'Rate' or 'RATE'"),
        (CLEAN + "proto,rate,src bytes\ntcp,1,2\n", "line 5 is a header with other columns"),
        (CLEAN + '1,2,"tcp\n3,4,udp\n', "quote"),
        (CLEAN + "1" * (2 << 20), "longer than the limit"),
        ("a," * MAX_COLUMNS + "b\n", "the limit is 4,096"),
        (gzip.compress((CLEAN + BODY * 999).encode())[:-9], "cut short"),
        (parquet()[:-20], "Parquet file is damaged"),
        (workbook()[:-40], "workbook is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_refusal_names_its_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("5,0.", "it has 2 fields where the header has 3"),
        ("5,0,1,tcp", "it has 4 fields where the header has 3"),
        ("5,fast,tcp", "rate is 'fast', not a number"),
    ],
)
def test_a_bad_row_keeps_its_place_and_says_why(line, problem):
    assert read(CLEAN + line)[PROBLEM].to_list() == [None, None, None, problem]


def test_a_long_and_a_short_row_do_not_cancel_out():
    assert read(CLEAN + "1,2\n1,2,3,4\n")[PROBLEM].count() == 2


def test_an_ambiguous_number_is_not_guessed():
    frame = read("src bytes;rate;proto\n1.234;2;tcp\n")
    assert "decimal or for thousands" in frame[PROBLEM][0]
    assert read("src bytes;rate;proto\n1.234;0,5;tcp\n")["src bytes"][0] == 1234
    assert read("src bytes;rate;proto\n1.234;0.5;tcp\n")["src bytes"][0] == 1.234


@pytest.mark.parametrize("rows", [23, 24, 25])
def test_a_parquet_row_group_is_read_in_windows(monkeypatch, rows):
    monkeypatch.setattr(packed, "BATCH_CELLS", 3)
    stored = io.BytesIO()
    pl.DataFrame({"n": range(rows)}).write_parquet(stored)
    assert read(stored.getvalue(), ["n"], [])["n"].to_list() == list(range(rows))


@pytest.mark.parametrize("first", [",,tcp", "-,NA,tcp", "many,1,tcp", ",fast,tcp", "5,0."])
def test_a_bad_first_row_is_not_taken_for_units(first):
    assert read(f"{HEADER}\n{first}\n{BODY}").height == 4


def test_true_and_false_are_numbers():
    assert read(CLEAN + "TRUE,false,tcp\n").row(3)[:2] == (1, 0)


def test_every_line_is_counted_and_unread_sheets_are_named():
    summary = Summary()
    read(FORMS["repeated header"], summary=summary)
    assert (summary.read, summary.skipped) == (4, {"repeated header": 1})
    read(FORMS["row of units"], summary=summary)
    assert (summary.read, summary.skipped["row of units"]) == (8, 1)
    read(workbook(), summary=summary)
    assert "not Sheet" in summary.notes[0]


def test_names_that_polars_would_take_for_patterns():
    assert read("*,^a.*$,ab\n1,2,3\n", numbers=("ab", "'*'"), texts=()).row(0)[:2] == (3, 1)


def test_volmemlyzer_3_gives_the_38_columns_that_carry_over():
    header = "image_name,features.pslist.nproc,features.malfind.uniqueInjections,"
    content = header + "features.malfind.avgInjec_per_proc,features.malfind.protection\nd,1,2,3,4\n"
    assert read(content, ("pslist.nproc", "malfind.uniqueInjections"), ()).row(0)[:2] == (1, 3)
    with pytest.raises(InputError, match=r"malfind\.protection"):
        read(content, ("malfind.protection",), ())
    assert (len(volmemlyzer.CARRIED_OVER), len(set(volmemlyzer.FEATURES))) == (38, 55)


CELLS = st.text('ab ,"\n', min_size=1, max_size=5).map(lambda cell: f"x{cell}x")
ROWS = st.lists(st.tuples(st.integers(0, 10**9), st.floats(-1e9, 1e9), CELLS), min_size=1)


@given(ROWS, st.integers(40, 200))
def test_rows_survive_any_chunk_boundary(rows, chunk):
    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows([HEADER.split(","), (1, 0.5, "x"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "CHUNK_BYTES", chunk)
        assert read(written.getvalue()).drop(ROW, PROBLEM).rows()[1:] == rows


@given(st.text('12,,\n\r"a. ', max_size=60))
def test_any_text_is_read_as_the_csv_module_reads_it_or_refused(tail):
    try:
        frame = read(CLEAN + tail)
    except InputError:
        return
    lines = csv.reader(io.StringIO(BODY + tail, newline=""), skipinitialspace=True)
    assert frame.height == sum(any(cell.strip() for cell in line) for line in lines)
