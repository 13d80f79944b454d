//! `top`: the best few records of each group.

use weir_runtime::config::{Count, Diagnostic, FormulaText, Node, Required, Setting, Spec};
use weir_runtime::{Binder, BlockKind, settings};

use crate::sorting::{OutputOrder, RankRecords, Ranking, SortKeys};

settings! {
    struct TopSettings {
        /// How many records of each group.
        n: Count<1>,
        /// The values that make a group. Default: all records are one.
        by: Vec<FormulaText>,
        /// The keys to rank by, as for `sort`. The first records are the best.
        order_by: Required<Vec<FormulaText>>,
    }
}

pub(crate) static KIND: BlockKind = BlockKind {
    spec: Spec {
        name: "top",
        doc: "Holds the records, and passes on the best of each group: the groups in first-seen order, each from its best record down. A tie goes to the earlier record.",
        shape: TopSettings::SHAPE,
        beside: &[],
        example: "top: {n: 3, by: [name], order_by: [Int(qty) desc]}",
    },
    bind,
};

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let settings = TopSettings::of_key(node, "top")?;
    let by = settings.by.iter().map(|key| binder.formula(key)).collect();
    if settings.order_by.is_empty() {
        return binder.report(Diagnostic::error(&settings.place, "`top` needs a key under `order_by`"));
    }
    let rank = SortKeys::bind(settings.order_by.iter().map(|item| &item.0), binder);
    let count = usize::try_from(settings.n.0).unwrap_or(usize::MAX);
    RankRecords::bind(by, rank, Ranking { count, later_wins: false, order: OutputOrder::ByGroup }, binder)
}
