//! Sums, extremes and counts, for `output` (one group) and `aggregate` (many).

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use weir_expr::{Column, Data, Decimal, Formula, Moment, Native, Notations, Texts, Type, Value, convert};
use weir_runtime::config::{Diagnostic, FormulaText, Node};
use weir_runtime::{Binder, Fault};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Operation {
    Sum,
    Min,
    Max,
    Count,
    Avg,
    First,
    Last,
}

/// What is kept for each group.
#[derive(Clone, Serialize, Deserialize)]
enum Values {
    Int(Vec<Option<i64>>),
    Decimal(Vec<Option<Decimal>>),
    Float(Vec<Option<f64>>),
    Bool(Vec<Option<bool>>),
    Moment(Vec<Option<Moment>>),
    Text(Vec<Option<CompactString>>),
}

macro_rules! each_kind {
    ($kept:expr, $values:ident => $on_values:expr) => {
        each_kind!($kept, $values => $on_values, $values => $on_values)
    };
    ($kept:expr, $texts:ident => $on_texts:expr, $values:ident => $on_values:expr) => {
        match $kept {
            Values::Text($texts) => $on_texts,
            Values::Int($values) => $on_values,
            Values::Decimal($values) => $on_values,
            Values::Float($values) => $on_values,
            Values::Bool($values) => $on_values,
            Values::Moment($values) => $on_values,
        }
    };
}

/// One summary of one formula, for any number of groups. Nulls are left out.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub name: String,
    /// The type of its results.
    pub ty: Type,
    operation: Operation,
    kept: Values,
    /// How many values each group has had, where that matters.
    counts: Vec<i64>,
    /// How the source spells the texts that are kept.
    notations: Notations,
    /// The memory of the texts that are too long to be kept in place.
    #[serde(skip)]
    text_bytes: usize,
}

impl Summary {
    /// Binds the one of `operations` that the map at `place` gives. Returns the summary, and the formula that it takes.
    pub fn bind(
        name: &str,
        operations: &[(Operation, &Option<FormulaText>)],
        place: &Range<usize>,
        binder: &mut Binder,
    ) -> Option<(Summary, Formula)> {
        let mut given = operations.iter().filter_map(|(operation, formula)| Some((*operation, formula.as_ref()?)));
        let (Some((operation, value)), None) = (given.next(), given.next()) else {
            return binder.report(Summary::needs_one_operation(name, place));
        };
        let formula = binder.formula(value);
        let ty = match (operation, formula.ty()) {
            (Operation::Min | Operation::Max, Type::Untyped) => {
                let help = "declare it under `types` in the query, or convert it with Decimal(…), Date(…) or Text(…)";
                binder.note(
                    Diagnostic::error(&value.at, "untyped values have no order: they could be numbers, dates or text")
                        .help(help),
                );
                Type::Json
            }
            (Operation::Min | Operation::Max, Type::Json) => Type::Decimal,
            (Operation::Sum | Operation::Avg, Type::Float) => Type::Float,
            (Operation::Sum, Type::Int) => Type::Int,
            (Operation::Sum | Operation::Avg, ty) if ty.is_number() || ty.is_loose() || ty == Type::Null => {
                Type::Decimal
            }
            (Operation::Sum | Operation::Avg, ty) => {
                return binder.report(Diagnostic::error(&value.at, format!("expected a number, found {ty}")));
            }
            (_, ty) => ty,
        };
        binder.can_fail();
        Some((Summary::new(name, operation, ty), formula.converted(ty, None)))
    }

    pub fn needs_one_operation(name: &str, place: &Range<usize>) -> Diagnostic {
        Diagnostic::error(place, format!("`{name}` needs just one operation, as in {{sum: qty}}"))
    }

