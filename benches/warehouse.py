"""The warehouse example beside DuckDB's SQL. Run as a program, it times DuckDB on one batch, from after its import."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from string import Template
from time import perf_counter

import duckdb

import warehouse_scd2
from bench import HERE, PROJECT, Bench, Row, shown

EXAMPLE = PROJECT / "examples/warehouse"
BATCHES = [1, 2, 3]
# Each table's files, and the columns of it that the next batch reads.
TABLES = {
    "customer": (
        "dim_customer.parquet",
        "customer_key bigint, customer_id bigint, name text, email text, city text, tier bigint, status text, valid_from timestamp, valid_to timestamp",
    ),
    "security": (
        "dim_security.parquet",
        "security_key bigint, symbol text, name text, exchange text, dividend decimal(10,2), valid_from date, valid_to date",
    ),
    "account": (
        "dim_account.parquet",
        "account_key bigint, account_id bigint, customer_id bigint, customer_key bigint, description text, tax_status bigint, status text, valid_from timestamp, valid_to timestamp",
    ),
    "trade": ("fact_trade/*.parquet", "trade_id bigint"),
    "cash_balance": ("fact_cash_balance/*.parquet", "day date, account_key bigint, balance decimal(38,2)"),
    "market": ("fact_market/*.parquet", "day date, security_key bigint, high decimal(10,2), low decimal(10,2)"),
}


def load_with_duckdb(batch: int) -> None:
    duckdb.execute("set enable_progress_bar = false; set preserve_insertion_order = false")
    # It would take a CSV file for a few rows, and join it by nested loops for minutes.
    duckdb.execute("set asof_loop_join_threshold = 0")
    for name, (files, columns) in TABLES.items():
        Path("out", files).parent.mkdir(parents=True, exist_ok=True)
        if batch == 1:
            duckdb.execute(f"create table old_{name} ({columns})")
        else:
            duckdb.execute(f"create view old_{name} as from 'out/{files}'")
    duckdb.execute(Template((HERE / "warehouse.sql").read_text()).substitute(batch=batch))


def clear(folder: Path) -> None:
    for name in ("out", ".weir"):
        shutil.rmtree(folder / name, ignore_errors=True)


def time_duckdb(bench: Bench) -> float:
    clear(bench.folder)
    command = [sys.executable, "-B", __file__]
    seconds = sum(float(subprocess.check_output([*command, str(batch)], cwd=bench.folder)) for batch in BATCHES)
    shutil.rmtree(bench.folder / "peer", ignore_errors=True)
    (bench.folder / "out").rename(bench.folder / "peer")
    return seconds


def time_weir(bench: Bench) -> float:
    clear(bench.folder)
    return sum(bench.timed([bench.weir, "run", "warehouse.yaml", "--param", f"batch={batch}"]) for batch in BATCHES)


def compare_tables(folder: Path) -> int:
    """Exits unless both have written the same rows. Returns how many."""
    duckdb.execute("set enable_progress_bar = false")
    count = 0
    for files, _ in TABLES.values():
        ours, theirs = (duckdb.read_parquet(str(folder / side / files)) for side in ("out", "peer"))
        if ours.columns != theirs.columns or len(ours) != len(theirs) or len(ours.except_(theirs)):
            sys.exit(f"{files}: Weir's rows differ from DuckDB's")
        count += len(ours)
    return count


def rows(bench: Bench) -> Iterator[Row]:
    if bench.wants(work := "Warehouse, three batches"):
        own = replace(bench, folder=bench.folder / "warehouse")
        if not (own.folder / "input").exists():
            subprocess.run([sys.executable, EXAMPLE / "generate.py", own.folder / "input"], check=True)
        shutil.copy(EXAMPLE / "warehouse.yaml", own.folder)
        theirs, ours = own.in_turns(lambda: time_duckdb(own), lambda: time_weir(own))
        count = compare_tables(own.folder)
        yield Row(work, shown(ours), f"DuckDB {shown(theirs)}", f"{theirs / ours:.2f}x; {count:,} rows alike")
    yield from warehouse_scd2.rows(bench)


if __name__ == "__main__":
    started = perf_counter()
    load_with_duckdb(int(sys.argv[1]))
    print(perf_counter() - started)
