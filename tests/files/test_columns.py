"""Each column gets the right kind and values, or a message that names the cell."""

import numpy as np
import pandas as pd
import pytest

from nearkin.files.tables import Expected
from nearkin.utils.errors import InputError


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


@pytest.mark.parametrize(("bare", "hour"), [(1, 10), (2, 12)])
def test_a_column_has_a_zone_if_half_its_dates_have_an_offset(column, bare, hour):
    cells = ["2024-01-31 12:00+02:00", "2024-02-01 12:00", "2024-02-02 12:00"][: 1 + bare]
    assert column(cells)[0].dt.hour.tolist() == [10, *[hour] * bare]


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
        ("remark", [f"it was fine on day {i % 40}" for i in range(60)], ""),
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
def test_an_odd_date_far_down_a_column_of_iso_dates(column, small_blocks, late, value):
    day = "2024-01-31 10:30"
    values = column([day] * 90 + [late] + [day] * 90)[0].tolist()
    assert values == [pd.Timestamp(day)] * 90 + [value] + [pd.Timestamp(day)] * 90


@pytest.mark.parametrize("late", ["today", "2024-13-01", "2024-01-31 and on", "2024"])
def test_a_word_far_down_a_column_of_iso_dates(column, small_blocks, late):
    with pytest.raises(InputError, match=f"line 92, column 'x': '{late}' is not a date"):
        column(["2024-01-31"] * 90 + [late] + ["2024-01-31"] * 90)


def test_labels_that_turn_numeric_far_down_keep_their_spelling(column, small_blocks):
    cells = [f"a{i}" for i in range(400)] + ["007", "1.50", "true"] * 20 + ["007"] * 200
    assert column(cells, category=["x"])[0].tolist() == cells


@pytest.mark.parametrize(("levels", "kind"), [(120_000, "ignored"), (90_000, "category")])
def test_identifiers_in_a_long_table(column, levels, kind):
    assert column([f"k{i % levels}" for i in range(120_000)])[1].kind == kind


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("Order date", [45322, 45400], "date"),
        ("shipDate", [20240131, 20240418], "date"),
        ("Order date", [20240131, 20241340], "number"),
        ("Order date", [19_999, 45400], "number"),
        ("updates", [45322, 45400], "number"),
        ("steps per day", [45322, 45400], "number"),
    ],
)
def test_day_numbers_are_dates_under_the_name_of_one(column, name, cells, kind):
    values, read_as, _ = column(cells, name=name)
    assert read_as.kind == kind
    assert values[0] == (pd.Timestamp("2024-01-31") if kind == "date" else cells[0])


def test_a_column_with_no_good_cell_is_not_offered_missing(read):
    with pytest.raises(InputError, match="give --category 'a'"):
        read("a,b\nred,1.5\nblue,2.5\n", number=["a"])


@pytest.mark.parametrize("rows", [20, 499, 501, 5000])
@pytest.mark.parametrize(
    ("usual", "odd", "moment"),
    [
        ("2016-02-29", "0000-00-00", pd.NaT),
        ("2016-02-29 10:00:00", "0000-00-00 00:00:00", pd.NaT),
        ("2016-02-29 10:00:00", "2016-02-29 24:00:00", pd.Timestamp("2016-03-01")),
        ("29/02/2016 10:00", "31/12/2016 24:00", pd.Timestamp("2017-01-01")),
        ("29/02/2016", "00/00/0000", pd.NaT),
        ("2016-02-29", "2000-02-29", pd.Timestamp("2000-02-29")),
        ("2016-02-29", "Monday, 1st Feb 2016", pd.Timestamp("2016-02-01")),
        *(("2016-02-29", odd, None) for odd in ("2016-02-30", "1900-02-29", "2016-00-10")),
        *(("2016-02-29 10:00:00", f"2016-02-29 {t}", None) for t in ("24:00:01", "10:60:00")),
    ],
)
def test_an_odd_date_among_any_number_of_others(column, rows, usual, odd, moment):
    cells = [usual] * rows + [odd, usual]
    if moment is None:
        with pytest.raises(InputError, match=f"line {rows + 2}, column 'x': '{odd}' is not a date"):
            column(cells)
    else:
        assert column(cells)[0].tolist()[rows : rows + 1] == [moment]


