//! `init`, `preview`, `test`, `graph`, `schema` and completions.

use crate::support::Sandbox;

#[test]
fn init_writes_apps_that_run_from_a_file_and_from_a_table() {
    let sandbox = Sandbox::new();
    sandbox.write("My Sales.csv", "Order No;zip;price;day\n1;00123;1.50;2024-05-01\n2;45000;20.00;2024-05-02\n");
    crate::support::sandbox::Done::of(sandbox.command("init --to sqlite:shop.db -o in.yaml").arg("My Sales.csv"))
        .ends(0);
    let app = sandbox.read("in.yaml");
    assert!(
        app.contains("\"Order No\": int")
            && app.contains("price: \"decimal(18,2)\"")
            && app.contains("day: date")
            && !app.contains("zip:"),
        "{app}"
    );
    sandbox.weir("run in.yaml").ends(0);
    sandbox.weir("init sqlite:shop.db --table my_sales --to back.csv").ends(0);
    sandbox.weir("run my_sales.yaml").ends(0);
    assert_eq!(sandbox.read("back.csv"), sandbox.read("My Sales.csv").replace(';', ","));
    sandbox.weir("init back.csv -o in.yaml").ends(2).says("exists already");
    sandbox.weir("init").ends(0);
    sandbox.weir("run orders.yaml").ends(0).says("3 target rows");
}

#[test]
fn preview_shows_rows_and_a_records_way_and_writes_nothing() {
    let sandbox = Sandbox::with_flow(
        "db: 'sqlite:x.db'",
        "query: {file: in.csv}, for_each: [set: {qty: qty * 2},
        {if: qty > 3, then: [{label: Keep, insert: {connection: db, table: big}}], else: [write: {file: small.csv}]}]",
    );
    sandbox.write("in.csv", "qty\n1\n2\nx\n9\n");
    sandbox
        .weir("preview app.yaml --limit 3")
        .ends(0)
        .says("Keep would get 1 row\nqty\n4\n")
        .says("small.csv would get 1 row")
        .says("in.csv line 4");
    assert_eq!(
        sandbox.weir("preview app.yaml --record 2").ends(0).out,
        "record 2\n    qty = \"2\"\nset\n    qty = 4 (was \"2\")\nif\n  then: Keep\n"
    );
    sandbox.weir("preview app.yaml --record 5").ends(2).says("ends after 4 records");
    assert_eq!(sandbox.path("").read_dir().unwrap().count(), 2);
}

#[test]
fn users_tests_need_no_server_and_show_a_diff() {
    let sandbox = Sandbox::with_flow("db: '${env.UNSET}', api: '${env.UNSET}'", "query: {connection: db, table: orders}, tolerance: {errors: 1}, for_each: [
        filter: day > $last, lookup: {as: c, connection: db, table: customers, match: {id: customer}, required: true},
        request: {connection: api, get: '/rates/{c.currency}', as: rate},
        upsert: {connection: db, table: totals, key: [id], fields: {total: 'Info(c.currency, amount * rate.body.value)', on: Today()}},
        output: {last: {max: day, persist: true}}]");
    let given = "state: {last: 2024-01-01}, now: 2024-06-01, lookups: {c: [{id: 1, currency: EUR}]}, replies: {rate: {value: 2}},
        rows: [{id: 1, customer: 1, amount: 5, day: 2024-01-01}, {id: 2, customer: 1, amount: 1.25, day: 2024-01-02}, {id: 3, customer: 9, amount: 1, day: 2024-01-03}]";
    let expect = "{targets: {totals: [{id: 2, total: 2.50, on: 2024-06-01}]}, log: [info 2 EUR], errors: {3: no match}, outputs: {last: 2024-01-02, source_rows: 3}}";
    sandbox.write(
        "app.test.yaml",
        format!(
            "tests: [{{name: right, {given}, expect: {expect}}}, {{name: <wrong>, {given}, expect: {}}}]",
            expect.replace("2.50", "3")
        ),
    );
    sandbox.weir("test --only right").ends(0).says("1 passed, 0 failed");
    sandbox
        .weir("test app.yaml --junit report.xml")
        .ends(1)
        .says("- {\"id\":2,\"total\":3,")
        .says("+ {\"id\":2,\"total\":2.5,");
    assert!(
        sandbox.read("report.xml").contains("tests=\"2\" failures=\"1\"")
            && sandbox.read("report.xml").contains("&lt;wrong&gt;")
    );
}

