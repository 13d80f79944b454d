description: Loads the day's orders, and branches on how many were refused
schedule: {cron: 30 2 * * *, zone: Europe/Berlin}
params: {most_bad_rows: 2}
variables: {bad_rows: 0}
connections: {db: "sqlite:out.db"}
flows:
  load:
    query: {file: orders.csv, types: {id: int, qty: int, price: "decimal(10,2)"}}
    tolerance: {errors: unlimited}
    for_each:
      - set: {total: qty * price}
      - upsert: {connection: db, table: orders, key: [id]}
workflow:
  - sql: {connection: db, sql: "create table if not exists alerts (bad_rows integer)"}
  - run: load
    assign: {bad_rows: error_rows}
    retry: {times: 2, wait: 1m}
  - exclusive:
      - when: $bad_rows > $most_bad_rows
        do:
          - terminate: ${bad_rows} orders were refused
      - when: $bad_rows > 0
        do:
          - sql: {connection: db, sql: "insert into alerts values ($bad_rows)"}
      - default: []