@pytest.mark.parametrize(
    ("cells", "years"),
    [
        (["1/31/68", "1/31/69", "12/25/55"], [1968, 1969, 1955]),
        (["1/31/99", "1/31/01", "1/31/24"], [1999, 2001, 2024]),
        (["1/31/35", "1/31/60", "1/31/85", "2/29/00", "1/31/05"], [1935, 1960, 1985, 2000, 2005]),
        (["1/31/1890", "1/31/1899", "1/31/05"], [1890, 1899, 1905]),
        (["31-Jan-55", "31-Jan-68"], [1955, 1968]),
    ],
)
def test_two_digit_years_keep_the_span_short(column, cells, years):
    assert column(cells)[0].dt.year.tolist() == years


def test_new_two_digit_years_follow_the_training_file(read):
    trained = read("born,x\n1/31/1910,1\n1/31/1930,2\n").conventions
    expected = Expected({"born": "date"}, conventions=trained)
    assert read("born,x\n1/31/24,1\n", expected=expected).frame["born"][0].year == 1924


@pytest.mark.parametrize("minutes", [["00"], ["00", "05", "10"]])
def test_dotted_times_are_no_dates(column, minutes):
    cells = [f"{hour:02}.{minute}.00" for hour in range(24) for minute in minutes] * 2
    assert [f"{time:%H.%M.%S}" for time in column(cells)[0]] == cells
    assert column(["18.05.00", "19.05.00"])[1].kind == "date"


@pytest.mark.parametrize("count", [1, 2, 8, 10, 12, 50, 95])
def test_a_top_code_among_few_numbers_is_a_label_at_any_share(column, count):
    cells = ["3+"] * count + [str(i % 3) for i in range(100 - count)]
    assert column(cells)[0].tolist() == cells


def test_a_top_code_among_many_numbers_is_its_number(column):
    values, _, notes = column([*range(20, 90), "90+"])
    assert (values.tolist(), "'90+' as 90" in notes) == (list(range(20, 91)), True)


@pytest.mark.parametrize("count", [3, 9, 11, 40])
def test_lettered_codes_among_numbers_are_labels_at_any_share(column, count):
    cells = [f"{'C' * (i < count)}{536300 + i}" for i in range(100)] * 2
    assert column(cells)[0].tolist() == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["74 bhp", "null bhp", "bhp", "90.5 bhp", "0"], [74, np.nan, np.nan, 90.5, 0]),
        (["$0", "$565K", "$1.5M"], [0, 565_000, 1_500_000]),
        (["€2bn", "€3b", "€1.1k", "-€4 million", "€-"], [2e9, 3e9, 1100, -4e6, 0]),
        (["36 months", "60 months"], [36, 60]),
        (["0", "0", "5", "7%"], [0, 0, 5, 7]),
        (["5 m", "7.5 m"], [5, 7.5]),
    ],
)
def test_units(column, cells, expected):
    np.testing.assert_array_equal(column(cells)[0], expected)


@pytest.mark.parametrize("zero", ["0", "0 kg", "0.0 kg", "0.00"])
def test_a_number_stands_for_missing_however_it_is_spelled(column, zero):
    values = column([zero, "1.5 kg", "2 kg"], missing=["0"])[0]
    np.testing.assert_array_equal(values, [np.nan, 1.5, 2])


@pytest.mark.parametrize("cells", [["950", "1.200", "1.350"], ["1.200", "1.351"], ["95", "1.000"]])
def test_points_that_may_group_thousands_are_asked_about(column, cells):
    with pytest.raises(InputError, match=r"thousands point.*--decimal ,"):
        column(cells)
    assert column(cells, decimal=",")[0].tolist() == [int(c.replace(".", "")) for c in cells]
    assert column(cells, separator=",")[0].tolist() == list(map(float, cells))


