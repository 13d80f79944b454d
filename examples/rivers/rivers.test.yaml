tests:
  - name: a high flow is a flood, and an unknown station is an error row
    params: {limit: 50}
    rows:
      - {Station: AB, Date: 2024-03-01, Flow: 50}
      - {Station: AB, Date: 2024-03-02, Flow: 50.1}
      - {Station: XX, Date: 2024-03-03, Flow: 1}
    lookups:
      station: [{Code: AB, Name: Alder Bridge}]
    expect:
      targets:
        out-floods.csv: [{Date: 2024-03-02}]
        out-peaks.csv: [{Name: Alder Bridge, Peak: 50.1, Readings: 2}]
      log: ["warning 2 Alder Bridge is high: 50.1"]
      errors: {3: no match}
      outputs: {last_day: 2024-03-02}
