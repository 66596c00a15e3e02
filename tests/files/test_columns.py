"""Each column gets the right kind and values, or a message that names the cell."""

import numpy as np
import pandas as pd
import pytest

from nearkin.errors import InputError


@pytest.fixture
def column(read):
    """Read some cells as the column `name`, beside two plain columns."""

    def column(cells, name="x", separator=";", **options):
        rows = [[name, "a", "b"], *([str(cell), "5", "7"] for cell in cells)]
        table = read("".join(separator.join(row) + "\n" for row in rows), **options)
        return table.frame.iloc[:, 0], table.columns[0], " ".join(table.notes)

    return column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (["1,234.5", "12,000", "7"], [1234.5, 12000, 7]),
        (["1.234,5", "12.000", "7"], [1234.5, 12000, 7]),
        (["1\xa0234,5", "12 000"], [1234.5, 12000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1e3", "−2", "１２", " 4 "], [1000, -2, 12, 4]),
        (["$1,200.50", "-$3", "$4"], [1200.5, -3, 4]),
        (["5%", "7.5%"], [5, 7.5]),
        (["39.1 mm", "40 mm"], [39.1, 40]),
        (["1", "?", "NA", "n/a", "-", "#DIV/0!", ""], [1, *[np.nan] * 6]),
        (["01", "02", "12"], [1, 2, 12]),
    ],
)
def test_numbers(column, cells, expected):
    values, read_as, _ = column(cells)
    np.testing.assert_array_equal(values, expected)
    assert read_as.kind == "number"
    assert read_as.mean == pytest.approx(np.nanmean(expected))
    assert read_as.missing == np.isnan(expected).sum()


def test_an_ambiguous_number_follows_its_file_and_says_so(read):
    content = "a;b\n1,5;25.461\n2,5;28.972\n"
    table = read(content)
    assert table.frame["b"].tolist() == [25461, 28972]
    assert "'25.461' (line 2, column 'b')" in table.notes[0]
    assert read(content, decimal=".").frame.to_numpy().tolist() == [[1.5, 25.461], [2.5, 28.972]]


def test_an_ambiguous_number_without_a_clue_is_refused(column):
    with pytest.raises(InputError, match=r"line 2.*'1,234'.*--decimal"):
        column(["1,234", "5,678"], separator="\t")
    assert column(["1,234"], separator="\t", decimal=",")[0].tolist() == [1.234]


@pytest.mark.parametrize(
    ("cells", "word"),
    [
        ([1, 2, "three", 4], "three"),
        ([*range(3, 23), *["unknown"] * 30], "unknown"),
        ([0, 1] * 30 + ["l"], "l"),
        ([1.5, 2.5, 3.5, "1,5"], "1,5"),
    ],
)
def test_a_stray_word_never_makes_numbers_into_categories(column, cells, word):
    with pytest.raises(InputError, match=f"line {cells.index(word) + 2}, column 'x': '{word}'"):
        column(cells)
    assert column(cells, missing=[word])[1].kind == "number"
    assert column(cells, category=["X"])[1].kind == "category"
    assert column(cells, ignore=["X"])[1].kind == "ignored"


@pytest.mark.parametrize("cells", [["2", "3", "4", "5more"] * 5, ["007", "012", "100"] * 5])
def test_codes_are_categories_with_a_note(column, cells):
    values, read_as, notes = column(cells)
    assert (values.tolist(), read_as.kind) == (cells, "category")
    assert "'x'" in notes


def test_a_number_can_stand_for_missing(column):
    assert column([1.5, -999, 3], missing=["-999"])[1].missing == 1


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"),
        *("%d-%b-%y", "%m/%d/%y %I:%M %p", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ"),
    ],
)
def test_dates(column, spelling):
    days = pd.to_datetime(["2024-02-01", "2024-01-31", "2023-12-05"])
    values, read_as, _ = column([*days.strftime(spelling), "n/a"])
    assert values.tolist() == [*days, pd.NaT]
    assert read_as.kind == "date"


def test_dates_with_mixed_spellings_and_zones(column):
    values = column(["2024-01-31", "31 Jan 2024", "2024-01-31T02:00:00+02:00", "31/01/2024"])[0]
    assert set(values) == {pd.Timestamp("2024-01-31")}
    assert set(column(["45322", "20240131"], date=["x"])[0]) == {pd.Timestamp("2024-01-31")}


