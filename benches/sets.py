"""The blocks over many records, as `engines.py` times them. The peers need not keep Weir's order of ties."""

import polars as pl

from workloads import Workload, copy, flow, scan, table, typing

TIMED = typing("placed_at")
PRICES = {"sku": "VARCHAR", "since": "TIMESTAMP", "list_price": "VARCHAR"}

SETS = {
    "lookup as of a time": Workload(
        ["orders.csv", "prices.csv"],
        flow(
            "orders.csv",
            "lookup: {as: p, file: prices.csv, match: {sku: sku}, as_of: {since: Timestamp(placed_at)}, first: true},"
            "set: {list_price: p.list_price}",
        ),
        # DuckDB takes an unsniffed file to be small, and would choose a nested loop that takes minutes.
        "SET asof_loop_join_threshold = 0;"
        + copy(
            f"SELECT o.*, list_price FROM {table('orders.csv', TIMED)} o "
            f"ASOF LEFT JOIN {table('prices.csv', PRICES)} p ON o.sku = p.sku AND placed_at >= since"
        ),
        lambda: (
            scan("orders.csv", TIMED)
            .join_asof(
                scan("prices.csv", PRICES), left_on="placed_at", right_on="since", by="sku", check_sortedness=False
            )
            .drop("since")
            .sink_csv("out.csv")
        ),
    ),
    "sort by two keys": Workload(
        ["orders.csv"],
        flow("orders.csv", "sort: [Text(country), Decimal(price) desc]"),
        copy(f"FROM {table('orders.csv', typing('price'))} ORDER BY country, price DESC"),
        lambda: (
            scan("orders.csv", typing("price")).sort(["country", "price"], descending=[False, True]).sink_csv("out.csv")
        ),
    ),
    "sort by a text": Workload(
        ["orders.csv"],
        flow("orders.csv", "sort: [Text(email)]"),
        copy(f"FROM {table('orders.csv', typing())} ORDER BY email"),
        lambda: scan("orders.csv", typing()).sort("email").sink_csv("out.csv"),
    ),
    "dedupe, the first of each": Workload(
        ["orders.csv"],
        flow("orders.csv", "dedupe: {by: [customer_id, country]}"),
        copy(
            f"SELECT DISTINCT ON (customer_id, country) * FROM {table('orders.csv', typing('id'))} "
            "ORDER BY customer_id, country, id"
        ),
        lambda: (
            scan("orders.csv", typing())
            .unique(["customer_id", "country"], keep="first", maintain_order=True)
            .sink_csv("out.csv")
        ),
    ),
    "dedupe, the latest of each": Workload(
        ["orders.csv"],
        flow("orders.csv", "dedupe: {by: [customer_id], keep: {max: Timestamp(placed_at)}}"),
        copy(
            f"SELECT DISTINCT ON (customer_id) * FROM {table('orders.csv', TIMED)} ORDER BY customer_id, placed_at DESC"
        ),
        lambda: (
            scan("orders.csv", TIMED)
            .group_by("customer_id")
            .agg(pl.all().max_by("placed_at"))
            .select(list(TIMED))
            .sink_csv("out.csv")
        ),
    ),
    "top 3 of each": Workload(
        ["orders.csv"],
        flow("orders.csv", "top: {n: 3, by: [sku], order_by: [Decimal(price) desc, Int(id)]}"),
        copy(
            f"FROM {table('orders.csv', typing('id', 'price'))} "
            "QUALIFY row_number() OVER (PARTITION BY sku ORDER BY price DESC, id) <= 3"
        ),
        lambda: (
            scan("orders.csv", typing("price"))
            .filter(pl.col("price").rank("ordinal", descending=True).over("sku") <= 3)
            .sink_csv("out.csv")
        ),
    ),
    "running total by key": Workload(
        ["orders.csv"],
        flow("orders.csv", "running: {by: [customer_id], fields: {spent: {sum: Decimal(price)}}}"),
        copy(
            "SELECT *, sum(price) OVER (PARTITION BY customer_id ORDER BY id ROWS UNBOUNDED PRECEDING) AS spent "
            f"FROM {table('orders.csv', typing('id', 'price'))}"
        ),
        lambda: (
            scan("orders.csv", typing("price"))
            .with_columns(spent=pl.col("price").cum_sum().over("customer_id"))
            .sink_csv("out.csv")
        ),
    ),
    "running values over a week": Workload(
        ["orders.csv"],
        flow(
            "orders.csv",
            "running: {by: [sku], over: 7d, at: Timestamp(placed_at), "
            "fields: {sold: {sum: Int(qty)}, most: {max: Int(qty)}}}",
        ),
        copy(
            "SELECT *, sum(qty) OVER week AS sold, max(qty) OVER week AS most "
            f"FROM {table('orders.csv', typing('placed_at', 'qty'))} "
            "WINDOW week AS (PARTITION BY sku ORDER BY placed_at RANGE INTERVAL 604799 SECONDS PRECEDING)"
        ),
        lambda: (
            scan("orders.csv", typing("placed_at", "qty"))
            .with_columns(
                sold=pl.col("qty").rolling_sum_by("placed_at", "7d").over("sku"),
                most=pl.col("qty").rolling_max_by("placed_at", "7d").over("sku"),
            )
            .sink_csv("out.csv")
        ),
    ),
    "count_distinct": Workload(
        ["orders.csv"],
        "query: {file: orders.csv}, for_each: [aggregate: {by: [country], "
        "fields: {buyers: {count_distinct: customer_id}}, do: [write: {file: out.csv}]}]",
        copy(
            f"SELECT country, count(DISTINCT customer_id) AS buyers FROM {table('orders.csv', typing())} GROUP BY ALL"
        ),
        lambda: (
            scan("orders.csv", typing())
            .group_by("country")
            .agg(buyers=pl.col("customer_id").n_unique())
            .sink_csv("out.csv")
        ),
    ),
    "a group for each record": Workload(
        ["orders.csv"],
        "query: {file: orders.csv}, for_each: [aggregate: {by: [id], "
        "fields: {units: {sum: Int(qty)}, orders: {count: 1}}, do: [write: {file: out.csv}]}]",
        copy(
            f"SELECT id, sum(qty) AS units, count(*) AS orders FROM {table('orders.csv', typing('qty'))} GROUP BY ALL"
        ),
        lambda: (
            scan("orders.csv", typing("qty"))
            .group_by("id")
            .agg(units=pl.col("qty").sum(), orders=pl.len())
            .sink_csv("out.csv")
        ),
    ),
    "unpivot": Workload(
        ["orders.csv"],
        "query: {file: orders.csv}, for_each: [unpivot: {fields: [qty, price, sku], name: name, value: value, "
        "do: [write: {file: out.csv, fields: [id, name, value]}]}]",
        copy(
            f"SELECT id, name, value FROM {table('orders.csv', typing())} "
            "UNPIVOT INCLUDE NULLS (value FOR name IN (qty, price, sku))"
        ),
        lambda: (
            scan("orders.csv", typing())
            .unpivot(["qty", "price", "sku"], index="id", variable_name="name")
            .sink_csv("out.csv")
        ),
    ),
}
