"""Work that does not fit in `--memory`, beside the same work in memory and DuckDB under the same limit."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from time import perf_counter

import duckdb

from bench import Bench, Row, shown
from workloads import copy, flow, table, typing

LIMIT = "128MiB"
ROOMY = "16GiB"
ORDERS = table("tenfold.csv", typing("qty"))
SHIPMENTS = "read_csv('shipments.csv', header = true, auto_detect = false, columns = {id: 'VARCHAR', depot: 'VARCHAR'})"

# Each as a flow and as SQL.
WORK = {
    "Sort 2 GB": (flow("tenfold.csv", "sort: [Text(email)]"), f"FROM {ORDERS} ORDER BY email"),
    "Look up 20M rows in 20M": (
        flow("tenfold.csv", "lookup: {as: s, file: shipments.csv, match: {id: id}}, set: {depot: s.depot}"),
        f"SELECT o.*, depot FROM {ORDERS} o LEFT JOIN {SHIPMENTS} s USING (id)",
    ),
    "20M groups": (
        "query: {file: tenfold.csv}, "
        "for_each: [aggregate: {by: [id], fields: {units: {sum: Int(qty)}}, do: [write: {file: out.csv}]}]",
        f"SELECT id, sum(qty) AS units FROM {ORDERS} GROUP BY id",
    ),
}


def time_duckdb(bench: Bench, work: str) -> str:
    bench.clear()
    printed = subprocess.check_output([sys.executable, "-B", __file__, work], cwd=bench.folder, text=True)
    return printed.strip()


def checksum(bench: Bench) -> bytes:
    return subprocess.check_output(["cksum", "out.csv"], cwd=bench.folder)


def rows(bench: Bench) -> Iterator[Row]:
    for work, (its_flow, _) in WORK.items():
        if not bench.wants(work):
            continue
        bench.need("tenfold.csv", "shipments.csv")
        (in_memory,) = bench.in_turns(partial(bench.run, its_flow, "--memory", ROOMY))
        expected = checksum(bench)
        (spilled,) = bench.in_turns(partial(bench.run, its_flow, "--memory", LIMIT))
        if checksum(bench) != expected:
            sys.exit(f"{work}: the result changes with --memory")
        yield Row(
            f"{work} in {LIMIT}",
            f"{shown(spilled)}, {bench.peak()}",
            f"in memory {shown(in_memory)}, DuckDB {time_duckdb(bench, work)}",
            f"{spilled / in_memory:.2f} times as long as in memory",
        )


if __name__ == "__main__":
    duckdb.execute(f"SET enable_progress_bar = false; SET memory_limit = '{LIMIT}'")
    duckdb.execute("SET preserve_insertion_order = false")
    started = perf_counter()
    try:
        duckdb.execute(copy(WORK[sys.argv[1]][1]))
        print(shown(perf_counter() - started))
    except duckdb.OutOfMemoryException:
        print("runs out of memory")
