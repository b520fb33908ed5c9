"""Every data file in a folder is read or refused by name, and Parquet gives the frame that was written."""

import datetime as dt

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from pytest import approx

import streamreg as sr
from tests.support import BASE, arrow, assert_fits_agree, sample

FRAME = sample(400)
FORMULA = "y ~ x + a"
DAYS = pd.Series([dt.date(2024, 1, 1) + dt.timedelta(at % 50) for at in range(400)])


def write_parts(folder, parts):
    for at, part in enumerate(parts):
        pq.write_table(arrow(part), folder / f"{at:02}.parquet")
    return folder


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*"])
def test_every_data_file_is_read_or_refused(tmp_path, pattern):
    for at, name in enumerate(["a.parquet", "b.parquet.gzip", "000000_0"]):
        FRAME[at::3].to_parquet(tmp_path / name)
    for name in ("README", "notes.txt", "plot.png", "_SUCCESS"):
        (tmp_path / name).write_text("Sales, by day")
    assert_fits_agree(sr.fit(FORMULA, f"{tmp_path}{pattern}"), sr.fit(FORMULA, FRAME))
    for name, write in {
        "c.csv": FRAME.to_csv,
        "c.txt": FRAME.to_csv,
        "c.json": FRAME.to_json,
        "c.arrow": FRAME.to_feather,
    }.items():
        write(tmp_path / name)
        with pytest.raises(sr.SourceError, match=rf"{name}.*glob"):
            sr.fit(FORMULA, f"{tmp_path}{pattern}")
        (tmp_path / name).unlink()


def test_a_name_that_looks_like_a_document_hides_no_data(tmp_path):
    for at, country in enumerate(["de", "md", "py"]):
        FRAME[at::3].to_csv(tmp_path / f"sales.{country}")
    assert sr.fit(FORMULA, tmp_path / "sales.*").n == 400
    (tmp_path / "set").mkdir()
    for at, name in enumerate(["a.parquet", "notes"]):
        FRAME[at::2].to_parquet(tmp_path / "set" / name)
    assert sr.fit(FORMULA, tmp_path / "set").n == 400


@pytest.mark.parametrize("count", [2, 40])
def test_files_in_different_time_zones(tmp_path, count):
    whole = FRAME.assign(t=pd.date_range("2024-01-01", periods=400, freq="97min", tz="Asia/Tokyo"))
    parts = [whole[at::count] for at in range(count)]
    write_parts(tmp_path, [*parts[:-1], parts[-1].assign(t=parts[-1].t.dt.tz_convert("UTC"))])
    assert_fits_agree(sr.fit("y ~ t", tmp_path), sr.fit("y ~ t", whole))
    with pytest.raises(sr.DataError, match="time zones Asia/Tokyo and UTC") as caught:
        sr.fit("y ~ hour(t)", tmp_path)
    query = str(caught.value).partition("as in ")[2].rstrip(".")
    assert_fits_agree(sr.fit("y ~ hour(t)", tmp_path, query=query), sr.fit("y ~ hour(t)", whole))


def test_a_folder_of_csv_with_a_part_that_has_no_suffix(tmp_path):
    FRAME[:200].to_csv(tmp_path / "a.csv")
    FRAME[200:].to_csv(tmp_path / "part-1")
    with pytest.raises(sr.SourceError, match="part-1"):
        sr.fit(FORMULA, tmp_path)
    assert sr.fit(FORMULA, tmp_path / "*").n == 400


