//! `weir init`.

use std::io::Write;
use std::path::{Path, PathBuf};

use weir_expr::{Decimal, Type, Value, json};
use weir_runtime::{Cancel, OrFault, Secrets, Settings};

use super::terminal::print_message;
use crate::harness::{Captured, Harness, cut_short};
use crate::{App, Error};

const SAMPLED_RECORDS: u64 = 1000;
const EXAMPLE: &str =
    "id,placed,item,qty,price\n1,2024-05-01,kettle,2,24.50\n2,2024-05-01,teapot,1,18.00\n3,2024-05-02,mug,12,4.25\n";

/// Write a working app for a file or a table
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir init                                   an example, with its data
  weir init orders.csv --to sqlite:shop.db
  weir init postgres://etl@localhost/shop --table orders --to orders.parquet")]
pub(super) struct Arguments {
    /// A file, a glob, or a database's URL
    source: Option<String>,
    /// A file or a database's URL [default: NAME-out.csv]
    #[arg(long, value_name = "TARGET")]
    to: Option<String>,
    /// The table to read, or else the one to write [default: the file's name]
    #[arg(long)]
    table: Option<String>,
    /// The app file to write, in this folder [default: NAME.yaml]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn is_database(place: &str) -> bool {
    ["sqlite:", "postgres://", "postgresql://"].iter().any(|scheme| place.starts_with(scheme))
}

/// A place as it was given, with `sqlite:` before the name of a database's file.
fn with_scheme(place: String) -> String {
    let is_sqlite = [".db", ".sqlite", ".sqlite3"].iter().any(|ending| place.to_lowercase().ends_with(ending));
    if is_sqlite && !is_database(&place) { format!("sqlite:{place}") } else { place }
}

/// Text as a YAML value.
fn yaml(text: &str) -> String {
    let is_plain =
        text.starts_with(char::is_alphabetic) && text.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c));
    if is_plain && !["null", "true", "false"].contains(&&*text.to_lowercase()) {
        text.to_owned()
    } else {
        json::quoted(text)
    }
}

fn create(path: &Path, text: &str) -> Result<(), Error> {
    if path.exists() {
        return Err(Error::usage(format!(
            "{} exists already; move it, or name another app file with --output",
            path.display()
        )));
    }
    Ok(std::fs::File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .or_fault(format_args!("cannot write {}", path.display()))?)
}

