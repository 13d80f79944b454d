description: Loads sound products, and queues the others for review
connections: {db: "sqlite:out.db"}
flows:
  load:
    query: {file: products.csv}
    for_each:
      - exception:
          issues:
            bad_code: Len(code) != 4
            no_price: price == null
          unique: [code]
          to: {connection: db, table: review_queue}
      - upsert: {connection: db, table: products, key: [code]}
