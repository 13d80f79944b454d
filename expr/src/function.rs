//! How a function is declared, and what it is given when it runs.

use std::sync::Arc;

use crate::tree::{Fact, Level};
use crate::{Column, Data, Failures, Moment, Native, Notations, Texts, TextsBuilder, Type, Value};

/// A function of the formula language. One declaration serves checking, evaluation, the reference and its tests.
pub struct Function {
    /// As the reference shows it: `Left(text, count)`. The name is the part before the bracket.
    pub signature: &'static str,
    pub doc: &'static str,
    /// What each argument is converted to.
    pub params: &'static [Param],
    /// How many arguments may be given. Past `params`, the last one repeats.
    pub arity: std::ops::RangeInclusive<usize>,
    pub returns: Returns,
    /// Formulas with the text of their results.
    pub examples: &'static [(&'static str, &'static str)],
    pub run: fn(&mut Call) -> Column,
}

/// What an argument must be.
#[derive(Clone, Copy)]
pub enum Param {
    /// Converted to this type.
    Is(Type),
    /// An int, decimal or float.
    Number,
    /// A date or timestamp, with or without a zone.
    Time,
    /// As `Time`, but text stays text, so that the function sees whether it has a zone offset.
    TimeOrText,
    /// Left as it is.
    Any,
    /// Converted to the type in which all such arguments compare.
    Alike,
    /// As `Alike`, in a type that has an order.
    Ordered,
    /// Text, which is checked before the run if it is constant.
    Checked(fn(&str) -> Result<(), String>),
}

/// An argument's type, and its value if it is constant.
type ArgumentInfo = (Type, Option<Value>);

/// The type of a function's result.
#[derive(Clone, Copy)]
pub enum Returns {
    Is(Type),
    /// The type of the first argument, after its conversion.
    First,
    /// Worked out from the arguments' types, and their values where constant.
    By(fn(&[ArgumentInfo]) -> Type),
    /// Of this type, and different each time.
    Random(Type),
    /// Built into the checker, which alone can be lazy or reach the run.
    #[doc(hidden)]
    Intrinsic(Intrinsic),
}

#[derive(Clone, Copy)]
pub enum Intrinsic {
    Data,
    If,
    Coalesce,
    Log(Level),
    Fact(Fact, Type),
    Today,
    Convert(Type),
}

impl Function {
    pub fn name(&self) -> &'static str {
        self.signature.split('(').next().unwrap_or_default()
    }
}

/// The functions that formulas may call, by topic.
#[derive(Clone)]
pub struct Library {
    pub topics: Vec<(&'static str, &'static [Function])>,
}

impl Default for Library {
    fn default() -> Library {
        Library { topics: crate::functions::TOPICS.to_vec() }
    }
}

impl Library {
    pub fn functions(&self) -> impl DoubleEndedIterator<Item = &'static Function> {
        self.topics.iter().flat_map(|(_, functions)| functions.iter())
    }

    pub(crate) fn find(&self, name: &str) -> Option<&'static Function> {
        self.functions().rfind(|function| function.name().eq_ignore_ascii_case(name))
    }
}

/// One call of a function over whole columns.
pub struct Call<'a> {
    pub args: &'a [Arc<Column>],
    pub len: usize,
    /// The type of the result.
    pub ty: Type,
    pub failures: &'a mut Failures,
}

/// One record's arguments.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    columns: &'a [Arc<Column>],
    at: usize,
}

impl<'a> Args<'a> {
    pub fn count(self) -> usize {
        self.columns.len()
    }

