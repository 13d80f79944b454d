//! Joining the fields of a gateway's two branches.

use weir_expr::{Formula, Type, Value};

use super::fields::{Kind, Named};
use super::{Binder, Fields};

/// A field that differs between two branches.
pub struct Merge {
    pub slot: usize,
    pub ty: Type,
    pub sides: [Formula; 2],
}

impl Binder<'_> {
    /// Joins the fields of a first branch with those of the second, which are in reach now.
    pub fn join(&mut self, first: Fields) -> Vec<Merge> {
        let second = std::mem::replace(&mut self.fields, first.clone());
        self.add_names_of_second(&first, &second);
        let sides = [&first, &second];
        let mut merges = Vec::new();
        for (at, Named { name, kind, .. }) in self.fields.named.clone().into_iter().enumerate() {
            let slots = sides.map(|side| side.get(&name).map(|named| named.slot));
            // A row's slots are null wherever they were not set.
            if kind != Kind::Field && slots.contains(&None) {
                continue;
            }
            if slots[0] != slots[1] || slots[0].is_none() {
                let values = sides.map(|side| self.value_among(side, &name));
                self.fields.named[at].slot = merges.push_mut(self.merge(values)).slot;
            }
            if self.input.is_open && self.fields.is_removed(&name) {
                merges.extend(self.merge_presence(at, sides));
            }
        }
        merges
    }

    fn add_names_of_second(&mut self, first: &Fields, second: &Fields) {
        let fields = &mut self.fields;
        fields.is_unsure |= second.is_unsure;
        fields.repeated.extend(second.repeated.iter().filter(|name| !first.repeated.contains(name)).cloned());
        fields.removed.extend(second.removed.iter().filter(|name| !first.removed.contains(name)).cloned());
        fields.unsure_rows.extend(second.unsure_rows.iter().cloned());
        // A field that only the first branch has removed goes back to its place. A new one goes last.
        let mut own_place = 0;
        for named in &second.named {
            if first.find(&named.name).is_none() {
                let place = if first.is_removed(&named.name) { own_place } else { fields.named.len() };
                fields.named.insert(place, named.clone());
            }
            own_place = fields.find(&named.name).map_or(own_place, |at| at + 1);
        }
        // A key that only one branch has removed no longer passes through by itself, so it becomes a field.
        for key in self.fields.removed.clone() {
            if first.is_removed(&key) != second.is_removed(&key)
                && self.fields.find(&key).is_none()
                && let Some(slot) = self.guess(&key)
            {
                self.fields.named.push(Named::new(&key, slot, Kind::Field));
            }
        }
    }

    fn merge(&mut self, sides: [Formula; 2]) -> Merge {
        let ty = sides[0].ty().meet(sides[1].ty());
        Merge { slot: self.slot(ty), ty, sides: sides.map(|side| side.widened(ty)) }
    }

    /// For a field that has the name of a removed key: settles which key it stands for, and which records lack it.
    fn merge_presence(&mut self, at: usize, sides: [&Fields; 2]) -> Option<Merge> {
        let name = self.fields.named[at].name.clone();
        let named = sides.map(|side| side.get(&name));
        let mut key = named.iter().flatten().find_map(|named| named.key.clone());
        if sides.iter().any(|side| !side.is_removed(&name)) {
            key.get_or_insert_with(|| name.clone());
        }
        self.fields.named[at].key = key;
        if let [Some(first), Some(second)] = named
            && first.absent == second.absent
        {
            return None;
        }
        let flags = named.map(|named| match named.and_then(|named| named.absent) {
            Some(slot) => self.read(&name, slot),
            None => Formula::constant(&Value::Bool(named.is_none())),
        });
        let merge = self.merge(flags);
        self.fields.named[at].absent = Some(merge.slot);
        Some(merge)
    }
}
