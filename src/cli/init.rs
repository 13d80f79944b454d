//! `weir init`.

use std::io::Write;
use std::path::{Path, PathBuf};

use weir_expr::{Decimal, Type, Value, json};
use weir_runtime::{BindMode, Cancel, Fault, OrFault, Secrets, Settings};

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

/// What the new app copies from and to.
struct Pipeline {
    /// A file, a glob or a database's URL.
    source: String,
    target: String,
    table: String,
}

pub(super) fn run(arguments: Arguments) -> Result<u8, Error> {
    let source = match arguments.source {
        Some(source) => with_scheme(source),
        None => {
            create(Path::new("orders.csv"), EXAMPLE)?;
            "orders.csv".into()
        }
    };
    let stem = stem_of(&source);
    let table = match arguments.table {
        Some(table) => table,
        None if is_database(&source) => return Err(Error::usage("name the table to read with --table")),
        None => stem.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_"),
    };
    let name = if is_database(&source) { &table } else { &stem };
    let target = arguments.to.map_or(format!("{name}-out.csv"), with_scheme);
    let path = arguments.output.unwrap_or(format!("{name}.yaml").into());
    if target == source {
        return Err(Error::usage("the target must differ from the source; name another with --to"));
    }
    if path.parent().is_some_and(|folder| !["", "."].contains(&&*folder.to_string_lossy())) {
        return Err(Error::usage("the app file must be in this folder, where its paths start"));
    }
    let pipeline = Pipeline { source, target, table };
    let sample = pipeline.sample(&path)?;
    create(&path, &pipeline.app_text(&sample))?;
    print_message(&format!("wrote {0}; next, try `weir preview {0}` and `weir run {0}`", path.display()));
    Ok(0)
}

/// A file's name up to its first dot or wildcard.
fn stem_of(source: &str) -> String {
    let name = Path::new(source).file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split(['.', '*', '?']).next().unwrap_or_default().trim_matches(['-', '_']);
    if stem.is_empty() { "data".into() } else { stem.into() }
}

impl Pipeline {
    /// The keys that name a file or a table, each as `key: value`.
    fn settings(&self, place: &str, connection: &str) -> Vec<String> {
        if is_database(place) {
            vec![format!("connection: {connection}"), format!("table: {}", yaml(&self.table))]
        } else {
            vec![format!("file: {}", yaml(&place.replace("${", "$${")))]
        }
    }

    /// The source's first records, read by an app that is never saved at `path`.
    fn sample(&self, path: &Path) -> Result<Captured, Error> {
        let text = format!(
            "connections: {{source: {}}}\nflows: {{load: {{query: {{{}}}, for_each: [write: {{file: \"-\"}}]}}}}",
            yaml(if is_database(&self.source) { &self.source } else { "sqlite:unused" }),
            self.settings(&self.source, "source").join(", ")
        );
        let (app, _) = App::of_text(path, text, crate::registry())?;
        let (environment, _) = app.environment(BindMode::Check, &[], &Cancel::default())?;
        let flow = cut_short(app.flow("load")?, SAMPLED_RECORDS)?;
        let mut result =
            Harness::default().run(&environment, app.definition("load", &flow), &[], &Settings::default())?;
        match (result.targets.pop(), result.report.error) {
            (Some(sample), None) => Ok(sample),
            (_, error) => Err(Fault::new(error.unwrap_or_default()).into()),
        }
    }