pub(super) fn run(arguments: Arguments) -> Result<u8, Error> {
    let source = arguments
        .source
        .map(with_scheme)
        .map_or_else(|| create(Path::new("orders.csv"), EXAMPLE).map(|()| "orders.csv".into()), Ok)?;
    let stem = Path::new(&source).file_name().unwrap_or_default().to_string_lossy();
    let stem = stem
        .split(['.', '*', '?'])
        .next()
        .map(|stem| stem.trim_matches(['-', '_']))
        .filter(|stem| !stem.is_empty())
        .unwrap_or("data");
    let table = match arguments.table {
        None if is_database(&source) => return Err(Error::usage("name the table to read with --table")),
        table => table.unwrap_or(stem.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_")),
    };
    let name = if is_database(&source) { &table } else { stem };
    let (target, path) = (
        arguments.to.map_or(format!("{name}-out.csv"), with_scheme),
        arguments.output.unwrap_or(format!("{name}.yaml").into()),
    );
    if target == source {
        return Err(Error::usage("the target must differ from the source; name another with --to"));
    }
    if path.parent().is_some_and(|folder| !["", "."].contains(&&*folder.to_string_lossy())) {
        return Err(Error::usage("the app file must be in this folder, where its paths start"));
    }
    let settings = |place: &str, connection: &str| match is_database(place) {
        true => vec![format!("connection: {connection}"), format!("table: {}", yaml(&table))],
        false => vec![format!("file: {}", yaml(&place.replace("${", "$${")))],
    };
    let (query, connections) = (settings(&source, "source"), [("source", &source), ("target", &target)]);
    let probe = format!(
        "connections: {{source: {}}}\nflows: {{load: {{query: {{{}}}, for_each: [write: {{file: \"-\"}}]}}}}",
        yaml(if is_database(&source) { &source } else { "sqlite:unused" }),
        query.join(", ")
    );
    let sample = sample(&path, probe)?;

    let mut lines = vec!["# `weir preview` shows what this would write, and `weir run` writes it.".to_owned()];
    for (at, (connection, url)) in connections.into_iter().filter(|(_, place)| is_database(place)).enumerate() {
        lines.extend((at == 0).then(|| "connections:".into()));
        let url = Secrets::hide_passwords(url).replace("***", "${env.PGPASSWORD}");
        lines.push(format!("  {connection}: {}", json::quoted(&url)));
    }
    lines.extend(
        ["flows:", "  load:", "    query:"]
            .map(String::from)
            .into_iter()
            .chain(query.iter().map(|line| format!("      {line}"))),
    );
    let types: Vec<String> = sample
        .columns
        .iter()
        .enumerate()
        .filter_map(|(at, column)| {
            Some(format!("        {}: {}", yaml(&column.name), yaml(&suggested(&sample, at)?.to_string())))
        })
        .collect();
    if !types.is_empty() {
        lines.push(format!("      # Suggested by the first {} records: keep or drop each. Other fields pass through as they are.\n      types:", sample.rows.len()));
    }
    lines.extend(types);
    lines.push("    # One bad record fails the run. To keep bad records for `weir errors` and go on:\n    # tolerance: {errors: 10}\n    for_each:".into());
    let first = sample.columns.first().map_or("id", |column| &column.name);
    let field = if first.chars().all(weir_expr::syntax::is_name_char) {
        first.to_owned()
    } else {
        format!("Data({})", json::quoted(first))
    };
    lines.push(format!(
        "      # - filter: {}\n      # - set: {{loaded_at: Now()}}",
        json::quoted(&format!("{field} != null"))
    ));
    lines.extend(is_database(&target).then(|| {
        format!(
            "      # Each run adds its rows. To change those that are there, use `upsert` with `key: [{}]`.",
            yaml(first)
        )
    }));
    lines.push(format!(
        "      - {}: {{{}}}\n",
        if is_database(&target) { "insert" } else { "write" },
        settings(&target, "target").join(", ")
    ));
    create(&path, &lines.join("\n"))?;
    print_message(&format!("wrote {0}; next, try `weir preview {0}` and `weir run {0}`", path.display()));
    Ok(0)
}

fn sample(path: &Path, probe: String) -> Result<Captured, Error> {
    let app = App::of_text(path, probe, crate::registry())?.0;
    let (environment, _) = app.environment(weir_runtime::BindMode::Check, &[], &Cancel::default())?;
    let mut result = Harness::default().run(
        &environment,
        app.definition("load", &cut_short(app.flow("load")?, SAMPLED_RECORDS)?),
        &[],
        &Settings::default(),
    )?;
    let sample = result.targets.pop().filter(|_| result.report.error.is_none());
    sample.ok_or_else(|| weir_runtime::Fault::new(result.report.error.unwrap_or_default()).into())
}

/// The type that every sampled value has, if taking it would lose nothing, such as a leading zero.
fn suggested(sample: &Captured, column: usize) -> Option<Type> {
    let values = sample.rows.iter().map(|row| &row[column]).filter(|value| !value.is_null());
    // A JSON string of digits was made a string on purpose.
    let has_strings = values.clone().any(|value| matches!(value, Value::Json(text) if text.starts_with('"')));
    let texts: Vec<String> =
        values.filter(|value| value.ty().is_loose()).map(|value| value.to_string().trim().to_owned()).collect();
    let places = texts.iter().map(|text| text.split_once('.').map_or(0, |(_, digits)| digits.len())).max()?;
    let all = |ty: Type, keeps: fn(&str, &str) -> bool| {
        texts
            .iter()
            .all(|text| Value::Untyped(text.clone()).convert(ty).is_ok_and(|value| keeps(text, &value.to_string())))
            .then_some(ty)
    };
    let is_same: fn(&str, &str) -> bool = |text, printed| text == printed;
    let is_time: fn(&str, &str) -> bool = |text, _| Decimal::parse(text.as_bytes()).is_none();
    all(Type::Int, is_same)
        .or_else(|| all(Type::fixed(18, places as i64).filter(|_| places > 0)?, is_same))
        .or_else(|| {
            all(Type::Decimal, |text, printed| {
                text.starts_with(printed)
                    && !text.starts_with("00")
                    && !text.contains(['e', 'E'])
                    && (text.len() == printed.len() || text.contains('.'))
            })
        })
        .or_else(|| all(Type::Bool, |text, printed| text.eq_ignore_ascii_case(printed)))
        .filter(|_| !has_strings)
        .or_else(|| all(Type::Date, is_time))
        .or_else(|| all(Type::Timestamp, |text, _| text.contains(':') && !text.ends_with('Z') && !text.contains('+')))
        .or_else(|| all(Type::Timestamptz, is_time))
}
