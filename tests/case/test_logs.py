"""Series in files, as loggers and spreadsheets write them."""

import datetime

import numpy as np
import pytest

import pfem
from pfem.case import long_table
from pfem.case.sensor_table import read_sensor_table
from pfem.errors import InputError

ROD = {"mesh": {"box": [[0, 1]], "cells": 2}, "equation": {"conductivity": 1, "capacity": 1}}
HOUR, DAY = 3600, 86400


@pytest.fixture
def case_with(tmp_path):
    def case_with(text, columns=("time", "air"), start=None, end=HOUR, value="f(t)", **keys):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return ROD | {
            "tables": {"f": {"file": tmp_path / "log.csv", "columns": list(columns), **keys}},
            "boundaries": {"xmin": {"value": value}},
            "time": {"end": end, "initial": "steady", "start": start},
            "quantities": {"T": {"point": [0]}, "mean": {"point": [0], "over_time": "average"}},
        }

    return case_with


@pytest.fixture
def series(case_with):
    def series(text, *arguments, **keys):
        function = pfem.load_case(case_with(text, *arguments, **keys)).tables["f"].function
        return function.axes[0].tolist(), function.values.tolist()

    return series


def log(*times):
    return "time;air\n" + "".join(f"{time};{index}\n" for index, time in enumerate(times))


@pytest.mark.parametrize(
    ("headings", "columns"),
    [
        ("t,T,x", ["t", "T"]),
        ("t [s],T [°C],x", ["t", "T"]),
        ("t [s],T [°C],T [K]", ["t (s)", "T (°C)"]),
        ("TIME / s,Temp (in),Temp (out)", ["time", "temp (in)"]),
        ("time,Temp,Temp (raw)", ["time [s]", "Temp"]),
        ("time,T (in) [°C],T (out) [°C]", ["time", "T (in)"]),
        ("time,RH,% RH", ["time", "RH"]),
        ("time,P [mW],P [MW]", ["time", "p [mW]"]),
    ],
)
def test_headings_find_their_columns(series, headings, columns):
    assert series(f"{headings}\n0,10,7\n1,20,8\n", columns) == ([0, 1], [10, 20])


@pytest.mark.parametrize(
    ("headings", "columns", "message"),
    [
        ("time,Temp (out),x", ["time", "Temp (in)"], r"no column 'Temp \(in\)'"),
        ("time [h],air,x", ["time [s]", "air"], r"no column 'time \[s\]'"),
        ("time,Temp (in),Temp (out)", ["time", "Temp"], "2 columns 'Temp'"),
        ("t,air,x", ["t", "T"], "no column 'T'"),
        ("x,y,z", ["x (a)", "x (b)"], "no column"),
    ],
)
def test_headings_never_find_another_column(series, headings, columns, message):
    with pytest.raises(InputError, match=message):
        series(f"{headings}\n0,10,7\n1,20,8\n", columns)


@pytest.mark.parametrize(
    ("text", "keys", "value"),
    [
        ("time;air;x\n0;500;20,5\n1;2.000;21\n", {}, 2000),
        ("time\tair\tx\n0\t500\t20.5\n1\t2,000\t21\n", {}, 2000),
        ("time;air;x\n0;500;20.5\n1;2.000;21\n", {}, 2),
        ("time;air;x\n0;0.125;20,5\n1;2.000;21\n", {}, 2),
        ("time;air\n0;1.000.000\n1;2.000\n", {}, 2000),
        ("time,air\n0,500\n1,2.000\n", {}, 2),
        ("time;air\n0;500\n1;2.000\n", {"decimal": ","}, 2000),
        ("time;air\n0;500\n1;2.000\n", {}, None),
        ("time;air\n0;500\n1;2,000\n", {}, None),
        ("time\tair\n0\t1.000\n1\t2.000\n", {}, None),
        ("time;air\n0;20.5\n1;21,375\n", {}, None),
    ],
)
def test_thousands_are_told_by_the_whole_file_or_refused(series, text, keys, value):
    if value is None:
        with pytest.raises(InputError, match=r"which may be .* `decimal"):
            series(text, **keys)
    else:
        assert series(text, **keys)[1][1] == value


