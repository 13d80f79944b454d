//! Keys for lookups, groups and uniqueness: bytes that are equal just when the values are.

use std::borrow::Borrow;
use std::hash::BuildHasher;
use std::hint::black_box;
use std::sync::LazyLock;

use crate::{Column, Data, Decimal, RowPart, Type, concat_rows, json};

/// Appends the key of one value. Keys of several values can be joined end to end.
#[inline]
pub fn write(column: &Column, at: usize, out: &mut Vec<u8>) {
    if column.is_null(at) {
        return out.push(0);
    }
    out.push(1);
    match &column.data {
        Data::Text(texts) => {
            let text = texts.get(at).unwrap_or_default();
            match column.ty {
                Type::Json => match Decimal::parse(text.as_bytes()) {
                    Some(number) => number.write(out),
                    None => out.extend_from_slice(json::unquote(text).as_bytes()),
                },
                _ => out.extend_from_slice(text.as_bytes()),
            }
            // No UTF-8 holds this byte.
            out.push(0xff);
        }
        Data::Int(values) => out.extend_from_slice(&values[at].unwrap_or_default().to_le_bytes()),
        Data::Decimal(values) => {
            let value = values[at].unwrap_or_default().shortest();
            out.extend_from_slice(&value.units().to_le_bytes());
            out.push(value.scale() as u8);
        }
        // Adding zero turns -0 into 0.
        Data::Float(values) => out.extend_from_slice(&(values[at].unwrap_or_default() + 0.0).to_le_bytes()),
        Data::Bool(values) => out.push(values[at].unwrap_or_default().into()),
        Data::Moment(values) => out.extend_from_slice(&values[at].unwrap_or_default().to_nanos().to_le_bytes()),
    }
}

/// Replaces `out` with the key of one row of several columns.
#[inline]
pub fn of_row(columns: &[impl Borrow<Column>], at: usize, out: &mut Vec<u8>) {
    out.clear();
    columns.iter().for_each(|column| write(column.borrow(), at, out));
}

/// A key's hash, all of whose bits are good. It differs from one process to the next.
#[inline]
pub fn hash(key: &[u8]) -> u64 {
    static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    HASHER.hash_one(key)
}

/// Keys, end to end.
#[derive(Clone, Default)]
pub struct KeyList {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl KeyList {
    /// The key of each row, as [`of_row`] gives it.
    pub fn of_rows(columns: &[impl Borrow<Column>], len: usize) -> KeyList {
        let columns = || columns.iter().map(Borrow::<Column>::borrow);
        if len > 4 && columns().all(|column| matches!(column.ty, Type::Text | Type::Untyped)) {
            let part = |column: &Column| RowPart::new(column.texts().clone()).between(1, 0xff).or_null(&[0]);
            let (bytes, ends) = concat_rows(&columns().map(part).collect::<Vec<_>>(), len, b"");
            return KeyList { bytes, ends };
        }
        let mut list = KeyList::default();
        for at in 0..len {
            columns().for_each(|column| write(column, at, &mut list.bytes));
            list.ends.push(list.bytes.len());
        }
        list
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> &[u8] {
        &self.bytes[at.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[at]]
    }
}

impl<'a> FromIterator<&'a [u8]> for KeyList {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(keys: I) -> KeyList {
        let mut list = KeyList::default();
        keys.into_iter().for_each(|key| list.push(key));
        list
    }
}

/// A key's number plus one, or 0 if the slot is free; and its hash, so that the table can grow without reading keys.
#[derive(Clone, Copy, Default)]
struct Slot {
    next_number: u32,
    hash: u32,
}

/// A set of keys, numbered from 0 in the order in which they came.
#[derive(Clone, Default)]
pub struct Keys {
    list: KeyList,
    /// At most half full. A library's table would not let [`Keys::warm`] fetch its memory ahead.
    slots: Vec<Slot>,
    hasher: foldhash::fast::RandomState,
}

/// How many keys are looked for together.
const BATCH: usize = 256;

impl Keys {
    /// A set that takes this many keys before it has to grow.
    pub fn with_capacity(keys: usize) -> Keys {
        Keys { slots: vec![Slot::default(); (2 * keys).next_power_of_two()], ..Keys::default() }
    }

    pub fn len(&self) -> usize {
        self.list.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.list.ends.is_empty()
    }

    #[inline]
    pub fn get(&self, number: u32) -> &[u8] {
        self.list.get(number as usize)
    }