@pytest.mark.parametrize(
    "cells",
    [["986 sqft", "1,699 sqft"], ["1,699", "1500"], ["344,300", "221,900", "538,125"]],
)
def test_commas_that_may_group_thousands_are_asked_about(column, cells):
    with pytest.raises(InputError, match=r"thousands comma.*--decimal \."):
        column(cells, separator=";")
    grouped = [int(cell.replace(",", "").removesuffix(" sqft")) for cell in cells]
    assert column(cells, separator=";", decimal=".")[0].tolist() == grouped


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,699", "1,75", "2"], [1.699, 1.75, 2]),
        (["1,699", "0,512", "2"], [1.699, 0.512, 2]),
        (["1,699", "0"], [1.699, 0]),
        (["1,250"], [1.25]),
        (["1,699", "1,750", "1,800", "1,659"], [1.699, 1.75, 1.8, 1.659]),
        (["R$ 5,499", "R$ 5,659"], [5.499, 5.659]),
        (["$1,699", "$1,75"], [1.699, 1.75]),
    ],
)
def test_decimal_commas_before_three_digits(column, cells, expected):
    assert column(cells, separator=";")[0].tolist() == expected


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("sign", ["$", "£", "US$ "])
def test_a_comma_in_dollars_or_pounds_groups_thousands(read, sign, separator):
    content = f'price{separator}n\n"{sign}344,300"{separator}3\n{sign}950{separator}7\n'
    table = read(content)
    assert table.frame["price"].tolist() == [344_300, 950]
    assert not any("ambiguous" in note for note in table.notes)
    assert read(content, decimal=",").frame["price"].tolist() == [344.3, 950]


@pytest.mark.parametrize(
    ("clue", "area"),
    [("$344,300", 1699), ("$1,344,300", 1699), ("2.5", 1699), ("2,5", 1.699), ("4,50 €", 1.699)],
)
def test_another_column_settles_a_comma(read, clue, area):
    table = read(f"clue;area\n{clue};1,699 sqft\n{clue};986 sqft\n")
    assert table.frame["area"].tolist() == [area, 986]


def test_dollars_among_decimal_commas_are_asked_about(read):
    with pytest.raises(InputError, match=r"line 2.*'\$344,300'.*--decimal"):
        read("price;baths\n$344,300;2,5\n$221,900;1,5\n")


def test_a_thousands_point_far_down_is_asked_about_too(column, small_blocks):
    with pytest.raises(InputError, match=r"line 202.*thousands point"):
        column(["950"] * 200 + ["1.200"] + ["950"] * 200)


def test_one_message_lists_all_columns_with_strays_and_one_flag_settles_them(read):
    strays = {3: "see note", 7: "<0.1", 11: "n.d.", 15: "12-15"}
    content = "a,b,c\n" + "".join(
        f"{strays.get(i, i / 4)},{i},{strays.get(i + 4, i / 8)}\n" for i in range(30)
    )
    with pytest.raises(InputError, match=r"column 'a'.*--number 'a,c'"):
        read(content)
    table = read(content, number=["a,c"])
    assert [column.missing for column in table.columns] == [4, 0, 3]
    assert "'a', 4 of the cells" in table.notes[0]
    assert not table.gaps("a").any()
    expected = Expected({"a": "number"}, conventions=table.conventions)
    assert read("a,b\nother,1\n", expected=expected).column("a").missing == 1


@pytest.mark.parametrize(
    "first", [2**53 - 7, 2**53 + 1, 1234567890123456789, 2**63 + 1, 10**25 + 1]
)
@pytest.mark.parametrize("gap", [[], [""]])
def test_long_whole_numbers_keep_every_digit(column, first, gap):
    cells = [first + i for i in range(7)] * 3
    assert list(map(int, column([*cells, *gap])[0].dropna())) == cells


