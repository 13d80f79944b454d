description: Cleans river gauge readings and finds each station's peak
params:
  input: readings.csv
  limit: 100
flows:
  load:
    query:
      file: ${input}
      types: {Date: date, Flow: decimal}
    tolerance: {errors: 5}
    for_each:
      - label: Find the station
        lookup: {as: station, file: stations.csv, match: {Code: Station}, required: true}
      - set: {Name: station.Name}
      - label: In flood?
        description: A flow above the limit is worth a look.
        if: Flow > $limit
        then:
          - log: {warning: 'Name & " is high: " & Flow'}
          - write: {file: out-floods.csv}
        else:
          - write: {file: out-usual.csv}
      - aggregate:
          by: [Name]
          fields: {Peak: {max: Flow}, Readings: {count: Flow}}
          do:
            - write: {file: out-peaks.csv}
      - output: {last_day: {max: Date}}
