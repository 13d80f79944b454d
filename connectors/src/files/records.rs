//! Reads a file outside any flow.

use std::path::Path;
use std::sync::Arc;

use weir_runtime::source::{ReadOptions, SourceValues};
use weir_runtime::{Cancel, Fault};

use super::format::Format;
use super::local::LocalStorage;
use super::options::ReaderOptions;
use super::source::SourceFile;

/// Gives each record of a CSV or JSON file as a JSON object. A broken row is a fault.
pub fn read_records(path: &Path, each: &mut dyn FnMut(String) -> Result<(), Fault>) -> Result<(), Fault> {
    let shown = path.display().to_string();
    let format = Format::of_path(&shown).unwrap_or(Format::DEFAULT);
    if !matches!(format.values, SourceValues::Text | SourceValues::Json) {
        return Err(Fault::new(format!("cannot read {shown}: it must be CSV or JSON, not {}", format.name)));
    }
    let stop = Cancel::default();
    let storage = Arc::new(LocalStorage::new(Path::new("")));
    let file = SourceFile::new(storage, (shown != "-").then(|| path.to_owned()), &shown, &stop);
    let mut reader = (format.open)(&file, &ReaderOptions::default())?;
    let fields = reader.schema().fields;
    reader.want(&ReadOptions::whole(fields.clone(), stop), fields.len())?;
    let mut first_line = 1;
    while let Some(piece) = reader.read(256 << 10)? {
        let decoded = piece.decode();
        let input = &*decoded.input;
        first_line = input.origin().and_then(|origin| origin.first_line).unwrap_or(first_line);
        let broken = decoded.broken.into_iter().next();
        for row in 0..broken.as_ref().map_or(input.rows(), |(row, _)| *row) {
            each(input.record(row))?;
        }
        if let Some((line, why)) = broken.map(|(row, reason)| (input.line(row), Fault::new(reason))).or(decoded.fault) {
            return Err(Fault::new(format!("{shown} line {}: {why}", first_line + line.unwrap_or(0))));
        }
        first_line += input.lines();
    }
    Ok(())
}
