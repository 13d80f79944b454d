//! `exception`: sets records aside for review.

use std::sync::{Arc, Mutex};

use weir_expr::{Column, Formula, TextsBuilder, Type};
use weir_runtime::config::{Diagnostic, Entries, FormulaText, Node, Setting, Spec};
use weir_runtime::target::AnyTarget;
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Order, Role, Segments, Writer, locked, settings};

use crate::seen_keys::SeenKeys;
use crate::similar::{Similar, SimilarSettings};

settings! {
    struct ExceptionSettings {
        /// Names, each with the condition that raises it.
        issues: Entries<FormulaText>,
        /// A key. If an earlier record had it here, the issue is `duplicate`; a key with a null never is.
        unique: Vec<FormulaText>,
        /// If an earlier record had nearly the same text, the issue is `similar`. `similar_to` has the earliest one's number.
        similar: Option<SimilarSettings>,
        /// Where such records go.
        to: AnyTarget,
    }
}

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "exception",
        doc: "A record with an issue goes to `to`, with an `issues` field that names them, and no further. It is no error row.",
        shape: ExceptionSettings::SHAPE,
        beside: &[],
        example: "exception: {issues: {no_name: name == null}, unique: [id], to: {file: review.csv}}",
    },
    bind,
};

struct Exception {
    issues: Vec<(String, Formula)>,
    unique: Vec<Formula>,
    seen: Mutex<SeenKeys>,
    /// With the slot of `similar_to`.
    similar: Option<(Similar, usize)>,
    slot: usize,
    writer: Writer,
}

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = ExceptionSettings::of_key(node, "exception")?;
    let issues: Vec<_> =
        settings.issues.iter().map(|(name, test)| (name.value.clone(), binder.formula_of(test, Type::Bool))).collect();
    let unique: Vec<_> = settings.unique.iter().map(|part| binder.formula(part)).collect();
    if issues.is_empty() && unique.is_empty() && settings.similar.is_none() {
        binder.note(Diagnostic::error(&settings.place, "`exception` needs `issues`, `unique` or `similar`"));
    }
    binder.filters();
    let slot = binder.slot(Type::Text);
    let mut extras = vec![("issues", Formula::field("issues", slot, Type::Text))];
    let mut similar = None;
    if let Some(settings) = &settings.similar {
        let slot = binder.slot(Type::Int);
        extras.push(("similar_to", Formula::field("similar_to", slot, Type::Int)));
        similar = Some((Similar::bind(settings, binder)?, slot));
    }
    let writer = binder.side_writer(&settings.to, extras, Role::Exception)?;
    binder.push(Exception { issues, unique, seen: Mutex::new(SeenKeys::new(binder)), similar, slot, writer })
}

impl Exception {
    fn duplicates(&self, chunk: &mut Chunk) -> Result<Vec<bool>, Fault> {
        if self.unique.is_empty() {
            return Ok(vec![false; chunk.live.len()]);
        }
        let key = chunk.eval_all(&self.unique);
        locked(&self.seen).add(chunk, &key, |at| key.iter().all(|part| !part.is_null(at)))
    }

    /// Sets `similar_to`, and returns which of the live records have one.
    fn near_duplicates(&self, chunk: &mut Chunk) -> Result<Vec<bool>, Fault> {
        let Some((similar, slot)) = &self.similar else { return Ok(vec![false; chunk.live.len()]) };
        let earliest = similar.add(chunk)?;
        let is_similar = (0..earliest.len()).map(|at| !earliest.is_null(at)).collect();
        chunk.set(*slot, Arc::new(earliest));
        Ok(is_similar)
    }
}

impl Block for Exception {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        // The key comes first, so that it counts even if an issue's test makes an error row.
        let duplicates = self.duplicates(chunk)?;
        let near_duplicates = self.near_duplicates(chunk)?;
        let truths = chunk.eval_all(self.issues.iter().map(|(_, test)| test));
        let all = chunk.live.clone();
        let mut names = TextsBuilder::default();
        for (at, is_duplicate) in duplicates.into_iter().enumerate() {
            let raised = self.issues.iter().zip(&truths).filter(|(_, truths)| truths.values()[at] == Some(true));
            let mut raised: Vec<&str> = raised.map(|((name, _), _)| name.as_str()).collect();
            raised.extend(is_duplicate.then_some("duplicate"));
            raised.extend(near_duplicates[at].then_some("similar"));
            names.push((!raised.is_empty()).then(|| raised.join(";")).as_deref());
        }
        let names = Arc::new(Column::of_texts(Type::Text, names.finish()));
        chunk.set(self.slot, names.clone());
        chunk.live = all.filter(|at, row| !names.is_null(at) && !chunk.has_ended(row));
        if !chunk.live.is_empty() {
            self.writer.run(chunk)?;
        }
        chunk.live = all.filter(|at, row| names.is_null(at) && !chunk.has_ended(row));
        Ok(())
    }

    fn order(&self) -> Order {
        if self.remembers() { Order::Chunks } else { Order::Any }
    }

    fn remembers(&self) -> bool {
        !self.unique.is_empty() || self.similar.is_some()
    }

    fn save(&self, records: u64, segments: &mut Segments) -> Result<Vec<u8>, Fault> {
        if let Some((similar, _)) = &self.similar {
            similar.save(records, segments)?;
        }
        locked(&self.seen).save(records, segments)
    }

    fn restore(&self, head: &[u8], segments: &Segments) -> Result<(), Fault> {
        locked(&self.seen).restore(head, segments)?;
        self.similar.as_ref().map_or(Ok(()), |(similar, _)| similar.restore(segments))
    }
}