    /// Keeps each value of a column as a group, so that the column can be stored.
    pub fn of_column(column: &Column) -> Summary {
        let (kept, notations) = match column.data.clone() {
            Data::Text(texts) => {
                (Values::Text(texts.iter().map(|text| text.map(Into::into)).collect()), texts.notations)
            }
            Data::Int(values) => (Values::Int(values), Notations::default()),
            Data::Decimal(values) => (Values::Decimal(values), Notations::default()),
            Data::Float(values) => (Values::Float(values), Notations::default()),
            Data::Bool(values) => (Values::Bool(values), Notations::default()),
            Data::Moment(values) => (Values::Moment(values), Notations::default()),
        };
        let (name, counts) = (String::new(), Vec::new());
        Summary { name, ty: column.ty, operation: Operation::First, kept, counts, notations, text_bytes: 0 }
    }

    /// Keeps each group's first value.
    pub fn first(name: &str, ty: Type) -> Summary {
        Summary::new(name, Operation::First, ty)
    }

    fn new(name: &str, operation: Operation, ty: Type) -> Summary {
        let empty = Summary::of_column(&Column::nulls(ty, 0));
        let ty = if operation == Operation::Count { Type::Int } else { ty };
        Summary { name: name.to_owned(), ty, operation, ..empty }
    }

