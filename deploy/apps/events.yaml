description: Keeps the latest event for each id
connections:
  bus: nats://nats:4222
  db: postgres://postgres:${env.PGPASSWORD}@postgres/postgres
flows:
  load:
    query: {connection: bus, stream: EVENTS, workers: many, types: {id: int, value: text}}
    tolerance: {errors: 100, per: 1h}
    for_each:
      - upsert: {connection: db, table: events, key: [id], fields: [value]}