    fn app_text(&self, sample: &Captured) -> String {
        let mut lines = vec!["# `weir preview` shows what this would write, and `weir run` writes it.".to_owned()];
        if is_database(&self.source) || is_database(&self.target) {
            lines.push("connections:".into());
        }
        for (connection, url) in [("source", &self.source), ("target", &self.target)] {
            if is_database(url) {
                let url = Secrets::hide_passwords(url).replace("***", "${env.PGPASSWORD}");
                lines.push(format!("  {connection}: {}", json::quoted(&url)));
            }
        }
        lines.push("flows:\n  load:\n    query:".into());
        lines.extend(self.settings(&self.source, "source").iter().map(|line| format!("      {line}")));
        lines.extend(type_lines(sample));
        lines.push("    # One bad record fails the run. To keep bad records for `weir errors` and continue:".into());
        lines.push("    # tolerance: {errors: 10}\n    for_each:".into());
        lines.extend(self.block_lines(sample.columns.first().map_or("id", |column| &column.name)));
        lines.join("\n") + "\n"
    }

    /// Two blocks as comments to start from, and the one that writes.
    fn block_lines(&self, first_field: &str) -> Vec<String> {
        let field = if first_field.chars().all(weir_expr::syntax::is_name_char) {
            first_field.to_owned()
        } else {
            format!("Data({})", json::quoted(first_field))
        };
        let mut lines = vec![
            format!("      # - filter: {}", json::quoted(&format!("{field} != null"))),
            "      # - set: {loaded_at: Now()}".to_owned(),
        ];
        let mut block = "write";
        if is_database(&self.target) {
            block = "insert";
            lines.push(format!(
                "      # Each run adds its rows. To change those that are there, use `upsert` with `key: [{}]`.",
                yaml(first_field)
            ));
        }
        lines.push(format!("      - {block}: {{{}}}", self.settings(&self.target, "target").join(", ")));
        lines
    }
}

fn type_lines(sample: &Captured) -> Vec<String> {
    let mut lines = Vec::new();
    for (at, column) in sample.columns.iter().enumerate() {
        if let Some(ty) = suggested(sample, at) {
            lines.push(format!("        {}: {}", yaml(&column.name), yaml(&ty.to_string())));
        }
    }
    if !lines.is_empty() {
        let records = sample.rows.len();
        let advice = "keep or drop each. Other fields pass through as they are.";
        lines.insert(0, format!("      # Suggested by the first {records} records: {advice}\n      types:"));
    }
    lines
}

/// The type that every sampled value has, if taking it would lose nothing, such as a leading zero.
fn suggested(sample: &Captured, column: usize) -> Option<Type> {
    let values = sample.rows.iter().map(|row| &row[column]).filter(|value| !value.is_null());
    // A JSON string of digits was made a string on purpose.
    let has_strings = values.clone().any(|value| matches!(value, Value::Json(text) if text.starts_with('"')));
    let texts: Vec<String> =
        values.filter(|value| value.ty().is_loose()).map(|value| value.to_string().trim().to_owned()).collect();
    let places = texts.iter().map(|text| text.split_once('.').map_or(0, |(_, digits)| digits.len())).max()?;
    let mut candidates = Vec::new();
    if !has_strings {
        candidates.push(Type::Int);
        if places > 0 {
            candidates.extend(Type::fixed(18, places as i64));
        }
        candidates.extend([Type::Decimal, Type::Bool]);
    }
    candidates.extend([Type::Date, Type::Timestamp, Type::Timestamptz]);
    candidates.into_iter().find(|ty| texts.iter().all(|text| converts_without_loss(text, *ty)))
}

fn converts_without_loss(text: &str, ty: Type) -> bool {
    let Ok(value) = Value::Untyped(text.into()).convert(ty) else { return false };
    let printed = value.to_string();
    match ty {
        // Only zeros after the point may go.
        Type::Decimal => {
            text.starts_with(&printed)
                && !text.starts_with("00")
                && !text.contains(['e', 'E'])
                && (text.len() == printed.len() || text.contains('.'))
        }
        Type::Bool => text.eq_ignore_ascii_case(&printed),
        Type::Date | Type::Timestamptz => Decimal::parse(text.as_bytes()).is_none(),
        Type::Timestamp => text.contains(':') && !text.ends_with('Z') && !text.contains('+'),
        _ => text == printed,
    }
}
