//! A sheet's rows, read on a thread of its own because the cell reader borrows its workbook.

use std::fs::File;
use std::io::{BufReader, Seek};

use async_channel::{Receiver, Sender};
use calamine::{DataRef, Reader, SheetVisible, Xlsx};
use weir_expr::{Value, find_name, json};
use weir_runtime::{Fault, OrFault};

use crate::files::header::MOST_COLUMNS;

const MOST_UNPACKED_BYTES: u128 = 2 << 30;

/// A row that is not empty: its number, and each cell as JSON, or empty for none.
pub(super) type Row = (u64, Vec<String>);

/// Batches of rows, and then an empty one.
pub(super) type Rows = Receiver<Result<Vec<Row>, Fault>>;

type Outcome = Result<(), Box<dyn std::error::Error>>;

pub(super) fn start(file: File, sheet: Option<String>, doing: String) -> Result<Rows, Fault> {
    let (send, rows) = async_channel::bounded(4);
    let read = move || {
        let ended = Fault::catch(&doing, || read(file, sheet.as_deref(), &send).or_fault(&doing));
        let _ = send.send_blocking(ended.map(|()| Vec::new()));
    };
    std::thread::Builder::new().spawn(read).or_fault("cannot start a thread").map(|_| rows)
}

fn read(mut file: File, sheet: Option<&str>, send: &Sender<Result<Vec<Row>, Fault>>) -> Outcome {
    if zip::ZipArchive::new(&file)?.decompressed_size().is_some_and(|size| size > MOST_UNPACKED_BYTES) {
        return Err("it unpacks to more than the limit of 2 GiB".into());
    }
    file.rewind()?;
    let mut book = Xlsx::new(BufReader::new(file))?;
    let (sheets, names) = (book.sheets_metadata(), book.sheet_names());
    let place = match sheet {
        Some(name) => {
            find_name(names.iter().map(String::as_str), name).or_else(|| name.parse::<usize>().ok()?.checked_sub(1))
        }
        None => sheets.iter().position(|sheet| sheet.visible == SheetVisible::Visible),
    };
    let name = place.and_then(|at| names.get(at));
    let name = name.ok_or_else(|| {
        format!("it has no sheet `{}`; its sheets are {}", sheet.unwrap_or_default(), names.join(", "))
    })?;
    let (mut cells, mut rows) = (book.worksheet_cells_reader(name)?, Vec::<Row>::new());
    while let Some(cell) = cells.next_cell_with_formula_metadata()? {
        let (number, column) = (u64::from(cell.pos.0) + 1, cell.pos.1 as usize);
        if cell.value == DataRef::Empty && cell.formula.is_some() {
            let place = rust_xlsxwriter::row_col_to_cell(cell.pos.0, column.min(MOST_COLUMNS - 1) as u16);
            return Err(format!(
                "the formula in {place} has never been computed; open and save the workbook in a spreadsheet program"
            )
            .into());
        }
        let Some(text) = as_json(&cell.value) else { continue };
        if column >= MOST_COLUMNS {
            return Err(format!("it has more columns than the limit of {MOST_COLUMNS}").into());
        }
        if rows.last().is_none_or(|(last, _)| *last != number) {
            if rows.len() == 512 {
                send.send_blocking(Ok(std::mem::take(&mut rows))).map_err(|_| "the flow has stopped")?;
            }
            rows.push((number, Vec::new()));
        }
        if let Some((_, cells)) = rows.last_mut() {
            cells.resize(cells.len().max(column + 1), String::new());
            cells[column] = text;
        }
    }
    Ok(if rows.is_empty() { Ok(()) } else { send.send_blocking(Ok(rows)).map_err(|_| "the flow has stopped") }?)
}

fn as_json(cell: &DataRef) -> Option<String> {
    let text = |text: &str| (!text.is_empty()).then(|| json::quoted(text));
    match cell {
        DataRef::Empty => None,
        DataRef::Int(number) => Some(number.to_string()),
        DataRef::Float(number) => Some(Value::Float(*number).to_json()),
        DataRef::Bool(truth) => Some(truth.to_string()),
        DataRef::String(own) | DataRef::DateTimeIso(own) | DataRef::DurationIso(own) => text(own),
        DataRef::SharedString(shared) => text(shared),
        DataRef::Error(error) => text(&error.to_string()),
        DataRef::DateTime(at) => {
            let (year, month, day, ..) = at.to_ymd_hms_milli();
            let is_time = at.is_duration() || at.as_f64() < 1.0;
            let millis =
                ((if is_time { at.as_f64() } else { at.as_f64().fract() }).abs() * 86_400_000.0).round() as u64;
            let millis = if is_time { millis } else { millis % 86_400_000 };
            let fraction = format!(".{:03}", millis % 1000);
            let time = format!(
                "{:02}:{:02}:{:02}{}",
                millis / 3_600_000,
                millis / 60_000 % 60,
                millis / 1000 % 60,
                fraction.trim_end_matches('0').trim_end_matches('.')
            );
            text(&match millis {
                _ if is_time => format!("{}{time}", if at.as_f64() < 0.0 { "-" } else { "" }),
                0 => format!("{year:04}-{month:02}-{day:02}"),
                _ => format!("{year:04}-{month:02}-{day:02}T{time}"),
            })
        }
    }
}
