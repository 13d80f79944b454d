//! The start of a CSV file: its dialect and its header.

use std::io::{Cursor, Read};

use weir_runtime::{Fault, OrFault};

use super::Dialect;
use super::options::Options;
use super::scan::count_lines;
use crate::files::source_file::{SourceFile, fill};

const SAMPLE_BYTES: usize = 1 << 20;

/// A file whose header has been read.
pub(super) struct Head {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The number of the line on which `rest` starts.
    pub line: u64,
    /// The records, in UTF-8.
    pub rest: Box<dyn Read + Send>,
}

impl Head {
    pub fn read(file: &SourceFile, options: &Options) -> Result<Head, Fault> {
        let (mut bytes, mut sample, doing) = (file.bytes()?, Vec::new(), format!("cannot read {}", file.shown));
        while !sample.contains(&b'\n') && sample.len() < SAMPLE_BYTES {
            let len = sample.len() + (16 << 10);
            if fill(&mut bytes, &mut sample, len).or_fault(&doing)? {
                break;
            }
        }
        let dialect = options.dialect();
        let mut reader =
            csv::ReaderBuilder::new().delimiter(dialect.delimiter).quote(dialect.quote_byte()).from_reader(&sample[..]);
        let names: Vec<String> = reader.headers().or_fault(&doing)?.iter().map(str::to_owned).collect();
        if names.is_empty() {
            return Err(Fault(format!("{} is empty: it has no header", file.shown)));
        }
        let mut end = reader.position().byte() as usize;
        end += usize::from(sample[..end].ends_with(b"\r") && sample.get(end) == Some(&b'\n'));
        Ok(Head {
            dialect,
            names,
            line: 1 + count_lines(&sample[..end]),
            rest: Box::new(Cursor::new(sample.split_off(end)).chain(bytes)),
        })
    }
}
