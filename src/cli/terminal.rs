//! Printing for people. Users' text cannot move the cursor or change colours.

use std::borrow::Cow;
use std::io::{IsTerminal, Write};

use weir_expr::Moment;

/// `text` with its control characters spelled out, but for those in `kept`.
fn escaped<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let is_risky = |c: char| c.is_control() && !kept.contains(&c);
    if !text.contains(is_risky) {
        return text.into();
    }
    text.chars().map(|c| if is_risky(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub(super) fn one_line(text: &str) -> Cow<'_, str> {
    escaped(text, &[])
}

/// Writes to standard error, which may be closed.
pub(super) fn print_message(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", escaped(text, &['\n', '\t']));
}

/// Says why the command ends with `code`.
pub(super) fn report_failure(text: &str, code: u8) -> u8 {
    print_message(text);
    code
}

pub(super) fn has_color(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// To the second, in UTC.
pub(super) fn time(at: Moment) -> String {
    weir_expr::Value::Timestamptz(Moment { nanos: 0, ..at }).to_string()
}

pub(super) fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// `1 row`, `2 rows`.
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Writes rows in columns, each as wide as its widest cell.
pub(super) fn table(rows: &[Vec<String>], out: &mut dyn Write) -> std::io::Result<()> {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| one_line(cell).chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    rows.iter().try_for_each(|row| {
        let line: String =
            row.iter().zip(&widths).map(|(cell, width)| format!("{:width$}  ", one_line(cell))).collect();
        writeln!(out, "{}", line.trim_end())
    })
}

pub(super) fn json_line(value: &impl serde::Serialize, out: &mut dyn Write) -> std::io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}