@pytest.mark.parametrize(
    ("times", "seconds"),
    [
        (["2024-02-28T23:00:00", "2024-03-01T00:00:00.25"], [0, DAY + HOUR + 0.25]),
        (["2024/1/31 23:00", "2024/2/1", "2024/2/1 24:00"], [0, HOUR, DAY + HOUR]),
        (["20240131T230000Z", "20240201T000000Z"], [0, HOUR]),
        (["01.02.2024 00:00", "01.03.2024 00:00"], [0, 29 * DAY]),
        (["12/01/2024", "13/01/2024"], [0, DAY]),
        (["1/12/2024 12:00 AM", "1/12/2024 12:30 PM", "1/13/2024 1:00 a.m."], [0, 12.5 * HOUR, 25 * HOUR]),
        (["01/02/24 23:00", "02/02/24 00:00"], [0, HOUR]),
        (["02/01/24 23:00", "02/02/24 00:00"], [0, HOUR]),
        (["01/02/2024 10:00", "01/02/2024 11:00"], [0, HOUR]),
        (["31-Jan-24", "Feb 1, 2024", "Friday, 2nd February 2024 at 01:00"], [0, DAY, 2 * DAY + HOUR]),
        (["Wed Jan 31 23:00:00 2024", "Thu Feb  1 00:00:00 2024"], [0, HOUR]),
        (["2024-10-27 02:30+02:00", "2024-10-27 02:30+0100", "2024-10-27 02:30Z"], [0, HOUR, 2 * HOUR]),
        (["2024-01-01 00:00 GMT-03:30", "2024-01-01 04:30 UTC"], [0, HOUR]),
        (["2024-01-01 00:00 CET", "2024-01-01 01:00 CET"], [0, HOUR]),
        (["06:00", "22:00:30"], [0, 16 * HOUR + 30]),
        (["23:00", "0:00", "13:00", "01:00"], [0, HOUR, 14 * HOUR, 26 * HOUR]),
        (["0:00:00", "30:00:00,5"], [0, 30 * HOUR + 0.5]),
    ],
)
def test_dates_and_clock_times_become_seconds(series, times, seconds):
    assert series(log(*times)) == (seconds, list(range(len(times))))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "01/03/2024"], "row 2: the date '01/02/2024' is ambiguous.*day-first"),
        (["13/01/2024", "01/14/2024"], "row 3: the time is '01/14/2024'"),
        (["2024-02-28", "2024-02-30"], "row 3: the time is '2024-02-30'"),
        (["2024-01-01 23:00", "00:00"], "row 3: .*every row a date"),
        (["2024-01-01 00:00", "45292.5"], "row 3: the time is '45292.5'"),
        (["2024-03-31 01:00 CET", "2024-03-31 03:00 CEST"], "row 3: .*offset"),
        (["2024-03-31 01:00", "2024-03-31 03:00Z"], "row 3: .*offset"),
        (["01/31 23:00", "02/01 00:00"], "row 2: the time is '01/31 23:00'"),
        (["06:00", "12:00", "08:00"], "out of order"),
        (["00:00", "45:10"], "row 3: the time is '45:10'"),
    ],
)
def test_doubtful_times_are_refused(series, times, message):
    with pytest.raises(InputError, match=message):
        series(log(*times))


@pytest.mark.parametrize(("order", "days"), [("day-first", 29), ("month-first", 1)])
def test_the_case_may_give_the_order_of_dates(series, order, days):
    assert series(log("01/02/2024", "01/03/2024"), dates=order)[0] == [0, days * DAY]


@pytest.mark.parametrize("columns", [["Date", "air"], ["Time", "air"], ["Date", "Time", "air"]])
@pytest.mark.parametrize(
    "text",
    [
        "Date;Time;air\n30.01.2024;23:00;1\n01.02.2024;00:00;2\n",
        "Date Time Half air\n1/30/2024 11:00 PM 1\n2/1/2024 12:00 AM 2\n",
    ],
)
def test_a_date_and_a_clock_in_separate_columns(series, text, columns):
    assert series(text, columns) == ([0, DAY + HOUR], [1, 2])


