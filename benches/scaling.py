"""Small jobs, large jobs, more lanes, and the share that only one thread can do."""

import subprocess
from collections.abc import Iterator
from functools import partial

from bench import Bench, Row, shown
from workloads import TRANSFORM_BLOCKS, flow

MILLER = """mlr --csv --infer-none filter '$status != "cancelled"' then put '$email = tolower($email); $country = toupper($country);
    $total = int($qty) * float($price); $size = $total >= 1000 ? "large" : "small"' thousand.csv > out.csv"""
USUAL = flow("orders.csv", TRANSFORM_BLOCKS)


def exiting(file: str) -> str:
    return flow(file, "{if: RECNUM() > 275, then: [exit: {}]}")


def rows(bench: Bench) -> Iterator[Row]:
    bench.need("orders.csv", "thousand.csv")
    often = Bench(bench.weir, bench.folder, bench.rounds * 8, bench.only)
    if bench.wants(work := "A 1,000-row job"):
        plain = often.command(flow("thousand.csv", TRANSFORM_BLOCKS))[:3]
        theirs, ours = often.in_turns(
            partial(bench.timed, ["sh", "-c", f"exec {MILLER}"]),
            partial(bench.timed, ["sh", "-c", 'exec "$@"', "-", *plain]),
        )
        yield Row(work, shown(ours), f"Miller {shown(theirs)}", f"{theirs / ours:.2f}x")
    if bench.wants(work := "Ten times the rows"):
        bench.need("tenfold.csv")
        usual, ours = bench.in_turns(
            partial(bench.run, USUAL), partial(bench.run, flow("tenfold.csv", TRANSFORM_BLOCKS))
        )
        yield Row(
            work, f"{shown(ours)}, {bench.peak()}", f"usual size {shown(usual)}", f"{ours / usual:.1f} times as long"
        )
    if bench.wants(work := "An exit at record 275 of 2 GB"):
        bench.need("tenfold.csv")
        small, ours = often.in_turns(
            partial(bench.run, exiting("thousand.csv")), partial(bench.run, exiting("tenfold.csv"))
        )
        yield Row(work, shown(ours), f"of 1,000 rows {shown(small)}", f"{ours / small:.2f} times as long")
    if bench.wants(work := "Two lanes"):

        def on_one_core() -> float:
            bench.clear()
            return bench.timed(["taskset", "-c", "0", *bench.command(USUAL, "--threads", "1")])

        one, two = bench.in_turns(on_one_core, partial(bench.run, USUAL, "--threads", "2"))
        yield Row(work, shown(two), f"one lane on one core {shown(one)}", f"{one / two:.2f}x")
    if bench.wants(work := "A million children of one record"):
        (bench.folder / "children.jsonl").write_text(f'{{"xs": {list(range(1_000_000))}}}\n')
        children = "query: {file: children.jsonl}, for_each: [for_each_child: {in: xs, as: x, do: [write: {file: out.csv, fields: {x: x}}]}]"
        yield Row(
            work, f"{shown(bench.run(children))}, {bench.peak()}", "none", f"{bench.report()['target_rows']:,} rows"
        )
    if bench.wants(work := "A workflow of 100 tiny flows"):
        (bench.folder / "tiny.csv").write_text("n\n1\n")
        flows = ", ".join(f"f{at}: {{{flow('tiny.csv', '', f'out{at}.csv')}}}" for at in range(100))
        (bench.folder / "app.yaml").write_text(f"flows: {{{flows}}}")
        (ours,) = bench.in_turns(partial(bench.timed, [bench.weir, "run", "app.yaml"]))
        yield Row(work, shown(ours), "none", f"{shown(ours / 100)} each")
    if bench.wants(work := "`weir log` of a million entries"):
        bench.run("query: {file: orders.csv}, for_each: [{if: RECNUM() <= 1000000, then: [log: {warning: id}]}]")
        (ours,) = bench.in_turns(partial(bench.timed, [bench.weir, "log", "app.yaml", "--level", "error"]))
        (first,) = bench.in_turns(partial(bench.timed, ["sh", "-c", '"$0" log app.yaml | head', bench.weir]))
        assert subprocess.check_output([bench.weir, "log", "app.yaml"], cwd=bench.folder).count(b"\n") > 1_000_000
        yield Row(work, f"{shown(ours)} to filter all", "none", f"{shown(first)} to the first lines")
