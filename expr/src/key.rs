//! Keys for lookups, groups and uniqueness: bytes that are equal just when the values are.

use std::borrow::Borrow;
use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::{Column, Data, Decimal, Type, json};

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

/// A set of keys, numbered from 0 in the order in which they came.
#[derive(Clone, Default)]
pub struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// Each key's number, and half of its hash so that the table can grow without reading the keys.
    table: HashTable<(u32, u32)>,
    hasher: foldhash::fast::RandomState,
}

fn spread(half: u32) -> u64 {
    u64::from(half) << 32 | u64::from(half)
}

fn nth<'a>(bytes: &'a [u8], ends: &[usize], number: u32) -> &'a [u8] {
    &bytes[number.checked_sub(1).map_or(0, |before| ends[before as usize])..ends[number as usize]]
}

impl Keys {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn get(&self, number: u32) -> &[u8] {
        nth(&self.bytes, &self.ends, number)
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<u32> {
        let half = self.hasher.hash_one(key) as u32;
        self.table
            .find(spread(half), |&(number, its)| its == half && self.get(number) == key)
            .map(|(number, _)| *number)
    }

    /// The number of each row's key, if it has one.
    pub fn find_rows(&self, columns: &[impl Borrow<Column>], len: usize) -> Vec<Option<u32>> {
        let mut key = Vec::new();
        let find = |at| {
            of_row(columns, at, &mut key);
            self.find(&key)
        };
        (0..len).map(find).collect()
    }

    /// Adds each row's key. Returns their numbers, and the places of the rows whose keys were new.
    pub fn insert_rows(&mut self, columns: &[impl Borrow<Column>], len: usize) -> (Vec<u32>, Vec<u32>) {
        let (mut key, mut new_places) = (Vec::new(), Vec::new());
        let insert = |at| {
            of_row(columns, at, &mut key);
            let (number, is_new) = self.insert(&key);
            new_places.extend(is_new.then_some(at as u32));
            number
        };
        ((0..len).map(insert).collect(), new_places)
    }

    /// The key's number, and whether it is new.
    #[inline]
    pub fn insert(&mut self, key: &[u8]) -> (u32, bool) {
        let (half, Keys { bytes, ends, table, .. }) = (self.hasher.hash_one(key) as u32, self);
        match table.entry(
            spread(half),
            |&(number, its)| its == half && nth(bytes, ends, number) == key,
            |(_, its)| spread(*its),
        ) {
            Entry::Occupied(known) => (known.get().0, false),
            Entry::Vacant(room) => {
                room.insert((ends.len() as u32, half));
                bytes.extend_from_slice(key);
                ends.push(bytes.len());
                (ends.len() as u32 - 1, true)
            }
        }
    }
}