    /// Whether saved summaries can go on as these.
    pub fn are_alike<'a>(
        saved: impl Iterator<Item = &'a Summary>,
        these: impl Iterator<Item = &'a Summary>,
    ) -> Result<(), Fault> {
        let key = |summary: &'a Summary| (&summary.name, summary.ty, summary.operation);
        if saved.map(key).eq(these.map(key)) { Ok(()) } else { Err(Fault::new("what it sums up has changed")) }
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        fn bytes<T>(values: &Vec<T>) -> usize {
            values.capacity() * size_of::<T>()
        }
        let notations = if let Notations::Each(each) = &self.notations { bytes(each) } else { 0 };
        each_kind!(&self.kept, values => bytes(values)) + bytes(&self.counts) + notations + self.text_bytes
    }

    /// Gets ready to keep texts of these notations. Returns whether each must be set, which is rare and slow.
    fn admit_notations(&mut self, theirs: &Notations) -> bool {
        let (Notations::All(ours), Values::Text(texts)) = (&self.notations, &self.kept) else { return true };
        if let Notations::All(their_one) = theirs {
            if ours.as_ref().map(Arc::as_ptr) == their_one.as_ref().map(Arc::as_ptr) {
                return false;
            }
            if texts.iter().all(Option::is_none) {
                self.notations = theirs.clone();
                return false;
            }
        }
        self.notations = Notations::Each(vec![ours.clone(); texts.len()]);
        true
    }

    /// Makes room for this many groups.
    pub fn resize(&mut self, groups: usize) {
        if self.operation != Operation::Count {
            each_kind!(&mut self.kept, values => values.resize(groups, None));
        }
        if matches!(self.operation, Operation::Count | Operation::Avg) {
            self.counts.resize(groups, 0);
        }
    }

    /// Adds each value to its group.
    pub fn add(&mut self, groups: impl Iterator<Item = usize> + Clone, values: &Column) -> Result<(), Fault> {
        if !self.counts.is_empty() {
            let (counts, has_null) = (&mut self.counts[..], values.has_null());
            groups
                .clone()
                .zip(0..values.len())
                .for_each(|(group, at)| counts[group] += i64::from(!(has_null && values.is_null(at))));
        }

        let operation = self.operation;
        let sets_notations = match values.as_texts() {
            Some(texts) if operation != Operation::Count && texts.iter().any(|text| text.is_some()) => {
                self.admit_notations(&texts.notations)
            }
            _ => false,
        };
        let replaces = |order: Option<Ordering>| match operation {
            Operation::Min => order == Some(Ordering::Less),
            Operation::Max => order == Some(Ordering::Greater),
            other => other == Operation::Last,
        };
        let sums = matches!(operation, Operation::Sum | Operation::Avg);
        let fits = match &mut self.kept {
            _ if operation == Operation::Count => Some(()),
            Values::Int(kept) if sums => combine(kept, groups, values, i64::checked_add),
            Values::Decimal(kept) if sums => add_decimals(kept, groups, values.values()),
            Values::Float(kept) if sums => combine(kept, groups, values, |a, b| Some(a + b)),
            kept => each_kind!(kept,
                kept => {
                    let texts = values.texts();
                for (at, (group, text)) in groups.zip(texts.iter()).enumerate() {
                    if text.is_some() && kept[group].as_deref().is_none_or(|old| replaces(text.partial_cmp(&Some(old)))) {
                        let old = std::mem::replace(&mut kept[group], text.map(CompactString::new));
                        self.text_bytes = (self.text_bytes + heap_bytes(&kept[group])).saturating_sub(heap_bytes(&old));
                        if sets_notations {
                            self.notations.set(group, texts.notations.get(at));
                        }
                    }
                }
                    Some(())
                },
                kept => combine(kept, groups, values, |old, new| Some(if replaces(new.partial_cmp(&old)) { new } else { old }))),
        };
        fits.ok_or_else(|| Fault::new(format!("the sum `{}` overflows {}", self.name, self.ty)))
    }

    /// The results of some groups.
    pub fn results(&self, groups: &[u32]) -> Column {
        let places = groups.iter().map(|&group| group as usize);
        match (self.operation, &self.kept) {
            (Operation::Count, _) => Column::new(self.ty, places.map(|group| Some(self.counts[group])).collect()),
            (Operation::Avg, Values::Float(sums)) => {
                Column::new(self.ty, places.map(|group| Some(sums[group]? / self.counts[group] as f64)).collect())
            }
            (Operation::Avg, Values::Decimal(sums)) => {
                Column::new(self.ty, places.map(|group| sums[group]?.checked_div(self.counts[group].into())).collect())
            }
            (Operation::Sum, Values::Decimal(sums)) => {
                Column::new(self.ty, places.map(|group| sums[group].map(Decimal::shortest)).collect())
            }
            _ => self.kept_values(groups),
        }
    }

    fn kept_values(&self, groups: &[u32]) -> Column {
        let places = groups.iter().map(|&group| group as usize);
        each_kind!(&self.kept,
            texts => {
                let texts = places.map(|group| texts[group].as_deref()).collect();
                Column::of_texts(self.ty, Texts { notations: self.notations.take(groups), ..texts })
            },
            values => Column::new(self.ty, places.map(|group| values[group]).collect()))
    }

    /// All that it keeps of some groups: a value and a count, either of which is null if it has no use for it.
    pub fn state(&self, groups: &[u32]) -> [Column; 2] {
        let counts = groups.iter().map(|&group| self.counts.get(group as usize).copied()).collect();
        let values = match self.operation {
            Operation::Count => Column::nulls(Type::Int, groups.len()),
            _ => self.kept_values(groups),
        };
        [values, Column::new(Type::Int, counts)]
    }

    /// A summary like this one, of the groups that had that [state](Summary::state).
    pub fn with_state(&self, values: &Column, counts: &Column) -> Summary {
        let counts = counts.values::<i64>().iter().flatten().copied().collect();
        Summary { name: self.name.clone(), operation: self.operation, counts, ..Summary::of_column(values) }
    }

    /// Keeps just these groups, which are then numbered from 0.
    pub fn retain(&mut self, groups: &[u32]) {
        fn pick<T: Default>(all: &mut Vec<T>, groups: &[u32]) {
            *all = groups.iter().filter_map(|&group| all.get_mut(group as usize).map(std::mem::take)).collect();
        }
        each_kind!(&mut self.kept, values => pick(values, groups));
        pick(&mut self.counts, groups);
        self.notations = self.notations.take(groups);
        if let Values::Text(texts) = &self.kept {
            self.text_bytes = texts.iter().map(heap_bytes).sum();
        }
    }

    /// A copy of some groups, numbered from 0.
    pub fn subset(&self, groups: &[u32]) -> Summary {
        fn pick<T: Clone>(all: &[T], groups: &[u32]) -> Vec<T> {
            groups.iter().filter_map(|&group| all.get(group as usize).cloned()).collect()
        }
        let kept = match &self.kept {
            Values::Int(values) => Values::Int(pick(values, groups)),
            Values::Decimal(values) => Values::Decimal(pick(values, groups)),
            Values::Float(values) => Values::Float(pick(values, groups)),
            Values::Bool(values) => Values::Bool(pick(values, groups)),
            Values::Moment(values) => Values::Moment(pick(values, groups)),
            Values::Text(values) => Values::Text(pick(values, groups)),
        };
        let (counts, notations) = (pick(&self.counts, groups), self.notations.take(groups));
        Summary {
            name: self.name.clone(),
            ty: self.ty,
            operation: self.operation,
            kept,
            counts,
            notations,
            text_bytes: 0,
        }
    }

    /// Gives `groups` what the groups of a [subset](Summary::subset) hold.
    pub fn overwrite(&mut self, groups: &[u32], subset: Summary) {
        fn put<T>(all: &mut [T], groups: &[u32], values: Vec<T>) {
            for (&group, value) in groups.iter().zip(values) {
                if let Some(place) = all.get_mut(group as usize) {
                    *place = value;
                }
            }
        }
        if let Values::Text(texts) = &subset.kept
            && texts.iter().any(Option::is_some)
        {
            self.text_bytes += texts.iter().map(heap_bytes).sum::<usize>();
            if self.admit_notations(&subset.notations) {
                for (at, &group) in groups.iter().enumerate() {
                    self.notations.set(group as usize, subset.notations.get(at));
                }
            }
        }
        match (&mut self.kept, subset.kept) {
            (Values::Int(all), Values::Int(values)) => put(all, groups, values),
            (Values::Decimal(all), Values::Decimal(values)) => put(all, groups, values),
            (Values::Float(all), Values::Float(values)) => put(all, groups, values),
            (Values::Bool(all), Values::Bool(values)) => put(all, groups, values),
            (Values::Moment(all), Values::Moment(values)) => put(all, groups, values),
            (Values::Text(all), Values::Text(values)) => put(all, groups, values),
            _ => {}
        }
        put(&mut self.counts, groups, subset.counts);
    }

    /// Reads an `initial` value in the type of the results.
    pub fn initial(&self, node: &Node) -> Result<Value, String> {
        let value = node.as_value().unwrap_or_default();
        if convert::is_possible(value.ty(), self.ty) {
            value.convert(self.ty)
        } else {
            Err(format!("{value} is not of type {}", self.ty))
        }
    }
}

