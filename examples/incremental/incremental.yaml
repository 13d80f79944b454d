description: Loads only the days after the last one that was loaded
connections: {db: "sqlite:out.db"}
flows:
  load:
    query: {file: visits.csv, types: {day: date, visits: int}}
    for_each:
      - filter: day > $last_day
      - insert: {connection: db, table: visits}
      - output: {last_day: {max: day, persist: true, initial: 2000-01-01}}