def test_a_log_with_the_newest_row_first(series):
    assert series(log("01:00", "00:00", "23:00")) == ([0, HOUR, 2 * HOUR], [2, 1, 0])


@pytest.mark.parametrize(
    ("time", "start", "seconds"),
    [
        ("2024-01-01 06:00", datetime.datetime(2024, 1, 1, 7), -HOUR),
        ("2024-01-01 06:00", datetime.date(2023, 12, 31), 30 * HOUR),
        ("2024-01-01 06:00", datetime.time(5), HOUR),
        ("2024-01-01 06:00+01:00", "2024-01-01T05:00:00", HOUR),
        ("2024-01-01 06:00+01:00", "2024-01-01T05:00:00Z", 0),
        ("06:00", "2024-01-01T05:00:00", HOUR),
    ],
)
def test_times_count_from_the_start(series, time, start, seconds):
    assert series(log(time), start=start)[0] == [seconds]


def test_a_sweep_over_the_start(case_with, tmp_path):
    case = case_with(log("2024-01-01 00:00", "2024-01-01 04:00"))
    starts = [datetime.datetime(2024, 1, 1, hour) for hour in (0, 2)]
    rows = pfem.sweep(case, {"time.start": starts}, out=tmp_path / "out", jobs=1)
    assert [row["T.mean"] for row in rows] == pytest.approx([0.25, 0.75])


def test_one_ambiguous_day_is_refused_where_its_date_matters(series):
    with pytest.raises(InputError, match="ambiguous"):
        series(log("01/02/2024 10:00", "01/02/2024 11:00"), start="2024-02-01")


def with_sensors(case, folder, text, **keys):
    (folder / "sensors.csv").write_text(text)
    return pfem.load_case(case | {"measurements": {"file": folder / "sensors.csv", "noise": 0.1, **keys}})


def test_all_files_count_from_the_earliest_date_in_any(case_with, tmp_path):
    case = case_with(log("2024-01-01 02:00", "2024-01-01 03:00"))
    (tmp_path / "g.csv").write_text(log("2024-01-01 01:00"))
    case["tables"]["g"] = {"file": tmp_path / "g.csv", "columns": ["time", "air"]}
    text = "pos,day,clock,T\n1,2024-01-01,00:30,5\n1,2024-01-01,01:00,6\n"
    loaded = with_sensors(case, tmp_path, text, columns={"x": "pos", "time": "clock", "value": "T"})
    assert [table.function.axes[0][0] for table in loaded.tables.values()] == [5400, 1800]
    sensors = read_sensor_table(loaded.measurements, 1, HOUR)
    assert (sensors.times.tolist(), sensors.readings.tolist(), sensors.unused) == ([0, 1800], [5, 6], [])
    with pytest.raises(InputError, match=r"time\.start: one file gives its time zone"):
        with_sensors(case, tmp_path, "x,time,value\n1,2024-01-01T00:00Z,5\n")


def test_each_sensor_has_its_own_midnights(case_with, tmp_path):
    text = "x,time,value\n0,08:00,1\n0,22:00,1\n1,08:00,1\n1,22:00,1\n1,01:00,1\n"
    spec = with_sensors(case_with(log(0)), tmp_path, text).measurements
    assert (read_sensor_table(spec, 1, DAY).times / HOUR).tolist() == [0, 14, 0, 14, 17]


@pytest.mark.parametrize(
    ("heading", "rows"),
    [("time_s", "1,5,1"), ("t", "1,5,1"), ("Dauer [h]", "1,5,1"), ("when", "1,10:00,1"), ("n", "1,5,1\n1,6,2")],
)
def test_an_unread_column_of_times_is_refused(case_with, tmp_path, heading, rows):
    case, text = case_with(log(0)), f"x,{heading},value\n{rows}\n"
    with pytest.raises(InputError, match="seems to hold times") as refusal:
        read_sensor_table(with_sensors(case, tmp_path, text).measurements, 1, 9)
    assert f'{{ time = "{heading}" }}' in str(refusal.value)
    named = with_sensors(case, tmp_path, text, columns={"time": heading}).measurements
    assert read_sensor_table(named, 1, 9).times[0] == (0 if heading == "when" else 5)