    #[inline(always)]
    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    /// The number of the first key of this hash that `is_it`, or else the free slot at which the search ends.
    #[inline(always)]
    fn search(&self, hash: u32, is_it: impl Fn(u32) -> bool) -> Result<u32, usize> {
        let mut at = self.home(hash);
        while let Some(slot) = self.slots.get(at).filter(|slot| slot.next_number > 0) {
            if slot.hash == hash && is_it(slot.next_number - 1) {
                return Ok(slot.next_number - 1);
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
        Err(at)
    }

    /// Hashes some keys, and brings what their searches will read into the cache. The loads of each step here do not
    /// wait for one another, as those of a search must.
    fn warm(&self, keys: &KeyList, rows: std::ops::Range<usize>) -> Vec<u32> {
        let hashes: Vec<u32> = rows.map(|at| self.hash(keys.get(at))).collect();
        if self.len() > 4096 && hashes.len() > 1 {
            black_box(hashes.iter().fold(0, |all, &hash| all ^ self.slots[self.home(hash)].hash));
            let numbers: Vec<u32> = hashes.iter().map(|&hash| self.search(hash, |_| true).unwrap_or(0)).collect();
            let ends: Vec<usize> = numbers.iter().map(|&number| self.list.ends[number as usize]).collect();
            black_box(ends.iter().fold(0, |all, &end| all ^ self.list.bytes[end.saturating_sub(1)]));
        }
        hashes
    }

    pub fn find(&self, key: &[u8]) -> Option<u32> {
        self.search(self.hash(key), |number| self.get(number) == key).ok()
    }

    pub fn find_row(&self, columns: &[impl Borrow<Column>], at: usize) -> Option<u32> {
        let mut key = Vec::with_capacity(64);
        of_row(columns, at, &mut key);
        self.find(&key)
    }

    /// The number of each row's key, if it has one.
    pub fn find_rows(&self, columns: &[impl Borrow<Column>], len: usize) -> Vec<Option<u32>> {
        if len == 1 {
            return vec![self.find_row(columns, 0)];
        }
        self.find_list(&KeyList::of_rows(columns, len))
    }

    /// The number of each key, if it has one.
    pub fn find_list(&self, keys: &KeyList) -> Vec<Option<u32>> {
        let len = keys.len();
        let mut numbers = Vec::with_capacity(len);
        for first in (0..len).step_by(BATCH) {
            let hashes = self.warm(keys, first..len.min(first + BATCH)).into_iter().enumerate();
            numbers.extend(
                hashes.map(|(at, hash)| self.search(hash, |number| self.get(number) == keys.get(first + at)).ok()),
            );
        }
        numbers
    }

    /// Adds each row's key. Returns their numbers, and the places of the rows whose keys were new.
    pub fn insert_rows(&mut self, columns: &[impl Borrow<Column>], len: usize) -> (Vec<u32>, Vec<u32>) {
        self.insert_list(&KeyList::of_rows(columns, len))
    }

    /// Adds each key. Returns their numbers.
    pub fn insert_all<'a>(&mut self, keys: impl Iterator<Item = &'a [u8]>) -> Vec<u32> {
        self.insert_list(&keys.collect()).0
    }

    /// As [`Keys::insert_rows`].
    pub fn insert_list(&mut self, keys: &KeyList) -> (Vec<u32>, Vec<u32>) {
        let len = keys.ends.len();
        let mut numbers = Vec::with_capacity(len);
        let mut new_places = Vec::new();
        for first in (0..len).step_by(BATCH) {
            for (hash, at) in self.warm(keys, first..len.min(first + BATCH)).into_iter().zip(first..) {
                let (number, is_new) = self.insert_hashed(keys.get(at), hash);
                numbers.push(number);
                if is_new {
                    new_places.push(at as u32);
                }
            }
        }
        (numbers, new_places)
    }

    /// The length of all its keys.
    pub fn key_bytes(&self) -> usize {
        self.list.bytes.len()
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        self.list.bytes.capacity() + self.list.ends.capacity() * size_of::<usize>() + size_of_val(&self.slots[..])
    }

    /// The key's number, and whether it is new.
    pub fn insert(&mut self, key: &[u8]) -> (u32, bool) {
        self.insert_hashed(key, self.hash(key))
    }

    #[inline(always)]
    fn insert_hashed(&mut self, key: &[u8], hash: u32) -> (u32, bool) {
        if 2 * self.len() >= self.slots.len() {
            self.grow();
        }
        match self.search(hash, |number| self.get(number) == key) {
            Ok(number) => (number, false),
            Err(free) => {
                self.list.push(key);
                self.slots[free] = Slot { next_number: self.len() as u32, hash };
                (self.len() as u32 - 1, true)
            }
        }
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Slot::default(); (2 * self.slots.len()).max(64)];
        for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|slot| slot.next_number > 0) {
            if let Err(free) = self.search(slot.hash, |_| false) {
                self.slots[free] = slot;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_numbered_as_they_come_whether_alone_or_by_rows() {
        let texts = (0..30_000).map(|n| (n % 9000 > 0).then(|| (n % 9000).to_string())).collect();
        let columns = [Column::of_texts(Type::Text, texts)];
        let mut keys = Keys::default();
        let mut key = Vec::new();
        let (numbers, new_places) = keys.insert_rows(&columns, 30_000);
        assert!(numbers.iter().copied().eq((0..30_000).map(|n| n % 9000)) && new_places.into_iter().eq(0..9000));
        for (at, found) in keys.find_rows(&columns, 30_000).into_iter().enumerate() {
            of_row(&columns, at, &mut key);
            assert_eq!([found, keys.find(&key)], [Some(numbers[at]); 2]);
        }
        assert_eq!(keys.find(b"other"), None);
    }
}
