//! Keeps a loaded table true while the flow writes it: the keys that were written are asked for again, many at once.

use std::ops::Range;
use std::sync::Arc;

use weir_expr::Column;
use weir_expr::key::Keys;
use weir_runtime::Fault;
use weir_runtime::source::Matches;

#[derive(Default)]
pub(crate) struct WrittenKeys {
    written: Keys,
    /// For each written key: which of `answers` has its matches, and where. `None` until it is asked for again.
    latest: Vec<Option<(usize, Range<u32>)>>,
    answers: Vec<Matches>,
    /// The keys that have no answer, and their numbers.
    waiting: (Vec<Column>, Vec<u32>),
    /// Roughly the memory that it holds.
    pub bytes: usize,
}

impl WrittenKeys {
    /// Notes that rows with these keys have been written, or their writes undone.
    pub fn note(&mut self, keys: Vec<Column>) {
        let Some(len) = keys.first().map(Column::len) else { return };
        let (numbers, _) = self.written.insert_rows(&keys, len);
        self.latest.resize(self.written.len(), None);
        numbers.iter().for_each(|&number| self.latest[number as usize] = None);
        self.bytes += 64 * len + keys.iter().map(Column::size).sum::<usize>();
        if self.waiting.1.is_empty() {
            self.waiting.0 = keys;
        } else {
            self.waiting.0.iter_mut().zip(&keys).for_each(|(all, more)| all.append(more));
        }
        self.waiting.1.extend(numbers);
    }

    /// The matches of one record, or `None` if its key has not been written.
    pub fn find(
        &mut self,
        key: &[Arc<Column>],
        ask: impl FnOnce(&[Arc<Column>], usize) -> Result<Matches, Fault>,
    ) -> Result<Option<Matches>, Fault> {
        let Some(number) = self.written.find_row(key, 0) else { return Ok(None) };
        if self.latest[number as usize].is_none() {
            let (keys, numbers) = std::mem::take(&mut self.waiting);
            let mut answer = ask(&keys.into_iter().map(Arc::new).collect::<Vec<_>>(), numbers.len())?;
            for (number, range) in numbers.into_iter().zip(std::mem::take(&mut answer.ranges)) {
                self.latest[number as usize] = Some((self.answers.len(), range));
            }
            self.bytes += answer.columns.iter().map(|column| 256 + column.size()).sum::<usize>();
            self.answers.push(answer);
        }
        Ok(self.latest[number as usize].clone().map(|(at, range)| {
            let Matches { columns, rows, .. } = &self.answers[at];
            Matches { columns: columns.clone(), rows: rows.clone(), ranges: vec![range] }
        }))
    }
}
