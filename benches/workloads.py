"""Each piece of work as a flow of Weir's, as DuckDB's SQL, and as Polars' query.

The peers get their schemas, so they sniff nothing, and read as text any field that is only passed on.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import polars as pl

Columns = dict[str, str]
TYPED = {
    "id": "BIGINT",
    "placed_at": "TIMESTAMP",
    "customer_id": "BIGINT",
    **dict.fromkeys(["name", "email", "country", "zip", "sku"], "VARCHAR"),
    "qty": "BIGINT",
    "price": "DECIMAL(10,2)",
    "status": "VARCHAR",
    "note": "VARCHAR",
}
POLARS_TYPES = {
    "BIGINT": pl.Int64(),
    "TIMESTAMP": pl.Datetime(),
    "VARCHAR": pl.String(),
    "DECIMAL(10,2)": pl.Decimal(10, 2),
}
TYPES = "types: {id: int, placed_at: timestamp, customer_id: int, qty: int, price: 'decimal(10,2)'}"


def typing(*names: str) -> Columns:
    return {name: kind if name in names else "VARCHAR" for name, kind in TYPED.items()}


def table(file: str, columns: Columns) -> str:
    ending = ", new_line = '\\r\\n'" if file == "quoted.csv" else ""
    return f"read_csv('{file}', header = true, auto_detect = false, quote = '\"', escape = '\"', columns = {columns}{ending})"


def scan(file: str, columns: Columns) -> pl.LazyFrame:
    return pl.scan_csv(file, schema={name: POLARS_TYPES[kind] for name, kind in columns.items()})


@dataclass
class Workload:
    inputs: list[str]
    flow: str
    duckdb: str
    polars: Callable[[], object]


PRICED = typing("qty", "price")
ORDERS = table("orders.csv", PRICED)
TOTAL = (pl.col("qty") * pl.col("price")).alias("total")
TRANSFORM_BLOCKS = """filter: status != "cancelled",
    set: {email: Lower(email), country: Upper(country), total: qty * price, size: 'total >= 1000 ? "large" : "small"'}"""
TRANSFORM_SQL = """SELECT * REPLACE (lower(email) AS email, upper(country) AS country), qty * price AS total,
    if(total >= 1000, 'large', 'small') AS size FROM {} WHERE status != 'cancelled'"""


def flow(file: str, blocks: str, to: str = "out.csv", settings: str = "") -> str:
    return f"query: {{file: '{file}', {settings}}}, for_each: [{blocks}{',' if blocks else ''} write: {{file: {to}}}]"


def copy(select: str, to: str = "out.csv") -> str:
    return f"COPY ({select}) TO '{to}'"


def transformed(frame: pl.LazyFrame) -> pl.LazyFrame:
    size = pl.when(TOTAL >= 1000).then(pl.lit("large")).otherwise(pl.lit("small"))
    cased = [pl.col("email").str.to_lowercase(), pl.col("country").str.to_uppercase()]
    return frame.filter(pl.col("status") != "cancelled").with_columns(*cased, TOTAL, size=size)


def transform(file: str, *inputs: str) -> Workload:
    sql = copy(TRANSFORM_SQL.format(table(file, PRICED)))
    return Workload(
        list(inputs or [file]),
        flow(file, TRANSFORM_BLOCKS),
        sql,
        lambda: transformed(scan(file, PRICED)).sink_csv("out.csv"),
    )


def route() -> None:
    frame = scan("orders.csv", PRICED).with_columns(TOTAL)
    sides = {"out.csv": pl.col("total") >= 1000, "out-small.csv": pl.col("total") < 1000}
    pl.collect_all([frame.filter(test).sink_csv(file, lazy=True) for file, test in sides.items()], engine="streaming")


def shaped(file: str, columns: Columns, formula: str, sql: str, expression: pl.Expr) -> Workload:
    """Adds one computed field to a file of another shape."""
    return Workload(
        [file],
        flow(file, f"set: {{added: '{formula}'}}"),
        copy(f"SELECT *, {sql} AS added FROM {table(file, columns)}"),
        lambda: scan(file, columns).with_columns(added=expression).sink_csv("out.csv"),
    )


def grouped(keys: list[str]) -> Workload:
    by = ", ".join(keys)
    fields = "{total: {sum: qty * price}, orders: {count: 1}}"
    return Workload(
        ["orders.csv"],
        f"query: {{file: orders.csv}}, for_each: [aggregate: {{by: [{by}], fields: {fields}, do: [write: {{file: out.csv}}]}}]",
        copy(f"SELECT {by}, sum(qty * price) AS total, count(*) AS orders FROM {ORDERS} GROUP BY ALL"),
        lambda: scan("orders.csv", PRICED).group_by(keys).agg(TOTAL.sum(), orders=pl.len()).sink_csv("out.csv"),
    )


def formulas(step: int) -> list[tuple[str, str, pl.Expr]]:
    at, pattern = pl.col("placed_at"), f"{step}[0-9]+"
    return [
        (f'DateAdd(placed_at, {step}, "day")', f"placed_at + INTERVAL {step} DAY", at + pl.duration(days=step)),
        (f"Month(placed_at) + {step}", f"month(placed_at) + {step}", at.dt.month() + step),
        (
            f'FormatDate(placed_at, "%d.%m.%Y/{step}")',
            f"strftime(placed_at, '%d.%m.%Y/{step}')",
            at.dt.strftime(f"%d.%m.%Y/{step}"),
        ),
        (
            f'RegexMatch(email, "{pattern}@")',
            f"regexp_matches(email, '{pattern}@')",
            pl.col("email").str.contains(f"{pattern}@"),
        ),
        (
            f'RegexReplace(sku, "{pattern}", "x")',
            f"regexp_replace(sku, '{pattern}', 'x', 'g')",
            pl.col("sku").str.replace_all(pattern, "x"),
        ),
        (f"qty * price + {step}", f"qty * price + {step}", TOTAL + step),
    ]


FORMULAS = {f"f{at}": ways for at, ways in enumerate(ways for step in range(1, 6) for ways in formulas(step))}
DATED = typing("placed_at", "qty", "price")
LEVELS = range(10, 0, -1)
CUSTOMERS = dict.fromkeys(["customer_id", "segment", "region"], "VARCHAR")
JSON_COLUMNS = {**TYPED, "placed_at": "VARCHAR"}
WORKLOADS = {
    "transform": transform("orders.csv"),
    "route": Workload(
        ["orders.csv"],
        "query: {file: orders.csv}, for_each: [set: {total: qty * price},"
        "{if: total >= 1000, then: [write: {file: out.csv}], else: [write: {file: out-small.csv}]}]",
        f"CREATE TEMP TABLE t AS SELECT *, qty * price AS total FROM {ORDERS};"
        f"{copy('FROM t WHERE total >= 1000')}; {copy('FROM t WHERE total < 1000', 'out-small.csv')}",
        route,
    ),
    "outputs": Workload(
        ["orders.csv"],
        """query: {file: orders.csv},
        for_each: [filter: status == "paid", output: {total: {sum: qty * price}, latest: {max: Timestamp(placed_at)}}]""",
        copy(
            f"SELECT sum(qty * price) AS total, max(placed_at::TIMESTAMP) AS latest FROM {ORDERS} WHERE status = 'paid'"
        ),
        lambda: (
            scan("orders.csv", DATED)
            .filter(pl.col("status") == "paid")
            .select(TOTAL.sum(), latest=pl.col("placed_at").max())
            .sink_csv("out.csv")
        ),
    ),
    "lookup": Workload(
        ["orders.csv", "customers.csv"],
        flow(
            "orders.csv",
            "lookup: {as: c, file: customers.csv, match: {customer_id: customer_id}}, set: {segment: c.segment, region: c.region}",
        ),
        copy(
            f"SELECT o.*, segment, region FROM {table('orders.csv', typing())} o LEFT JOIN {table('customers.csv', CUSTOMERS)} USING (customer_id)"
        ),
        lambda: (
            scan("orders.csv", typing())
            .join(scan("customers.csv", CUSTOMERS), on="customer_id", how="left", maintain_order="left")
            .sink_csv("out.csv")
        ),
    ),
    "jsonl": Workload(
        ["orders.jsonl"],
        flow("orders.jsonl", TRANSFORM_BLOCKS, "out.jsonl"),
        copy(
            TRANSFORM_SQL.format(f"read_json('orders.jsonl', format = 'newline_delimited', columns = {JSON_COLUMNS})"),
            "out.jsonl",
        ),
        lambda: transformed(
            pl.scan_ndjson(
                "orders.jsonl",
                schema={**{name: POLARS_TYPES[kind] for name, kind in JSON_COLUMNS.items()}, "price": pl.Float64()},
            )
        ).sink_ndjson("out.jsonl"),
    ),
    "parquet": Workload(
        ["orders.csv"],
        flow("orders.csv", "", "out.parquet", TYPES),
        copy(f"FROM {table('orders.csv', TYPED)}", "out.parquet") + " (COMPRESSION snappy)",
        lambda: scan("orders.csv", TYPED).sink_parquet("out.parquet", compression="snappy"),
    ),
    "200 columns": shaped(
        "wide.csv",
        {f"c{at}": "BIGINT" if at in (7, 150) else "VARCHAR" for at in range(200)},
        "c7 + c150",
        "c7 + c150",
        pl.col("c7") + pl.col("c150"),
    ),
    "3 short columns": shaped(
        "narrow.csv", {"a": "BIGINT", "b": "BIGINT", "c": "VARCHAR"}, "a + b", "a + b", pl.col("a") + pl.col("b")
    ),
    "every field quoted, CRLF": transform("quoted.csv"),
    "long text with line breaks": shaped(
        "prose.csv",
        {"id": "VARCHAR", "grade": "BIGINT", "body": "VARCHAR"},
        "grade * 2",
        "grade * 2",
        pl.col("grade") * 2,
    ),
    "mostly non-ASCII": shaped(
        "world.csv",
        dict.fromkeys(["id", "city", "street"], "VARCHAR"),
        "Upper(city)",
        "upper(city)",
        pl.col("city").str.to_uppercase(),
    ),
    "2,000 small files": transform("small/*.csv", "small"),
    "gzip input": transform("orders.csv.gz", "orders.csv", "orders.csv.gz"),
    "Parquet to CSV": Workload(
        ["orders.parquet"],
        flow("orders.parquet", ""),
        copy("FROM 'orders.parquet'"),
        lambda: pl.scan_parquet("orders.parquet").sink_csv("out.csv"),
    ),
    "CSV to JSON Lines": Workload(
        ["orders.csv"],
        flow("orders.csv", "", "out.jsonl"),
        copy(f"FROM {table('orders.csv', typing())}", "out.jsonl"),
        lambda: scan("orders.csv", typing()).sink_ndjson("out.jsonl"),
    ),
    "every column typed": Workload(
        ["orders.csv"],
        flow(
            "orders.csv",
            "",
            "out.csv",
            TYPES.replace("}", "".join(f", {name}: text" for name in TYPED if TYPED[name] == "VARCHAR") + "}"),
        ),
        copy(f"FROM {table('orders.csv', TYPED)}"),
        lambda: scan("orders.csv", TYPED).sink_csv("out.csv"),
    ),
    "30 formulas": Workload(
        ["orders.csv"],
        flow(
            "orders.csv",
            "set: {" + ", ".join(f"{name}: '{ways[0]}'" for name, ways in FORMULAS.items()) + "}",
            settings="types: {placed_at: timestamp}",
        ),
        copy(
            f"SELECT *, {', '.join(f'{ways[1]} AS {name}' for name, ways in FORMULAS.items())} FROM {table('orders.csv', DATED)}"
        ),
        lambda: (
            scan("orders.csv", DATED)
            .with_columns(**{name: ways[2] for name, ways in FORMULAS.items()})
            .sink_csv("out.csv")
        ),
    ),
    "`if` ten deep": Workload(
        ["orders.csv"],
        flow(
            "orders.csv",
            reduce(
                lambda inner, n: f"{{if: qty > {n}, then: [{inner}], else: [set: {{band: {n}}}]}}",
                LEVELS,
                "set: {band: 0}",
            ),
        ),
        copy(
            f"SELECT *, {reduce(lambda inner, n: f'if(qty > {n}, {inner}, {n})', LEVELS, '0')} AS band FROM {table('orders.csv', typing('qty'))}"
        ),
        lambda: (
            scan("orders.csv", typing("qty"))
            .with_columns(
                band=reduce(lambda inner, n: pl.when(pl.col("qty") > n).then(inner).otherwise(n), LEVELS, pl.lit(0))
            )
            .sink_csv("out.csv")
        ),
    ),
    "`aggregate`, 8 groups": grouped(["country"]),
    "`aggregate`, 1.1 million groups": grouped(["customer_id", "qty"]),
}
