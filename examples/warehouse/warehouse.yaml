description: Loads one batch of a brokerage's exports into a star schema of Parquet files
params: {batch: 1, input: input}
flows:
  begin:
    description: Balances are carried from run to run, so each batch must be loaded once, and in order
    query: {file: "${input}/batch${batch}/batch.txt", delimiter: "|", types: {batch: int}}
    for_each:
      - if: batch != $last_batch + 1
        then: [log: {error: '"the next batch to load is " & ($last_batch + 1)'}]
      - output: {last_batch: {max: batch, persist: true, initial: 0}}

  # Versions. Each batch adds a file of them, with their surrogate keys.

  customer_versions:
    description: An empty field keeps its earlier value
    query:
      file: "${input}/batch${batch}/customers.txt"
      delimiter: "|"
      types: {changed_at: timestamp, customer_id: int, name: text, email: text, city: text, tier: int, status: text}
    for_each:
      - running:
          by: [customer_id]
          persist: true
          fields: {name: {last: name}, email: {last: email}, city: {last: city}, tier: {last: tier}, status: {last: status}}
      - running: {persist: true, fields: {customer_key: {count: customer_id}}}
      - rename: {changed_at: valid_from}
      - write:
          file: out/stage/customer_versions/batch${batch}.parquet
          fields: [customer_key, customer_id, name, email, city, tier, status, valid_from]

  security_versions:
    query:
      file: "${input}/batch${batch}/securities.txt"
      delimiter: "|"
      types: {changed_on: date, symbol: text, name: text, exchange: text, dividend: "decimal(10,2)"}
    for_each:
      - running:
          by: [symbol]
          persist: true
          fields: {name: {last: name}, exchange: {last: exchange}, dividend: {last: dividend}}
      - running: {persist: true, fields: {security_key: {count: symbol}}}
      - rename: {changed_on: valid_from}
      - write:
          file: out/stage/security_versions/batch${batch}.parquet
          fields: [security_key, symbol, name, exchange, dividend, valid_from]

  account_changes:
    description: An account gets a new version when it changes itself
    query:
      file: "${input}/batch${batch}/accounts.txt"
      delimiter: "|"
      types: {changed_at: timestamp, account_id: int, customer_id: int, description: text, tax_status: int, status: text}
    for_each:
      - set: {is_opening: customer_id != null}
      - running:
          by: [account_id]
          persist: true
          fields:
            customer_id: {last: customer_id}
            description: {last: description}
            tax_status: {last: tax_status}
            status: {last: status}
      - write: {file: "out/stage/account_changes/batch${batch}.parquet"}
      - write: {file: out/stage/account_events/own.parquet, fields: [account_id, changed_at]}

  account_owner_changes:
    description: It also gets one when its customer changes
    query: {file: "out/stage/customer_versions/batch${batch}.parquet"}
    for_each:
      - fetch:
          as: account
          file: out/stage/account_changes/*.parquet
          match: {customer_id: customer_id, is_opening: true}
          do:
            - filter: account.changed_at < valid_from
            - write:
                file: out/stage/account_events/owner.parquet
                fields: {account_id: account.account_id, changed_at: valid_from}

  account_versions:
    query: {file: out/stage/account_events/*.parquet}
    for_each:
      - sort: [changed_at, account_id]
      - dedupe: {by: [changed_at, account_id]}
      - running: {persist: true, fields: {account_key: {count: account_id}}}
      - lookup:
          as: account
          file: out/stage/account_changes/*.parquet
          match: {account_id: account_id}
          as_of: {changed_at: changed_at}
          required: true
      - lookup:
          as: customer
          file: out/stage/customer_versions/*.parquet
          match: {customer_id: account.customer_id}
          as_of: {valid_from: changed_at}
          required: true
      - write:
          file: out/stage/account_versions/batch${batch}.parquet
          fields:
            account_key: account_key
            account_id: account_id
            customer_id: account.customer_id
            customer_key: customer.customer_key
            description: account.description
            tax_status: account.tax_status
            status: account.status
            valid_from: changed_at

  # Dimensions. Each version ends when the next one starts.

  dim_customer:
    query: {file: out/stage/customer_versions/*.parquet}
    for_each:
      - sort: [customer_key desc]
      - running: {by: [customer_id], fields: {valid_to: {previous: valid_from}}}
      - write: {file: out/dim_customer.parquet}

  dim_security:
    query: {file: out/stage/security_versions/*.parquet}
    for_each:
      - sort: [security_key desc]
      - running: {by: [symbol], fields: {valid_to: {previous: valid_from}}}
      - write: {file: out/dim_security.parquet}

  dim_account:
    query: {file: out/stage/account_versions/*.parquet}
    for_each:
      - sort: [account_key desc]
      - running: {by: [account_id], fields: {valid_to: {previous: valid_from}}}
      - write: {file: out/dim_account.parquet}

  # Facts. Each names the versions that were in force at its time.

  fact_trade:
    query:
      file: "${input}/batch${batch}/trades.txt"
      delimiter: "|"
      types:
        trade_id: int
        traded_at: timestamp
        account_id: int
        symbol: text
        side: text
        quantity: int
        price: decimal(10,2)
        fee: decimal(10,2)
    for_each:
      - lookup:
          as: account
          file: out/dim_account.parquet
          match: {account_id: account_id}
          as_of: {valid_from: traded_at}
          required: true
      - lookup:
          as: security
          file: out/dim_security.parquet
          match: {symbol: symbol}
          as_of: {valid_from: DateOf(traded_at)}
          required: true
      - write:
          file: out/fact_trade/batch${batch}.parquet
          fields:
            trade_id: trade_id
            traded_at: traded_at
            account_key: account.account_key
            customer_key: account.customer_key
            security_key: security.security_key
            side: side
            quantity: quantity
            price: price
            fee: fee

  fact_cash_balance:
    description: Each account's balance at the end of each day on which it moved
    query:
      file: "${input}/batch${batch}/cash.txt"
      delimiter: "|"
      types: {posted_at: timestamp, account_id: int, amount: "decimal(12,2)"}
    for_each:
      - running: {by: [account_id], persist: true, fields: {balance: {sum: amount}}}
      - dedupe: {by: [account_id, DateOf(posted_at)], keep: last}
      - lookup:
          as: account
          file: out/dim_account.parquet
          match: {account_id: account_id}
          as_of: {valid_from: posted_at}
          required: true
      - write:
          file: out/fact_cash_balance/batch${batch}.parquet
          fields:
            day: DateOf(posted_at)
            account_key: account.account_key
            customer_key: account.customer_key
            balance: balance

  fact_market:
    description: Each day's prices, with the highest and lowest of the last 52 weeks and the days on which they were first reached
    query:
      file: "${input}/batch${batch}/prices.txt"
      delimiter: "|"
      types: {day: date, symbol: text, close: "decimal(10,2)", high: "decimal(10,2)", low: "decimal(10,2)", volume: int}
    for_each:
      - running:
          by: [symbol]
          over: 52w
          at: day
          persist: true
          fields:
            year_high: {max: high}
            year_high_day: {max: high, give: day}
            year_low: {min: low}
            year_low_day: {min: low, give: day}
      - lookup:
          as: security
          file: out/dim_security.parquet
          match: {symbol: symbol}
          as_of: {valid_from: day}
          required: true
      - write:
          file: out/fact_market/batch${batch}.parquet
          fields:
            day: day
            security_key: security.security_key
            close: close
            high: high
            low: low
            volume: volume
            dividend_yield: Float(security.dividend) / Float(close)
            year_high: year_high
            year_high_day: year_high_day
            year_low: year_low
            year_low_day: year_low_day

workflow:
  - run: begin
  - command:
      - mkdir
      - -p
      - out/stage/customer_versions
      - out/stage/security_versions
      - out/stage/account_changes
      - out/stage/account_events
      - out/stage/account_versions
      - out/fact_trade
      - out/fact_cash_balance
      - out/fact_market
  - run: customer_versions
  - run: security_versions
  - run: account_changes
  - run: account_owner_changes
  - run: account_versions
  - run: dim_customer
  - run: dim_security
  - run: dim_account
  - run: fact_trade
  - run: fact_cash_balance
  - run: fact_market
