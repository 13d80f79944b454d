//! Tells a cell that is formatted as a time from one that is formatted as a date, which the cell reader does not.

use std::io::BufReader;

use calamine::{NumberFormat, Reader, Xlsx, XlsxCellReader};

use super::package::XlsxResult;
use crate::files::range_reader::RangeReader;

pub(super) type WorkbookReader = Xlsx<BufReader<RangeReader>>;

/// A second pass over a sheet, which starts only if a cell is asked about. Cells must be asked about in order.
pub(super) struct Styles<'a> {
    file: &'a RangeReader,
    sheet: &'a str,
    /// Where the workbook will be kept, since its reader borrows it.
    room: Option<&'a mut Option<WorkbookReader>>,
    cells: Option<XlsxCellReader<'a, BufReader<RangeReader>>>,
    /// The last cell that was read: its row and column, and its style.
    last: Option<((u32, u32), usize)>,
}

impl<'a> Styles<'a> {
    pub fn new(file: &'a RangeReader, sheet: &'a str, room: &'a mut Option<WorkbookReader>) -> Styles<'a> {
        Styles { file, sheet, room: Some(room), cells: None, last: None }
    }

    pub fn shows_only_time(&mut self, cell: (u32, u32)) -> XlsxResult<bool> {
        if let Some(room) = self.room.take() {
            let workbook = room.insert(Xlsx::new(BufReader::new(self.file.clone()))?);
            self.cells = Some(workbook.worksheet_cells_reader(self.sheet)?);
        }
        let Some(cells) = &mut self.cells else { return Ok(false) };
        while self.last.is_none_or(|(last, _)| last < cell) {
            let Some((row, column, style)) = cells.next_style_id()? else {
                self.cells = None;
                return Ok(false);
            };
            self.last = Some(((row, column), style));
        }
        let style = self.last.filter(|(last, _)| *last == cell).and_then(|(_, style)| cells.styles().get(style));
        Ok(style.and_then(|style| style.number_format.as_ref()).is_some_and(is_time_format))
    }
}

/// Whether a format shows hours or seconds, and no day or year.
fn is_time_format(format: &NumberFormat) -> bool {
    // Every second piece is a quoted text, or a colour or locale in brackets.
    let codes = format.format_code.to_lowercase().split(['"', '[', ']']).step_by(2).collect::<String>();
    codes.contains(['h', 's']) && !codes.contains(['d', 'y'])
}