def test_ambiguous_and_impossible_dates_are_refused(column):
    with pytest.raises(InputError, match=r"line 3.*'01/02/2024'.*--day-first or --month-first"):
        column(["01/01/2024", "01/02/2024"])
    assert column(["01/02/2024"], day_first=True)[0][0].month == 2
    assert column(["01/02/2024"], day_first=False)[0][0].month == 1
    with pytest.raises(InputError, match=r"line 4.*'01/31/2024'"):
        column(["30/01/2024", "31/01/2024", "01/31/2024"])
    with pytest.raises(InputError, match=r"line 3.*'2024-02-30'"):
        column(["2024-02-01", "2024-02-30"])


def test_labels(column):
    values, read_as, notes = column(["yes"] * 9 + ["Yes ", " yes", "None", "-", "NA", "?"])
    assert values.value_counts().to_dict() == {"yes": 11, "None": 1, "-": 1}
    assert read_as.missing == 2
    assert "'Yes' as 'yes'" in notes
    assert set(column(["mA", "MA"] * 5)[0]) == {"mA", "MA"}
    assert set(column(["é", "e\u0301"])[0]) == {"é"}
    assert set(column(["true", "false"] * 5)[0]) == {"true", "false"}


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("n", range(1, 51), "row numbers"),
        ("", [5, 9, 2, 14], "identifiers"),
        ("CustomerID", range(7000, 9000, 37), "identifiers"),
        ("ref", [f"X{i}" for i in range(50)], "identifiers"),
        ("remark", [f"it was fine on day {i % 40}" for i in range(60)], "free text"),
        ("x", ["", "NA"], "empty"),
        ("year", range(1950, 2020), ""),
        ("price", range(100_000, 900_000, 9_000), ""),
        ("paid", range(10, 900, 9), ""),
        ("price_index", range(10, 900, 9), ""),
        ("street", [f"street {i % 2000}" for i in range(6000)], ""),
    ],
)
def test_only_columns_that_describe_nothing_are_left_out(column, name, cells, reason):
    _, read_as, notes = column(cells, name)
    assert read_as.reason == reason
    assert (read_as.kind == "ignored") == ("Left out" in notes) == bool(reason)


def test_a_kept_column_is_never_left_out(read):
    content = "id,x,y\n" + "".join(f"{i},{i % 3},{i % 2}\n" for i in range(30))
    assert read(content).features("Y") == ["x"]
    assert read(content, keep=["ID", None]).column("id").kind == "number"
    assert read(content, number=["id"]).features() == ["id", "x", "y"]


def test_columns_are_found_in_any_case_or_suggested(read):
    table = read("Body mass,Max,max\n1,2,3\n")
    assert table.column("body_mass").name == "Body mass"
    assert table.column("max").mean == 3
    with pytest.raises(InputError, match="'Max' or 'max'"):
        table.column("MAX")
    with pytest.raises(InputError, match="Did you mean 'Body mass'"):
        table.column("bodymas")


@pytest.mark.parametrize(
    ("late", "value"),
    [("", pd.NaT), ("NA", pd.NaT), ("2 Jan 2024", pd.Timestamp("2024-01-02"))],
)
def test_an_odd_date_far_down_a_column_of_iso_dates(column, small_pieces, late, value):
    day = "2024-01-31 10:30"
    values = column([day] * 90 + [late] + [day] * 90)[0].tolist()
    assert values == [pd.Timestamp(day)] * 90 + [value] + [pd.Timestamp(day)] * 90


@pytest.mark.parametrize("late", ["today", "2024-13-01", "2024-01-31 and on", "2024"])
def test_a_word_far_down_a_column_of_iso_dates(column, small_pieces, late):
    with pytest.raises(InputError, match=f"line 92, column 'x': '{late}' is not a date"):
        column(["2024-01-31"] * 90 + [late] + ["2024-01-31"] * 90)


def test_labels_that_turn_numeric_far_down_keep_their_spelling(column, small_pieces):
    cells = [f"a{i}" for i in range(400)] + ["007", "1.50", "true"] * 20 + ["007"] * 200
    assert column(cells, category=["x"])[0].tolist() == cells


@pytest.mark.parametrize(("levels", "kind"), [(120_000, "ignored"), (90_000, "category")])
def test_identifiers_in_a_long_table(column, levels, kind):
    assert column([f"k{i % levels}" for i in range(120_000)])[1].kind == kind


def test_numbers_that_may_be_dates_are_noted(column):
    assert "--date" in column([45322, 45400], name="Order date")[2]


def test_a_column_with_no_good_cell_is_not_offered_missing(read):
    with pytest.raises(InputError, match="give --category 'a'"):
        read("a,b\nred,1.5\nblue,2.5\n", number=["a"])