def test_a_spreadsheets_count_of_days_is_not_taken_for_seconds(case_with, tmp_path):
    def times(first, second):
        spec = with_sensors(case_with(log(0)), tmp_path, f"x,time,value\n0,{first},1\n0,{second},2\n").measurements
        return read_sensor_table(spec, 1, DAY).times.tolist()

    assert times(43200, 43260) == [43200, 43260]
    with pytest.raises(InputError, match="count of days"):
        times(45355.25, 45355.5)


def test_other_unused_columns_leave_the_readings_at_the_end(case_with, tmp_path):
    spec = with_sensors(case_with(log(0)), tmp_path, "x,T [°C],depth,value\n0,1,2,3\n1,2,3,4\n").measurements
    assert read_sensor_table(spec, 1, 9).times.tolist() == [9, 9]


@pytest.mark.parametrize("direction", [1, -1])
def test_a_time_given_twice_is_a_step(case_with, direction):
    rows = ["00:00,10\n", "00:15,10\n", "00:15,20\n", "00:15,20\n", "01:00,20\n"][::direction]
    assert pfem.solve(case_with("time,air\n" + "".join(rows))).quantities["mean"].mean == pytest.approx(17.5)


@pytest.mark.parametrize("times", [(0, 0, 1, 1), (0, 0, 1, 1, 2), (0, 1, 1, 1, 2), (0, 1, 2, 1, 3)])
def test_other_repeated_times_are_refused(series, times):
    with pytest.raises(InputError, match="give different values"):
        series(log(*times))


def test_a_staircase_may_give_every_time_twice(case_with):
    text = "time,air\n0,0\n0,10\n900,10\n900,20\n3600,20\n3600,0\n"
    assert pfem.solve(case_with(text)).quantities["mean"].mean == pytest.approx(17.5)


@pytest.mark.parametrize("marker", ["-9999", "-999.9", "99.9", "6999", "-3.40282e+38", "9.96921e36", "", "NAN"])
def test_no_data_is_refused_until_it_is_declared(series, marker):
    text = f"time,air\n0,10\n1,{marker}\n2,20\n"
    with pytest.raises(InputError, match=r"row 3.*`missing = "):
        series(text)
    assert series(text, missing=marker) == ([0, 2], [10, 20])


def test_a_usual_marker_may_be_a_value(series):
    assert series("time,air\n0,1013\n1,999.9\n2,1005\n")[1] == [1013, 999.9, 1005]
    assert series("time,air\n0,0\n1,9999\n", missing=[])[1] == [0, 9999]


@pytest.mark.parametrize(
    ("times", "value"),
    [((1704067200, 1704070800), "f(t)"), ((0, 1), "f(t)"), ((9000, 9999), "where(t < 60, f(t), 0)"), ((0, 1), "f(2)")],
)
def test_a_log_that_misses_the_run_is_refused(case_with, times, value):
    with pytest.raises(InputError, match=rf"tables\.f: log.csv covers {times[0]} to {times[1]}.*beyond"):
        pfem.solve(case_with(log(*times), value=value))


@pytest.mark.parametrize(
    ("value", "keys", "mean"),
    [
        ("f(t)", {"beyond": "hold"}, 0.95),
        ("f(t)", {"beyond": "repeat"}, 0.5),
        ("f(t / 10)", {}, 0.5),
        ("where(t < 360, f(t), 0)", {}, 0.05),
    ],
)
def test_what_holds_past_the_end(case_with, value, keys, mean):
    found = pfem.solve(case_with(log(0, 360), value=value, **keys))
    assert found.quantities["mean"].mean == pytest.approx(mean)
    assert not any("outside" in note for note in found.summary["notes"])