#[test]
fn a_graph_keeps_users_text_as_text() {
    let sandbox = Sandbox::with_flow(
        "",
        "query: {file: in.csv}, for_each: [{label: 'a \"<b>\"', if: x > 1, then: [exit: {}]}, write: {file: out.csv}]",
    );
    sandbox
        .weir("graph app.yaml --flow load")
        .ends(0)
        .says("n3{\"a #34;#60;b#62;#34;: x #62; 1\"}")
        .says("n3 -->|\"else\"| n5");
}

#[test]
fn the_schema_has_every_block_and_completions_every_command() {
    let sandbox = Sandbox::new();
    let schema: serde_json::Value = serde_json::from_str(&sandbox.weir("schema").ends(0).out).unwrap();
    assert_eq!(schema["definitions"]["block"]["anyOf"].as_array().unwrap().len(), weirflow::registry().blocks.len());
    sandbox.weir("completions bash").ends(0).says("replay");
}

#[test]
fn a_test_of_json_rows_ends_as_a_run_of_them_does() {
    let all_rows = [
        r#"{"a": 1}|{"a": 2, "b": 3}"#,
        r#"{"a": 1}|{"a": 2, "A": 3}"#,
        r#"{"a": 1, "b": null}|{"b": 2}"#,
        r#"{"a": "NA"}|{"a": "1,5"}"#,
    ];
    let all_blocks = [
        "write: {file: from_json.csv}",
        "write: {file: out.jsonl}",
        "write: {file: out.csv, fields: {b: b}}",
        "write: {file: out.csv, fields: {twice: a * 2}}",
        "insert: {connection: db, table: made}",
    ];
    for (rows, block) in all_rows.iter().flat_map(|rows| all_blocks.map(|block| (rows, block))) {
        let sandbox = Sandbox::new();
        let query = "{file: '${input}', nulls: [NA], decimal: ','}";
        let flow = format!("{{query: {query}, tolerance: {{errors: 9}}, for_each: [{block}]}}");
        sandbox.write(
            "app.yaml",
            format!("params: {{input: in.jsonl}}\nconnections: {{db: 'sqlite:x.db'}}\nflows: {{load: {flow}}}"),
        );
        sandbox.write("in.jsonl", rows.replace('|', "\n"));
        let ran = sandbox.run().flow();
        let outputs = ["target_rows", "error_rows", "warnings"].map(|name| format!("{name}: {}", ran[name])).join(", ");
        let expect = format!("{{status: {}, outputs: {{{outputs}}}}}", ran["status"]);
        sandbox.write(
            "app.test.yaml",
            format!("tests: [{{name: same, rows: [{}], expect: {expect}}}]", rows.replace('|', ", ")),
        );
        let tested = sandbox.weir("test");
        assert_eq!(tested.code, Some(0), "{rows} {block}: {}{}", tested.out, tested.said);
    }
}

#[test]
fn a_test_sees_the_later_keys_that_a_json_target_gets() {
    let sandbox =
        Sandbox::with_flow("", "query: {file: in.jsonl}, for_each: [set: {a: a * 2}, write: {file: out.jsonl}]");
    let rows = "rows: [{a: 1}, {a: 2, b: [x]}, {a: 3, c: text}]";
    let expected = "[{a: 2, b: null}, {a: 4, b: [x]}, {a: 6, b: null, c: text}]";
    sandbox.write(
        "app.test.yaml",
        format!("tests: [{{name: keys, {rows}, expect: {{targets: {{out.jsonl: {expected}}}}}}}]"),
    );
    sandbox.weir("test").ends(0);
}