@pytest.mark.parametrize(
    "names",
    [
        ["ducklake-0198.parquet", "ducklake-0199-delete.parquet"],
        ["a.parquet", "sales/part-0.parquet", "sales/_delta_log/0.parquet"],
        ["base_01/bucket_0", "delete_delta_02_02/bucket_0"],
    ],
    ids=["ducklake", "delta below", "hive"],
)
def test_a_table_format_is_refused(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        FRAME.to_parquet(tmp_path / name)
    with pytest.raises(sr.SourceError, match="deleted rows"):
        sr.fit(FORMULA, tmp_path)


@pytest.mark.parametrize("count", [10, 40])
def test_files_that_disagree_on_a_type_are_refused(tmp_path, count, strategy):
    parts = [FRAME.assign(day=DAYS)[at::count] for at in range(count)]
    parts[-1] = parts[-1].assign(day=pd.to_datetime(parts[-1].day).astype("datetime64[ms]").astype("int64"))
    write_parts(tmp_path, parts)
    with pytest.raises(sr.SourceError, match=rf"'day' holds date.*int64 values in .*{count - 1}\.parquet"):
        sr.fit("y ~ day", tmp_path, strategy=strategy)
    assert sr.fit(FORMULA, tmp_path, strategy=strategy).n == 400


@pytest.mark.slow
@pytest.mark.parametrize("count", [10, 40])
def test_files_whose_types_have_a_common_one(tmp_path, count, strategy):
    whole = FRAME.assign(day=DAYS)
    parts = [whole[at::count] for at in range(count)]
    parts[-1] = parts[-1].assign(day=pd.to_datetime(parts[-1].day))
    for formula in ("y ~ day", "y ~ C(day)"):
        expected = sr.fit(formula, whole.assign(day=pd.to_datetime(DAYS)))
        assert_fits_agree(sr.fit(formula, write_parts(tmp_path, parts), strategy=strategy), expected)


def test_arrow_files_of_different_types(tmp_path):
    pyarrow.feather.write_feather(pa.table({"x": pa.array([1, 2], pa.float32()), "y": [2, 3]}), tmp_path / "1.arrow")
    pyarrow.feather.write_feather(pa.table({"x": [3.1, 4.1], "y": [5, 6]}), tmp_path / "2.arrow")
    assert sr.fit("y ~ x", tmp_path / "*.arrow").stats.xtx[0, 1] == approx(10.2, rel=1e-15)


def test_sparks_timestamps_reach_the_year_9999(tmp_path, strategy):
    moments = [dt.datetime(2020, 1, 1), dt.datetime(2021, 1, 1), dt.datetime(2023, 1, 1), dt.datetime(9999, 12, 31)]
    table = pa.table({"t": moments, "y": BASE["y"]})
    pq.write_table(table, path := tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    fit = sr.fit("y ~ year(t)", path, strategy=strategy)
    assert fit.stats.xtx[0, 1] == 2020 + 2021 + 2023 + 9999
    for source in (path, pyarrow.dataset.dataset(path)):
        assert sr.predict(fit, source).read_all()["t"].to_pylist() == moments


def test_delta_encoded_text(tmp_path):
    rows = arrow(FRAME.assign(id=(FRAME.index // 2).map("customer {}".format)))
    encodings = {"id": "DELTA_BYTE_ARRAY", "a": "DELTA_LENGTH_BYTE_ARRAY"}
    pq.write_table(rows, path := tmp_path / "t.parquet", use_dictionary=["b"], column_encoding=encodings)
    assert_fits_agree(sr.fit("y ~ x + a + b | id", path), sr.fit("y ~ x + a + b | id", rows))


KEYS = {
    "the word NULL": FRAME.a.replace({"west": "NULL"}).mask(FRAME.f == 3),
    "fractions": FRAME.f / 2 + 0.25,
    "truth values": FRAME.hit == 1,
    "timestamps": pd.Timestamp("2024-01-01") + pd.to_timedelta(FRAME.f, "h"),
    "zoned times": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(FRAME.f, "h"),
    "versions": FRAME.f.map({1: "1.1", 2: "1.10", 3: "1.2"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["pyarrow", "duckdb"])
@pytest.mark.parametrize("key", KEYS)
def test_hive_folders_give_the_frame_that_was_written(tmp_path, key, writer, strategy):
    rows = arrow(frame := FRAME.assign(k=KEYS[key]))
    if writer == "duckdb":
        duckdb.sql(f"COPY (FROM rows) TO '{tmp_path}/set' (FORMAT parquet, PARTITION_BY (k))")
    else:
        pq.write_to_dataset(rows, tmp_path / "set", partition_cols=["k"])
    for formula in ("y ~ x + C(k)", *["y ~ x + k"] * (key != "versions")):
        assert_fits_agree(sr.fit(formula, tmp_path / "set", strategy=strategy), sr.fit(formula, frame))


def test_a_folder_named_null_among_numbers_is_missing(tmp_path, strategy):
    for name, part in FRAME.groupby(FRAME.f.astype(str).replace("3", "NULL")):
        (tmp_path / f"k={name}").mkdir()
        part.to_parquet(tmp_path / f"k={name}/0.parquet")
    expected = sr.fit("y ~ k", FRAME.assign(k=FRAME.f.mask(FRAME.f == 3)))
    assert_fits_agree(sr.fit("y ~ k", tmp_path, strategy=strategy), expected)


@pytest.mark.parametrize("key", ["a", "f"])
@pytest.mark.parametrize("storing", [0, 2])
def test_a_key_that_only_some_files_store(tmp_path, key, storing, strategy):
    for at, (value, part) in enumerate(FRAME.groupby(key)):
        (tmp_path / f"{key}={value}").mkdir()
        (part if at == storing else part.drop(columns=key)).to_parquet(tmp_path / f"{key}={value}/0.parquet")
    assert_fits_agree(sr.fit(f"y ~ x + {key}", tmp_path, strategy=strategy), sr.fit(f"y ~ x + {key}", FRAME))


@pytest.mark.parametrize("rows", [{}, {"strategy": "sql"}, {"query": "FROM data"}], ids=str)
def test_a_saved_index_is_no_regressor(tmp_path, rows):
    (frame := FRAME[FRAME.hit == 1][["y", "x", "a"]]).to_parquet(path := tmp_path / "t.parquet")
    for source in (path, *[pa.table(frame)] * (not rows)):
        assert_fits_agree(sr.fit("y ~ .", source, **rows), sr.fit("y ~ .", frame))


@pytest.mark.parametrize("options", [{"vcov": "HC1"}, {"cluster": "firm"}, {"vcov": "HC0", "weights": "w"}], ids=str)
@pytest.mark.parametrize("empty", [None, float("nan")])
@pytest.mark.parametrize("formula", ["y ~ x | d ~ v", "y ~ x + a | year | d ~ v"])
def test_a_file_in_which_a_column_is_all_missing(tmp_path, formula, empty, options):
    write_parts(tmp_path, [FRAME[:200], FRAME[200:300].assign(v=empty, a=empty), FRAME[300:]])
    expected = sr.fit(formula, FRAME.assign(v=FRAME.v.mask(FRAME.index // 100 == 2)), **options)
    assert_fits_agree(sr.fit(formula, tmp_path, batch_rows=100, **options), expected)


@pytest.mark.parametrize("place", ["env:WAREHOUSE", "postgresql://db/shop", "s3://lake/m.sreg"])
def test_a_model_is_not_kept_in_a_file_named_like_a_database(command, monkeypatch, tmp_path, place):
    FRAME.to_parquet("t.parquet")
    monkeypatch.setenv("WAREHOUSE", "shop.duckdb")
    for arguments in (["refresh", place, FORMULA, "t.parquet"], ["fit", FORMULA, "t.parquet", "--save", place]):
        status, _, message = command(*arguments)
        assert status and "--store" in message
    with pytest.raises(sr.UsageError, match="local file"):
        sr.fit(FORMULA, FRAME).save(place)
    assert [each.name for each in tmp_path.iterdir()] == ["t.parquet"]