def test_a_log_that_ends_a_little_early_gets_a_note(case_with):
    assert any("25%" in note for note in pfem.solve(case_with(log(0, 2700))).summary["notes"])


@pytest.mark.parametrize(
    ("text", "keys", "mean"),
    [
        (log(*range(0, DAY, HOUR)), {}, 11.5),
        (log("00:00", "06:00", "21:00"), {"interpolation": "previous"}, (15 + 2 * 3) / 24),
    ],
)
def test_a_day_repeats_every_24_hours(case_with, tmp_path, text, keys, mean):
    found = pfem.solve(case_with(text, end=2 * DAY, beyond="repeat", **keys))
    assert found.quantities["mean"].mean == pytest.approx(mean)
    found.write(tmp_path / "out")
    assert pfem.load(tmp_path / "out").case.boundaries == found.case.boundaries


def test_the_months_of_a_year_repeat_every_year(series):
    times, values = series(log(*(f"2023-{month:02}-01" for month in range(1, 13))), beyond="repeat")
    assert (times[-1], values[-2:]) == (365 * DAY, [11, 0])


@pytest.mark.parametrize("is_steady", [True, False])
def test_a_table_in_kelvin_for_a_model_in_celsius(case_with, is_steady):
    case = case_with("T,k\n273,2\n373,2\n", ["T", "k"], value=20) | {"quantities": {"T": {"point": [1]}}}
    case |= {"time": None} if is_steady else {}
    with pytest.raises(InputError, match="covers 273 to 373"):
        pfem.solve(case | {"equation": {"conductivity": "f(u)", "capacity": 1}})
    right = pfem.solve(case | {"equation": {"conductivity": "f(u + 273)", "capacity": 1}})
    assert right.quantities["T"].mean == pytest.approx(20)


@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (";", ","), ("\t", ".")])
def test_a_long_log_with_text_is_read_in_blocks(series, monkeypatch, delimiter, mark):
    count, slow = 20_000, []
    values, times = np.arange(count) / 8 + 1, np.datetime64("2024-01-01T00:00:00") + 60 * np.arange(count)
    rows = [
        delimiter.join([str(time), f'"ok{delimiter} dry"', f"{value:.3f}".replace(".", mark)])
        for time, value in zip(times, values, strict=True)
    ]
    rows[0] = rows[0].replace(f"1{mark}000", f"1{mark}0")
    rows[12_000] = "#" + rows[12_000]
    add_rows = long_table.CsvTable.add_rows
    monkeypatch.setattr(long_table.CsvTable, "add_rows", lambda *given: slow.append(given) or add_rows(*given))
    found = series("\n".join([delimiter.join(["time", "state", "air"]), *rows]))
    assert found == (np.delete(60 * np.arange(count), 12_000).tolist(), np.delete(values, 12_000).tolist())
    assert len(slow) == 2


def test_a_fault_far_down_a_log_has_its_row(series):
    rows = [f"{row},ok,{-9999 if row == 30_000 else 1}\n" for row in range(2, 40_000)]
    with pytest.raises(InputError, match="row 30000 has -9999"):
        series("time,state,air\n" + "".join(rows))
    with pytest.raises(InputError, match="row 30000: has 4 cells"):
        series("time,state,air\n" + "".join(rows).replace("-9999", "1,5"))


def test_a_damaged_log_is_read_or_refused(series, monkeypatch):
    monkeypatch.setattr(long_table, "MOST_TITLE_CHARACTERS", 50)
    rng, refused = np.random.default_rng(0), 0
    text = "Date;time;air;state\n" + "".join(f'3{day}.01.2024;0{h}:00+01:00;1,5;"ok"\n' for day in "01" for h in "1234")
    for _ in range(500):
        damaged = list(text)
        for place in rng.integers(len(text), size=2):
            damaged[place] = rng.choice(["", *'019:;,./-+" \nTe#²'])
        try:
            assert np.isfinite(series("".join(damaged))).all()
        except InputError:
            refused += 1
    assert 0 < refused < 500
