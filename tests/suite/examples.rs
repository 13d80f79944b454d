//! The apps in `examples/`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::Sandbox;
use crate::support::database::Database;
use crate::support::mock::{Mock, reply};
use crate::support::sandbox::project;

#[path = "../../examples/extend.rs"]
mod extend;

fn rows(sandbox: &Sandbox, sql: &str) -> Vec<String> {
    Database(format!("sqlite:{}", sandbox.path("out.db").display())).rows(sql)
}

#[test]
fn rivers() {
    let sandbox = Sandbox::with_example("rivers");
    let flow = sandbox.weir("run rivers.yaml --json").ends(0).flow();
    assert_eq!((&flow["source_rows"], &flow["error_rows"], &flow["warnings"]), (&json!(24), &json!(1), &json!(2)));
    assert_eq!(sandbox.read("out-peaks.csv").lines().nth(1), Some("Alder Bridge,131.7,8"));
    sandbox.weir("test").ends(0);
}

#[test]
fn nightly() {
    let sandbox = Sandbox::with_example("nightly");
    sandbox.weir("run nightly.yaml").ends(0);
    assert_eq!(rows(&sandbox, "select bad_rows from alerts"), ["1"]);
    sandbox.weir("run nightly.yaml --param most_bad_rows=0").ends(1).says("1 orders were refused");
}

#[test]
fn incremental() {
    let sandbox = Sandbox::with_example("incremental");
    sandbox.weir("run incremental.yaml").ends(0);
    sandbox.append("visits.csv", "2024-05-04,7\n");
    assert_eq!(sandbox.weir("run incremental.yaml --json").ends(0).flow()["target_rows"], 1);
    assert_eq!(rows(&sandbox, "select count(*) from visits"), ["4"]);
}

#[test]
fn review() {
    let sandbox = Sandbox::with_example("review");
    assert_eq!(sandbox.weir("run review.yaml --json").ends(0).flow()["exception_load_count"], 3);
    assert_eq!(rows(&sandbox, "select issues from review_queue"), ["no_price", "duplicate", "bad_code;no_price"]);
}

/// The figures are those of the tables that `benches/warehouse.sql` gives for the same input.
#[test]
fn warehouse() {
    let sandbox = Sandbox::with_example("warehouse");
    let input = project().join("examples/warehouse/input");
    let load = |batch: u32| {
        sandbox.weir(&format!("run warehouse.yaml --param input={} --param batch={batch}", input.display()))
    };
    load(1).ends(0);
    load(2).ends(0);
    load(2).says("the next batch to load is 3");
    load(3).ends(0);
    let tables = [
        ("dim_customer.parquet", "valid_to == null ? 0 : 1", "customer_key * tier", "47,22,2104"),
        ("dim_security.parquet", "valid_to == null ? 0 : 1", "security_key * dividend", "4,2,9.04"),
        ("dim_account.parquet", "valid_to == null ? 0 : 1", "account_key * customer_key + tax_status", "100,62,130610"),
        ("fact_trade", "account_key", "customer_key * security_key", "642,21674,23968"),
        ("fact_cash_balance", "account_key", "balance", "576,20099,25183552.18"),
        (
            "fact_market",
            "year_high - year_low",
            r#"DateDiff(year_high_day, day, "days") + 2 * DateDiff(year_low_day, day, "days")"#,
            "1060,18607.77,499289",
        ),
    ];
    for (table, first, second, expected) in tables {
        let fields = format!("rows: {{count: 1}}, first: {{sum: '{first}'}}, second: {{sum: '{second}'}}");
        let blocks = format!("aggregate: {{fields: {{{fields}}}, do: [write: {{file: sums.csv}}]}}");
        sandbox.write("sums.yaml", format!("flows: {{sums: {{query: {{file: out/{table}}}, for_each: [{blocks}]}}}}"));
        sandbox.weir("run sums.yaml").ends(0);
        assert_eq!(sandbox.read("sums.csv").lines().nth(1), Some(expected), "{table}");
    }
}

#[test]
fn sync_through_throttling_expired_tokens_and_dropped_connections() {
    let crm = Mock::start(|request, before| {
        let from = request.param("after").or(request.param("since")).unwrap_or(0);
        let results: Vec<_> = (from + 1..=40)
            .take(7)
            .map(|id| json!({"id": id, "name": format!("Company {id}"), "version": id}))
            .collect();
        match before % 4 {
            1 => reply(429, "Retry-After: 0\r\n", ""),
            2 => String::new(),
            _ => reply(200, "", json!({"results": results, "paging": {"next": (from + 7 < 40).then_some(from + 7)}})),
        }
    });
    let (accounts, tokens) = (Arc::new(Mutex::new(BTreeMap::new())), Mutex::new((0, 0)));
    let stored = accounts.clone();
    let billing = Mock::start(move |request, before| {
        let (token, uses) = &mut *tokens.lock().unwrap();
        if request.target() == "/token" {
            (*token, *uses) = (*token + 1, 0);
            return reply(200, "", json!({"access_token": format!("token-{token}"), "expires_in": 3600}));
        }
        *uses += 1;
        if request.header("authorization") != format!("Bearer token-{token}") || *uses > 20 {
            return reply(401, "", "");
        }
        let (mut stored, key) = (stored.lock().unwrap(), request.header("idempotency-key").to_owned());
        let number = stored.len();
        let number = *stored.entry(key).or_insert(number);
        if before % 9 == 4 { String::new() } else { reply(201, "", json!({"account": number})) }
    });
    let mut sandbox = Sandbox::with_example("sync");
    sandbox.env.extend([
        ("CRM_URL", crm.url),
        ("BILLING_URL", billing.url),
        ("CRM_TOKEN", "crm-token".into()),
        ("BILLING_SECRET", "billing-secret".into()),
    ]);
    for read in [40, 0] {
        assert_eq!(sandbox.weir("run sync.yaml --json").ends(0).flow()["source_rows"], read);
        assert_eq!(
            (rows(&sandbox, "select count(*), count(distinct account) from companies"), accounts.lock().unwrap().len()),
            (vec!["40|40".into()], 40)
        );
    }
}

#[test]
fn extend() {
    extend::main().unwrap();
}
