//! `dedupe`: one whole record for each key.

use std::sync::Mutex;

use weir_expr::Formula;
use weir_runtime::config::{Diagnostic, Either, FormulaText, Node, Required, Setting, Spec};
use weir_runtime::{Binder, Block, BlockKind, Chunk, Fault, Order, Segments, locked, settings, words};

use crate::seen_keys::SeenKeys;
use crate::sorting::{OutputOrder, RankRecords, Ranking, SortKeys};

settings! {
    struct DedupeSettings {
        /// The values that make a key. Nulls are equal.
        by: Required<Vec<FormulaText>>,
        /// Which record of a key goes on. Any but `first` holds the records. Default: `first`.
        keep: Option<Either<End, Extreme>>,
    }
}

words! {
    enum End {
        First = "first",
        Last = "last",
    }
}

settings! {
    struct Extreme {
        /// The record with the greatest value. A tie keeps the earlier one.
        max: Option<FormulaText>,
        /// The record with the least value.
        min: Option<FormulaText>,
    }
}

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "dedupe",
        doc: "Passes on one whole record for each key, in source order. The others go no further, which is no error.",
        shape: DedupeSettings::SHAPE,
        beside: &[],
        example: "dedupe: {by: [name], keep: {max: Int(id)}}",
    },
    bind,
};

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = DedupeSettings::of_key(node, "dedupe")?;
    if settings.by.is_empty() {
        return binder.report(Diagnostic::error(&settings.place, "`dedupe` needs a key under `by`"));
    }
    let by = settings.by.iter().map(|key| binder.formula(key)).collect();
    let (rank, later_wins) = match settings.keep {
        None | Some(Either::First(End::First)) => {
            binder.needs_other_records();
            binder.push(KeepFirst { by, seen: Mutex::new(SeenKeys::new(binder)) });
            binder.filters();
            return Some(());
        }
        Some(Either::First(End::Last)) => (SortKeys::default(), true),
        Some(Either::Second(Extreme { max: Some(max), min: None, .. })) => (SortKeys::one(&max, true, binder), false),
        Some(Either::Second(Extreme { max: None, min: Some(min), .. })) => (SortKeys::one(&min, false, binder), false),
        Some(Either::Second(extreme)) => {
            return binder.report(Diagnostic::error(&extreme.place, "`keep` needs just one of `max` and `min`"));
        }
    };
    RankRecords::bind(by, rank, Ranking { count: 1, later_wins, order: OutputOrder::AsTheyCame }, binder)
}

/// Lets a record go on if its key is new, which takes no holding.
struct KeepFirst {
    by: Vec<Formula>,
    seen: Mutex<SeenKeys>,
}

impl Block for KeepFirst {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let key = chunk.eval_all(&self.by);
        let is_repeat = locked(&self.seen).add(chunk, &key, |_| true)?;
        chunk.live = chunk.live.filter(|at, _| !is_repeat[at]);
        Ok(())
    }

    fn order(&self) -> Order {
        Order::Chunks
    }

    fn remembers(&self) -> bool {
        true
    }

    fn save(&self, records: u64, segments: &mut Segments) -> Result<Vec<u8>, Fault> {
        locked(&self.seen).save(records, segments)
    }

    fn restore(&self, head: &[u8], segments: &Segments) -> Result<(), Fault> {
        locked(&self.seen).restore(head, segments)
    }
}