    /// A text or JSON argument; empty if it is null or was not given.
    #[inline]
    pub fn text(self, place: usize) -> &'a str {
        self.columns.get(place).and_then(|column| column.texts().get(self.at)).unwrap_or_default()
    }

    /// A fixed-size argument; zero if it is null or was not given.
    #[inline]
    pub fn get<T: Native>(self, place: usize) -> T {
        self.optional(place).unwrap_or_default()
    }

    #[inline]
    pub fn optional<T: Native>(self, place: usize) -> Option<T> {
        *self.columns.get(place)?.values().get(self.at)?
    }

    /// A date or timestamp argument.
    #[inline]
    pub fn moment(self, place: usize) -> Moment {
        match self.columns.get(place) {
            Some(column) if column.ty == Type::Date => Moment::midnight(self.get(place)),
            _ => self.get(place),
        }
    }

    /// The `date_format` of a text argument's source.
    pub(crate) fn date_format(self, place: usize) -> Option<&'a str> {
        self.columns.get(place)?.texts().notations.get(self.at)?.date_format.as_deref()
    }

    pub fn is_null(self, place: usize) -> bool {
        self.columns[place].is_null(self.at)
    }
}

impl<'a> Call<'a> {
    pub(crate) fn run(
        function: &Function,
        args: &[Arc<Column>],
        len: usize,
        ty: Type,
        failures: &mut Failures,
    ) -> Column {
        let mut result = (function.run)(&mut Call { args, len, ty, failures });
        // Trim(price) is still spelled as its file spells numbers.
        if let (Data::Text(texts), Some(Data::Text(first))) = (&mut result.data, args.first().map(|arg| &arg.data))
            && matches!(texts.notations, Notations::All(None))
            && !matches!(function.params.first(), Some(Param::Ordered))
        {
            texts.notations.clone_from(&first.notations);
        }
        result
    }

    /// Each record's arguments, nulls included.
    pub fn all(&self) -> impl ExactSizeIterator<Item = Args<'a>> + use<'a> {
        let columns = self.args;
        (0..self.len).map(move |at| Args { columns, at })
    }

    /// Each record's arguments, or nothing for a record with a null among them.
    fn without_nulls(&self) -> impl ExactSizeIterator<Item = Option<Args<'a>>> + use<'a> {
        let nullable: Vec<&Column> =
            self.args.iter().map(|column| &**column).filter(|column| column.has_null()).collect();
        self.all().map(move |args| (!nullable.iter().any(|column| column.is_null(args.at))).then_some(args))
    }

    /// Computes a fixed-size result for each record. A null argument gives null; `Err` makes an error row.
    #[inline]
    pub fn map<T: Native>(&mut self, mut each: impl FnMut(Args<'a>) -> Result<Option<T>, String>) -> Column {
        let all = self.without_nulls();
        let each = |args: Option<Args<'a>>| {
            let args = args?;
            each(args).map_err(|why| self.failures.push((args.at as u32, why))).ok()?
        };
        Column::new(self.ty, all.map(each).collect())
    }

    /// Computes a text for each record: `each` appends it, or returns `false` for null. A null argument gives null.
    #[inline]
    pub fn write(&mut self, mut each: impl FnMut(Args<'a>, &mut String) -> Result<bool, String>) -> Column {
        let mut texts = TextsBuilder::default();
        for args in self.without_nulls() {
            texts.write(|out| {
                let Some(args) = args else { return false };
                let start = out.len();
                let written =
                    each(args, out).and_then(|some| Texts::check_size(out.len() - start, start).map(|()| some));
                written.map_err(|why| self.failures.push((args.at as u32, why))).unwrap_or(false)
            });
        }
        Column::of_texts(self.ty, texts.finish())
    }

    /// Picks a part of each record's first argument, without copying it. A null argument gives null.
    #[inline]
    pub fn slice(&mut self, mut each: impl FnMut(Args<'a>) -> Result<Option<&'a str>, String>) -> Column {
        let texts = self.args[0].texts();
        let all = self.without_nulls();
        let each = |args: Option<Args<'a>>| {
            let args = args?;
            let part = each(args).map_err(|why| self.failures.push((args.at as u32, why))).ok()??;
            let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - texts.buffer.as_ptr().addr() };
            Some(crate::Span::between(start, start + part.len()))
        };
        Column::of_texts(
            self.ty,
            texts.with_spans(all.map(each).map(|span| span.unwrap_or(crate::Span::NULL)).collect()),
        )
    }
}
