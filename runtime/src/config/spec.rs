//! Declarations of what the app file may hold. They feed validation, the JSON Schema and the reference.

use weir_expr::{Type, did_you_mean};

use super::{Content, Diagnostic, Node};

/// The kinds of source and target, whose keys a map is checked against.
pub trait Kinds {
    /// The keys of the kind of source that the map selects, or else every kind's selector.
    fn source_keys(&self, node: &Node) -> Result<Vec<&'static Key>, Vec<&'static str>>;

    /// The same for targets. `selector` chooses the kind, whatever the map has.
    fn target_keys(&self, node: &Node, selector: Option<&str>) -> Result<Vec<&'static Key>, Vec<&'static str>>;
}

/// The declaration of a block or a workflow step.
pub struct Spec {
    pub name: &'static str,
    pub doc: &'static str,
    /// The shape of the value under `name`.
    pub shape: Shape,
    /// Keys that stand beside `name`, such as `then`.
    pub beside: &'static [Key],
    /// YAML that uses it.
    pub example: &'static str,
}

/// A key of a map.
#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub is_required: bool,
    pub doc: &'static str,
}

/// What a value must look like.
#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    /// Text in which `${name}` and `${env.X}` are filled in.
    Template,
    Formula,
    Flag,
    /// A whole number from this one up.
    Count(u64),
    Number,
    Duration,
    Type,
    /// One of these words.
    Word(&'static [&'static str]),
    /// Any value, lists and maps included.
    Any,
    /// Any single value.
    Scalar,
    /// A list of blocks.
    Blocks,
    /// A list of workflow steps.
    Steps,
    /// A flow, which checks itself when it is bound.
    Flow,
    /// A connection: a URL, or a map with `url` and the keys of its kind.
    Connection,
    /// A list. One value alone is a list of one.
    List(&'static Shape),
    /// A map with these keys.
    Map(&'static [Key]),
    /// A map with keys of the user's choosing.
    Named(&'static Shape),
    Either(&'static [Shape]),
    /// The keys of one kind of source, and these.
    Source(&'static [Key]),
    /// The keys of one kind of target (the one with this selector, if given), and these.
    Target(Option<&'static str>, &'static [Key]),
}

impl Key {
    pub const fn required(name: &'static str, shape: Shape, doc: &'static str) -> Key {
        Key { name, shape, is_required: true, doc }
    }

    pub const fn optional(name: &'static str, shape: Shape, doc: &'static str) -> Key {
        Key { name, shape, is_required: false, doc }
    }

    /// Checks a map against the keys that it may have.
    pub fn validate<'a>(
        keys: impl Iterator<Item = &'a Key> + Clone,
        node: &Node,
        kinds: &dyn Kinds,
        found: &mut Vec<Diagnostic>,
    ) {
        for (name, key_node, value) in node.entries() {
            if let Some(key) = keys.clone().find(|key| key.name == name) {
                key.shape.validate(value, kinds, found);
                continue;
            }
            let names: Vec<&str> = keys.clone().map(|key| key.name).collect();
            let help = did_you_mean(names.iter().copied(), name)
                .or((!names.is_empty()).then(|| format!("the keys here are {}", names.join(", "))));
            found.push(Diagnostic::error(&key_node.at, format!("unknown key `{name}`")).maybe_help(help));
        }
        for key in keys.filter(|key| key.is_required && node.get(key.name).is_none()) {
            found.push(Diagnostic::error(&node.at, format!("`{}` is missing", key.name)).help(key.doc));
        }
    }
}

impl Spec {
    /// Picks the declaration that a block or step names, and checks the map against it and the `common` keys.
    pub fn choose<'a, T>(
        what: &str,
        (choices, spec_of): (&'a [T], impl Fn(&T) -> &Spec),
        common: &[Key],
        node: &Node,
        kinds: &dyn Kinds,
        found: &mut Vec<Diagnostic>,
    ) -> Option<&'a T> {
        let mut named = node
            .entries()
            .filter_map(|(name, key, _)| Some((choices.iter().rfind(|kind| spec_of(kind).name == name)?, key)));
        let Some((kind, _)) = named.next() else {
            let unknown = node.entries().find(|(name, ..)| !common.iter().any(|key| key.name == *name));
            let names: Vec<&str> = choices.iter().map(|kind| spec_of(kind).name).collect();
            let listed = || format!("a {what} is a map with one of these keys: {}", names.join(", "));
            found.push(match unknown {
                Some((name, key, _)) => Diagnostic::error(&key.at, format!("unknown {what} `{name}`"))
                    .help(did_you_mean(names.iter().copied(), name).unwrap_or_else(listed)),
                None => Diagnostic::error(&node.at, format!("expected a {what}")).help(listed()),
            });
            return None;
        };
        let spec = spec_of(kind);
        if let Some((second, key)) = named.next() {
            let message = format!("`{}` and `{}` are in one {what}", spec.name, spec_of(second).name);
            found.push(Diagnostic::error(&key.at, message).help(format!("start each {what} with its own `- `")));
            return Some(kind);
        }
        let own = Key::required(spec.name, spec.shape, spec.doc);
        Key::validate([&own].into_iter().chain(spec.beside).chain(common), node, kinds, found);
        Some(kind)
    }
}

impl Shape {
    /// Checks a value. Blocks and steps in it are left to whoever binds them.
    pub fn validate(&self, node: &Node, kinds: &dyn Kinds, found: &mut Vec<Diagnostic>) {
        if !self.fits(node) {
            let help = match (self, node.as_text()) {
                (Shape::Type, Some(name)) => did_you_mean(Type::NAMES, name),
                (Shape::Formula | Shape::Template | Shape::Text, None) => {
                    Some("if it is one value, put it in quotes".into())
                }
                _ => None,
            };
            return found.push(Diagnostic::error(&node.at, format!("expected {}", self.described())).maybe_help(help));
        }
        match *self {
            Shape::List(shape) => {
                for item in node.items() {
                    shape.validate(item, kinds, found);
                }
            }
            Shape::Named(shape) => {
                for (.., value) in node.entries() {
                    shape.validate(value, kinds, found);
                }
            }
            Shape::Map(keys) => Key::validate(keys.iter(), node, kinds, found),
            Shape::Either(shapes) => {
                if let Some(shape) = shapes.iter().find(|shape| shape.fits(node)) {
                    shape.validate(node, kinds, found);
                }
            }
            Shape::Source(more) => match kinds.source_keys(node) {
                Ok(keys) => Key::validate(keys.into_iter().chain(more), node, kinds, found),
                Err(selectors) => found.push(unselected(node, "source", &selectors)),
            },
            Shape::Target(selector, more) => match kinds.target_keys(node, selector) {
                Ok(keys) => Key::validate(keys.into_iter().chain(more), node, kinds, found),
                Err(selectors) => found.push(unselected(node, "target", &selectors)),
            },
            _ => {}
        }
    }

    pub(super) fn fits(&self, node: &Node) -> bool {
        let is_list = matches!(node.content, Content::List(_));
        match *self {
            Shape::Text | Shape::Template => node.as_text().is_some() && !node.is_null(),
            Shape::Formula | Shape::Scalar => node.as_text().is_some(),
            Shape::Flag => node.as_flag().is_some(),
            Shape::Count(least) => node.as_count().is_some_and(|count| count >= least),
            Shape::Number => node.as_value().is_some_and(|value| value.ty().is_number()),
            Shape::Duration => node.as_duration().is_some(),
            Shape::Type => node.as_text().and_then(Type::parse).is_some(),
            Shape::Word(words) => node.as_text().is_some_and(|text| words.contains(&text)),
            Shape::Flow | Shape::Any => true,
            Shape::Connection => !is_list && !node.is_null(),
            Shape::Blocks | Shape::Steps => is_list || node.is_null(),
            Shape::List(item) => is_list || node.is_null() || item.fits(node),
            Shape::Map(_) | Shape::Named(_) | Shape::Source(_) | Shape::Target(..) => node.is_map() || node.is_null(),
            Shape::Either(shapes) => shapes.iter().any(|shape| shape.fits(node)),
        }
    }

    /// The shape in words.
    pub fn described(&self) -> String {
        match *self {
            Shape::Text | Shape::Template => "text".into(),
            Shape::Formula => "a formula".into(),
            Shape::Flag => "true or false".into(),
            Shape::Count(least) => format!("a whole number from {least}"),
            Shape::Number => "a number".into(),
            Shape::Duration => "a length of time, such as 500ms, 10s, 5m, 1h or 45d".into(),
            Shape::Type => format!("a type: {}, or \"decimal(p,s)\" up to 38 digits", Type::NAMES.join(", ")),
            Shape::Word(words) => words.iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(" or "),
            Shape::Any => "any value".into(),
            Shape::Scalar => "a single value".into(),
            Shape::Blocks => "a list of blocks".into(),
            Shape::Steps => "a list of steps".into(),
            Shape::Flow => "a flow".into(),
            Shape::Connection => "a URL, or a map with `url`".into(),
            Shape::List(item) => format!("a list, each item {}", item.described()),
            Shape::Map(keys) => {
                format!("a map, {{{}}}", keys.iter().map(|key| key.name).collect::<Vec<_>>().join(", "))
            }
            Shape::Named(value) => format!("a map from names to {}", value.described()),
            Shape::Either(shapes) => shapes.iter().map(Shape::described).collect::<Vec<_>>().join(", or "),
            Shape::Source(_) => "a source, such as {file: in.csv}".into(),
            Shape::Target(..) => "a target, such as {file: out.csv}".into(),
        }
    }
}

fn unselected(node: &Node, what: &str, selectors: &[&str]) -> Diagnostic {
    let near = node.entries().find_map(|(name, ..)| did_you_mean(selectors.iter().copied(), name));
    Diagnostic::error(&node.at, format!("a {what} needs one of the keys {}", selectors.join(", "))).maybe_help(near)
}
