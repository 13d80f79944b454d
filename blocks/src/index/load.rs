//! Reads a lookup's source on several threads, and packs its rows once they no longer fit in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use weir_expr::{Column, Selection, Type};
use weir_runtime::held::HolderContext;
use weir_runtime::source::{Field, Origin, Piece, ReadOptions, Source};
use weir_runtime::{Fault, Reservation};

use super::Index;
use super::in_memory::MemoryRows;
use super::packed::{PackedIndex, Packer};
use super::partitions::{Entries, Partitions};
use super::rows::{Layout, Rows};
use crate::parallel::for_each_in_order;

const LARGEST_PIECE_BYTES: usize = 256 << 10;
const ROWS_PACKED_AT_ONCE: usize = 4096;

/// Indexes every row of a source. A bad row is a fault, because it is no record of the flow.
pub(crate) fn load(source: &dyn Source, layout: &Arc<Layout>, context: &HolderContext) -> Result<Index, Fault> {
    let mut fields = source.schema().fields;
    fields.extend(layout.fields[fields.len()..].iter().map(|field| Field::new(&field.name, Type::Json)));
    let used: Vec<bool> = fields.iter().enumerate().map(|(at, field)| layout.needs(at, field.ty)).collect();
    let options = ReadOptions { used: used.clone(), ..ReadOptions::whole(fields, context.stop.clone()) };
    let mut reader = source.open(options)?.reader;

    let decoder = Decoder { layout, used, packer: Packer::new(layout.clone()), packs: AtomicBool::new(false) };
    let source_size = source.properties().size;
    let mut builder = Builder {
        decoder: &decoder,
        context,
        rows: MemoryRows::new(layout),
        reservation: context.memory.reservation(),
        partitions: None,
        source_size,
        progress: 0,
        first_line: 1,
    };
    let piece_bytes = (context.memory.limit() / (32 * context.threads)).clamp(1 << 10, LARGEST_PIECE_BYTES);
    let pieces = source_size.map_or(usize::MAX, |size| size as usize / piece_bytes + 1);
    for_each_in_order(
        context.threads.min(pieces),
        &context.stop,
        || reader.read(piece_bytes),
        |piece| Ok(decoder.decode(piece)),
        |piece| builder.add(piece),
    )?;

    let Builder { rows, reservation, partitions, .. } = builder;
    Ok(match partitions {
        None => Index::InMemory(Arc::new(rows.finish(layout, context, reservation)?)),
        Some(partitions) => Index::Packed(Arc::new(PackedIndex::new(decoder.packer, partitions.into_runs()?))),
    })
}

/// What the threads share.
struct Decoder<'a> {
    layout: &'a Layout,
    used: Vec<bool>,
    packer: Packer,
    /// Set once the rows have outgrown memory.
    packs: AtomicBool,
}

struct DecodedPiece {
    /// Or else why a row is bad, with its line in the piece.
    content: Result<Content, (Option<u64>, String)>,
    origin: Option<Origin>,
    lines: u64,
    progress: u64,
}

enum Content {
    Rows(Rows),
    Packed(Entries),
}

impl Decoder<'_> {
    fn decode(&self, piece: Box<dyn Piece>) -> DecodedPiece {
        let progress = piece.progress();
        let decoded = piece.decode();
        let input = &*decoded.input;
        let at_line = |(row, why)| (input.line(row), why);
        let broken = decoded.broken.into_iter().next().map(at_line);
        let content = match broken.or(decoded.fault.map(|(line, fault)| (line, fault.to_string()))) {
            Some(bad) => Err(bad),
            None => {
                let all = Selection::range(0..input.rows());
                let column = |(at, field): (usize, &Field)| {
                    if self.used[at] && !all.is_empty() { input.column(at, &all) } else { Column::nulls(field.ty, 0) }
                };
                let columns = self.layout.fields.iter().enumerate().map(column).collect();
                Rows::new(self.layout, columns, all.len(), false).map(|rows| self.content(rows)).map_err(at_line)
            }
        };
        DecodedPiece { content, origin: input.origin().cloned(), lines: input.lines(), progress }
    }

    fn content(&self, rows: Rows) -> Content {
        if self.packs.load(Ordering::Relaxed) { Content::Packed(self.packer.pack(&rows)) } else { Content::Rows(rows) }
    }
}

/// Takes the pieces in their order.
struct Builder<'a> {
    decoder: &'a Decoder<'a>,
    context: &'a HolderContext,
    /// Empty once there are partitions.
    rows: MemoryRows,
    reservation: Reservation,
    partitions: Option<Partitions>,
    source_size: Option<u64>,
    progress: u64,
    first_line: u64,
}

impl Builder<'_> {
    fn add(&mut self, piece: DecodedPiece) -> Result<(), Fault> {
        let origin = piece.origin.as_ref();
        let first_line = origin.and_then(|origin| origin.first_line).unwrap_or(self.first_line);
        let content = piece.content.map_err(|(line, why)| {
            let file = origin.map_or("the lookup's source", |origin| &origin.shown);
            let line = line.map(|line| format!(" line {}", first_line + line)).unwrap_or_default();
            Fault::new(format!("{file}{line}: {why}"))
        })?;
        self.first_line = first_line + piece.lines;
        self.progress += piece.progress;
        match (content, &mut self.partitions) {
            (Content::Packed(entries), Some(partitions)) => partitions.add(&entries),
            (Content::Rows(rows), Some(partitions)) => partitions.add(&self.decoder.packer.pack(&rows)),
            (Content::Rows(rows), None) => {
                self.rows.add(&rows);
                if self.has_room() { Ok(()) } else { self.start_packing() }
            }
            (Content::Packed(_), None) => unreachable!("rows are packed only once there are partitions"),
        }
    }

    /// The size that the rows in memory would come to by the source's end.
    fn expected_size(&self) -> usize {
        let times = self.source_size.map_or(1.0, |size| size as f64 / self.progress.max(1) as f64);
        (self.rows.size() as f64 * times.max(1.0)) as usize
    }

    fn has_room(&mut self) -> bool {
        // Once there are enough rows to tell, it is better to give up early than to fill the memory first.
        let is_fair_sample = self.rows.size() > (self.context.memory.limit() / 32).min(4 << 20);
        let size = if is_fair_sample { self.expected_size() } else { self.rows.size() };
        // A list that grows is in memory twice while it is copied.
        self.rows.can_grow() && self.reservation.try_resize(size + size / 3)
    }

    fn start_packing(&mut self) -> Result<(), Fault> {
        // Packed rows take up less than half the room.
        let expected_bytes = self.source_size.map(|_| self.expected_size() / 2);
        let partitions = self.partitions.insert(Partitions::new(expected_bytes, self.context)?);
        self.decoder.packs.store(true, Ordering::Relaxed);
        let rows = std::mem::replace(&mut self.rows, MemoryRows::new(self.decoder.layout));
        for first in (0..rows.len()).step_by(ROWS_PACKED_AT_ONCE) {
            let some = rows.slice(first..rows.len().min(first + ROWS_PACKED_AT_ONCE));
            partitions.add(&self.decoder.packer.pack(&some))?;
        }
        self.reservation.resize(0);
        Ok(())
    }
}
