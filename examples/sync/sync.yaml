description: Gives each new or changed company in a CRM an account in billing, and keeps the pairs
connections:
  crm:
    url: ${env.CRM_URL}
    auth: {bearer: "${env.CRM_TOKEN}"}
    rate: 50/s
  billing:
    url: ${env.BILLING_URL}
    auth:
      oauth2: {token_url: "${env.BILLING_URL}/token", client_id: weir, client_secret: "${env.BILLING_SECRET}"}
  db: sqlite:out.db
flows:
  companies:
    query:
      connection: crm
      get: /companies?since=${last_version}
      records: results
      page: {cursor: paging.next, param: after}
      types: {id: int, name: text, version: int}
    for_each:
      - request:
          connection: billing
          post: /accounts
          fields: [id, name]
          idempotency_key: id & "-" & version
          concurrency: 4
          as: made
      - upsert: {connection: db, table: companies, key: [id], fields: {name: name, account: Int(made.body.account)}}
      - output: {last_version: {max: version, persist: true, initial: 0}}
