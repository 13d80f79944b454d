//! A sheet's rows, read on a thread of its own because the cell reader borrows its workbook.

use std::io::BufReader;

use async_channel::{Receiver, Sender};
use calamine::{DataRef, ExcelDateTime, Reader, SheetVisible, Xlsx};
use weir_expr::{find_name, json};
use weir_runtime::{Fault, OrFault};

use super::numbers;
use super::package::{Package, XlsxResult};
use super::styles::{Styles, WorkbookReader};
use crate::files::header::MOST_COLUMNS;
use crate::files::range_reader::RangeReader;

/// Up to this many days, a number with a date's or a time's format may well be a sum of hours.
const MOST_DAYS_OF_TIME: f64 = 1000.0;

/// A row that is not empty: its number, and each cell as JSON, or empty for none.
pub(super) type SheetRow = (u64, Vec<String>);

/// Batches of rows, and then an empty one.
pub(super) type RowReceiver = Receiver<Result<Vec<SheetRow>, Fault>>;

/// One sheet of an open workbook.
pub(super) struct Sheet {
    pub name: String,
    file: RangeReader,
    workbook: WorkbookReader,
    awaits_calculation: bool,
}

impl Sheet {
    /// `wanted` is a name or a number; with none, the sheet is the first that is not hidden.
    pub fn open(file: &RangeReader, package: &mut Package, wanted: Option<&str>) -> XlsxResult<Sheet> {
        let awaits_calculation = package.awaits_calculation()?;
        let workbook = Xlsx::new(BufReader::new(file.clone()))?;
        let sheets = workbook.sheets_metadata();
        let names = workbook.sheet_names();
        let place = match wanted {
            Some(name) => {
                find_name(names.iter().map(String::as_str), name).or_else(|| name.parse::<usize>().ok()?.checked_sub(1))
            }
            None => sheets.iter().position(|sheet| sheet.visible == SheetVisible::Visible),
        };
        let name = place.and_then(|at| names.get(at)).ok_or_else(|| {
            format!("it has no sheet `{}`; its sheets are {}", wanted.unwrap_or_default(), names.join(", "))
        })?;
        Ok(Sheet { name: name.clone(), file: file.clone(), workbook, awaits_calculation })
    }

    /// The names of the other sheets that are not hidden or empty.
    pub fn others(&mut self) -> Vec<String> {
        let visible = self.workbook.sheets_metadata().iter().filter(|sheet| sheet.visible == SheetVisible::Visible);
        let mut names: Vec<String> = visible.map(|sheet| sheet.name.clone()).collect();
        let mut has_cells = |name: &str| {
            self.workbook.worksheet_cells_reader(name).is_ok_and(|mut cells| matches!(cells.next_cell(), Ok(Some(_))))
        };
        names.retain(|name| *name != self.name && has_cells(name));
        names
    }

    pub fn start(self, doing: String) -> Result<RowReceiver, Fault> {
        let (send, rows) = async_channel::bounded(4);
        let read = move || {
            let ended = Fault::catch(&doing, || self.read(&send).or_fault(&doing));
            let _ = send.send_blocking(ended.map(|()| Vec::new()));
        };
        std::thread::Builder::new().spawn(read).or_fault("cannot start a thread").map(|_| rows)
    }

    fn read(mut self, send: &Sender<Result<Vec<SheetRow>, Fault>>) -> XlsxResult<()> {
        let is_1904 = self.workbook.has_1904_epoch();
        let mut second_book = None;
        let mut styles = Styles::new(&self.file, &self.name, &mut second_book);
        let mut cells = self.workbook.worksheet_cells_reader(&self.name)?;
        let mut rows = Vec::<SheetRow>::new();
        while let Some(cell) = cells.next_cell_with_formula_metadata()? {
            let number = u64::from(cell.pos.0) + 1;
            let column = cell.pos.1 as usize;
            if cell.formula.is_some() && is_no_result(&cell.value, self.awaits_calculation) {
                let place = rust_xlsxwriter::row_col_to_cell(cell.pos.0, column.min(MOST_COLUMNS - 1) as u16);
                return Err(format!(
                    "the formula in {place} has never been computed; open and save the workbook in a spreadsheet program"
                )
                .into());
            }
            let text = match &cell.value {
                DataRef::Empty => None,
                DataRef::Int(number) => Some(number.to_string()),
                DataRef::Float(number) => Some(numbers::plain(*number)),
                DataRef::Bool(truth) => Some(truth.to_string()),
                DataRef::String(own) | DataRef::DateTimeIso(own) | DataRef::DurationIso(own) => quoted(own),
                DataRef::SharedString(shared) => quoted(shared),
                DataRef::Error(error) => quoted(&error.to_string()),
                DataRef::DateTime(at) if is_time(at, cell.pos, &mut styles)? => quoted(&numbers::duration(at.as_f64())),
                DataRef::DateTime(at) => match numbers::date(at.as_f64(), is_1904) {
                    Some(date) => quoted(&date),
                    None => Some(numbers::plain(at.as_f64())),
                },
            };
            let Some(text) = text else { continue };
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
}

/// Libraries that write formulas cannot compute them. They save no result, or else a zero or an empty text and a
/// request to compute the workbook when it is opened.
fn is_no_result(saved: &DataRef, awaits_calculation: bool) -> bool {
    match saved {
        DataRef::Empty => true,
        _ if !awaits_calculation => false,
        DataRef::Int(number) => *number == 0,
        DataRef::Float(number) => *number == 0.0,
        DataRef::DateTime(at) => at.as_f64() == 0.0,
        DataRef::String(text) => text.is_empty(),
        _ => false,
    }
}

fn is_time(at: &ExcelDateTime, cell: (u32, u32), styles: &mut Styles) -> XlsxResult<bool> {
    let days = at.as_f64();
    if at.is_duration() || days.abs() < 1.0 {
        return Ok(true);
    }
    Ok(days.abs() < MOST_DAYS_OF_TIME && styles.shows_only_time(cell)?)
}

fn quoted(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| json::quoted(text))
}