#[inline]
fn heap_bytes(text: &Option<CompactString>) -> usize {
    text.as_ref().filter(|text| text.is_heap_allocated()).map_or(0, CompactString::capacity)
}

/// `None` if a sum overflows.
fn add_decimals(
    kept: &mut [Option<Decimal>],
    groups: impl Iterator<Item = usize> + Clone,
    values: &[Option<Decimal>],
) -> Option<()> {
    #[cold]
    fn add_any(sum: &mut Option<Decimal>, new: &Decimal) -> Option<()> {
        sum.map_or(Some(*new), |old| old.checked_add(*new)).map(|all| *sum = Some(all))
    }
    if kept.len() > 4096 {
        // These loads do not wait for one another, so the sums reach the cache sooner than the loop would bring them.
        std::hint::black_box(
            groups
                .clone()
                .take(values.len())
                .map(|group| kept[group].map_or(0, |sum| sum.units() as u8))
                .fold(0, |all, bits| all ^ bits),
        );
    }
    for (group, value) in groups.zip(values) {
        let (sum, Some(new)) = (&mut kept[group], value) else { continue };
        match sum.and_then(|old| old.quick_add(*new)) {
            Some(all) => *sum = Some(all),
            None => add_any(sum, new)?,
        }
    }
    Some(())
}

/// `None` if `join` overflows.
#[inline]
fn combine<T: Native>(
    kept: &mut [Option<T>],
    groups: impl Iterator<Item = usize>,
    values: &Column,
    join: impl Fn(T, T) -> Option<T>,
) -> Option<()> {
    for (group, value) in groups.zip(values.values::<T>()) {
        if let Some(new) = *value {
            kept[group] = Some(kept[group].map_or(Some(new), |old| join(old, new))?);
        }
    }
    Some(())
}