@pytest.mark.parametrize(
    ("others", "verdict"),
    [
        (["EU", "AS"], "label"),
        (["EU"], "label"),
        (["EU", "APAC", "LATAM"], "unclear"),
        (["EU", "AS", "Africa"], "unclear"),
        (["M", "F"], "gap"),
        (["YES", "NO"], "gap"),
        (["Gd", "TA", "Ex"], "gap"),
        (["north", "south"], "gap"),
    ],
)
def test_na_among_codes(column, others, verdict):
    cells = ["NA", *others] * 4
    if verdict == "unclear":
        with pytest.raises(InputError, match=r"line 2, column 'x'.*--keep NA"):
            column(cells)
    else:
        assert column(cells)[1].missing == (4 if verdict == "gap" else 0)
    assert column(cells, keep_words=["NA"])[0].tolist() == cells
    assert column(cells, missing=["NA"])[1].missing == 4


def test_na_among_codes_is_unclear_if_it_is_a_gap_elsewhere(read):
    content = "region,x\n" + "NA,1\nEU,NA\nAS,3\n" * 3
    with pytest.raises(InputError, match="--keep NA"):
        read(content)
    table = read(content, keep_words=["NA"])
    assert [column.missing for column in table.columns] == [0, 3]


@pytest.mark.parametrize(("levels", "missing"), [(["NA", "Europe"], 0), (["EU", "AS"], 1)])
def test_na_is_what_the_model_knows_it_as(read, levels, missing):
    expected = Expected({"region": "category"}, {"region": levels})
    assert read("region,x\nNA,1\nEU,2\n", expected=expected).columns[0].missing == missing


def test_a_missing_number_is_read_as_its_column_is_and_rounds_no_other(column):
    assert column([1, 1000, 2.5], missing=["1,000"])[0].isna().tolist() == [False, True, False]
    ids = [1700000000123456789, 1700000000123456788]
    assert column([*ids, "0.0", "7.0"], missing=["0"])[0].dropna().tolist() == [*ids, 7]


def test_thousands_and_millions_without_a_currency(column):
    assert column(["1.5K", "2.5M", "300", "400K"])[0].tolist() == [1500, 2_500_000, 300, 400_000]
    assert column(["1M", "3M", "6M", "1Y"] * 3)[1].kind == "category"


def test_a_model_that_learned_a_multiple_as_its_unit_keeps_it(read):
    expected = Expected({"v": "number"}, conventions={"unit": {"v": ["$", "K"]}})
    assert read("v,x\n$76.5K,1\n", expected=expected).frame["v"][0] == 76.5


@pytest.mark.parametrize(
    ("bare", "is_refused"), [("0.15", True), ("1", True), ("1.5", False), ("0", False)]
)
def test_a_bare_number_among_percentages(read, bare, is_refused):
    expected = Expected({"v": "number"}, conventions={"unit": {"v": ["", "%"]}})
    for content, model in (f"v,x\n15%,1\n{bare},1\n", None), (f"v,x\n{bare},1\n", expected):
        if is_refused:
            with pytest.raises(InputError, match="a share or a percentage"):
                read(content, expected=model)
        else:
            assert read(content, expected=model).frame["v"].iloc[-1] == float(bare)


@pytest.mark.parametrize(
    ("cell", "zone"),
    [
        ("January 25, 2024 at 2:05 PM", None),
        ("1/25/2024 2:05pm", None),
        ("1/25/2024 2:05 p.m.", None),
        ("25JAN2024:14:05:00", None),
        ("2024年1月25日 14:05", None),
        ("Thu Jan 25 14:05:00 2024", None),
        ("Thu Jan 25 15:05:00 +0100 2024", "UTC+01:00"),
        ("Thu Jan 25 06:05:00 PST 2024", "UTC-08:00"),
        ("2024/01/25 9:05:00 AM EST", "UTC-05:00"),
        ("2024-01-25 15:05:00 +01:00", "UTC+01:00"),
    ],
)
def test_timestamps_as_programs_export_them(read, cell, zone):
    table = read(f'x,y\n"{cell}",1.5\n"{cell}",2.5\n')
    assert table.frame["x"].tolist() == [pd.Timestamp("2024-01-25 14:05")] * 2
    assert table.column("x").zone == zone
