//! Typed settings: one struct gives the parser, the schema and the reference.
//!
//! ```
//! use std::time::Duration;
//! use weir_runtime::config::{Count, Setting, parse};
//!
//! weir_runtime::settings! {
//!     struct Polling {
//!         /// The queue to read.
//!         queue: String,
//!         /// The most messages in one request. Default: 100.
//!         limit: Option<Count<1>>,
//!         /// How long to wait for more.
//!         wait: Option<Duration>,
//!     }
//! }
//!
//! let node = parse("{queue: orders, wait: 2s}", &mut Vec::new()).unwrap();
//! let polling = Polling::read(&node).unwrap();
//! assert_eq!((&*polling.queue, polling.wait), ("orders", Some(Duration::from_secs(2))));
//! assert_eq!(Polling::KEYS[1].doc, "The most messages in one request. Default: 100.");
//! ```
//!
//! Reading reports nothing, because the map has been validated against its keys, which finds every mistake with its
//! place. A wrong optional value reads as absent, so that the rest of the block is still checked.

use std::ops::{Deref, Range};
use std::time::Duration;

use weir_expr::{Decimal, Type};

use super::{Key, Node, Shape};

/// A type that the value of a key can be read as.
pub trait Setting: Sized {
    const SHAPE: Shape;
    const IS_REQUIRED: bool = true;
    /// The keys that stand in its place, if it is [`Flat`].
    const FLAT_KEYS: Option<&'static [Key]> = None;

    /// `None` if the value is not of its shape.
    fn read(node: &Node) -> Option<Self>;

    /// What it is when its key is left out.
    fn absent() -> Option<Self> {
        None
    }

    /// Reads it from the map that has its key.
    fn of_key(map: &Node, key: &'static str) -> Option<Self> {
        map.get(key).and_then(Self::read).or_else(Self::absent)
    }
}

/// Declares a struct of [`Setting`]s. Each field is a key, and its comment is the key's text in the reference.
///
/// The struct gets the constant `KEYS`, the field `place` for the whole map's bytes in the app file, and [`Setting`].
#[macro_export]
macro_rules! settings {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident {
        $($(#[doc = $doc:literal])* $field_visibility:vis $field:ident: $ty:ty),* $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        $visibility struct $name {
            $($(#[doc = $doc])* $field_visibility $field: $ty,)*
            #[allow(dead_code, reason = "not every block has a mistake to place")]
            pub place: ::std::ops::Range<usize>,
        }

        impl $name {
            const GROUPS: &'static [&'static [$crate::config::Key]] = &[$(
                match <$ty as $crate::config::Setting>::FLAT_KEYS {
                    Some(keys) => keys,
                    None => const { &[$crate::config::Key::of::<$ty>(stringify!($field), concat!($($doc),*))] },
                }
            ),*];

            pub const KEYS: &'static [$crate::config::Key] =
                &$crate::config::Key::concat::<{ $crate::config::Key::count($name::GROUPS) }>($name::GROUPS);
        }

        impl $crate::config::Setting for $name {
            const SHAPE: $crate::config::Shape = $crate::config::Shape::Map($name::KEYS);

            fn read(node: &$crate::config::Node) -> Option<$name> {
                Some($name {
                    $($field: $crate::config::Setting::of_key(node, $crate::config::Key::name_of(stringify!($field)))?,)*
                    place: node.at.clone(),
                })
            }
        }
    };
}

/// Declares an enum that is a [`Setting`]: one of some words.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $visibility:vis enum $name:ident { $($(#[$own:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $($(#[$own])* $variant),+
        }

        impl $crate::config::Setting for $name {
            const SHAPE: $crate::config::Shape = $crate::config::Shape::Word(&[$($word),+]);

            fn read(node: &$crate::config::Node) -> Option<$name> {
                match node.as_text()? {
                    $($word => Some($name::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

/// Declares a [`Setting`] that stays a [`Node`] of some shape, for a value that is compiled or filled in later.
#[macro_export]
macro_rules! node_setting {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident = $shape:expr) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        $visibility struct $name(pub $crate::config::Node);

        impl $crate::config::Setting for $name {
            const SHAPE: $crate::config::Shape = $shape;

            fn read(node: &$crate::config::Node) -> Option<$name> {
                Some($name(node.clone()))
            }
        }

        impl ::std::ops::Deref for $name {
            type Target = $crate::config::Node;

            fn deref(&self) -> &$crate::config::Node {
                &self.0
            }
        }
    };
}

node_setting! {
    /// Text in which `${name}` and `${env.X}` are still to be filled in.
    pub struct Template = Shape::Template
}

node_setting! {
    /// A formula that is still to be compiled.
    pub struct FormulaText = Shape::Formula
}

node_setting! {
    /// Any single value.
    pub struct Scalar = Shape::Scalar
}

/// What [`settings!`] builds its keys with.
#[doc(hidden)]
impl Key {
    pub const fn of<T: Setting>(field: &'static str, doc: &'static str) -> Key {
        Key { name: Key::name_of(field), shape: T::SHAPE, is_required: T::IS_REQUIRED, doc: doc.trim_ascii() }
    }

    /// A key such as `as` is the field `r#as`.
    pub const fn name_of(field: &'static str) -> &'static str {
        if let [b'r', b'#', ..] = field.as_bytes() { field.split_at(2).1 } else { field }
    }

    pub const fn count(groups: &[&[Key]]) -> usize {
        match groups {
            [] => 0,
            [first, rest @ ..] => first.len() + Key::count(rest),
        }
    }

    pub const fn concat<const LEN: usize>(mut groups: &[&[Key]]) -> [Key; LEN] {
        let mut keys = [Key::optional("", Shape::Any, ""); LEN];
        let mut free = keys.as_mut_slice();
        while let [first, rest @ ..] = groups {
            let (own, after) = free.split_at_mut(first.len());
            own.copy_from_slice(first);
            free = after;
            groups = rest;
        }
        keys
    }
}

impl Setting for String {
    const SHAPE: Shape = Shape::Text;

    fn read(node: &Node) -> Option<String> {
        node.as_text().map(str::to_owned)
    }
}

/// A flag is false when it is left out.
impl Setting for bool {
    const SHAPE: Shape = Shape::Flag;
    const IS_REQUIRED: bool = false;

    fn read(node: &Node) -> Option<bool> {
        node.as_flag()
    }

    fn absent() -> Option<bool> {
        Some(false)
    }
}

impl Setting for Duration {
    const SHAPE: Shape = Shape::Duration;

    fn read(node: &Node) -> Option<Duration> {
        node.as_duration()
    }
}

impl Setting for Decimal {
    const SHAPE: Shape = Shape::Number;

    fn read(node: &Node) -> Option<Decimal> {
        Decimal::parse(node.as_text()?.as_bytes())
    }
}

impl Setting for Type {
    const SHAPE: Shape = Shape::Type;

    fn read(node: &Node) -> Option<Type> {
        Type::parse(node.as_text()?)
    }
}

/// A whole number from `LEAST` up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Count<const LEAST: u64>(pub u64);

impl<const LEAST: u64> Setting for Count<LEAST> {
    const SHAPE: Shape = Shape::Count(LEAST);

    fn read(node: &Node) -> Option<Self> {
        node.as_count().filter(|count| *count >= LEAST).map(Count)
    }
}

impl<T: Setting> Setting for Option<T> {
    const SHAPE: Shape = T::SHAPE;
    const IS_REQUIRED: bool = false;

    fn read(node: &Node) -> Option<Self> {
        Some(T::read(node))
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

/// A list is empty when it is left out. One value alone is a list of one.
impl<T: Setting> Setting for Vec<T> {
    const SHAPE: Shape = Shape::List(&T::SHAPE);
    const IS_REQUIRED: bool = false;

    fn read(node: &Node) -> Option<Self> {
        Some(node.items().iter().filter_map(T::read).collect())
    }

    fn absent() -> Option<Self> {
        Some(Vec::new())
    }
}

/// A map with keys of the user's choosing, in their order. It is empty when it is left out.
#[derive(Clone, Debug)]
pub struct Entries<T>(pub Vec<(Placed<String>, T)>);

impl<T: Setting> Setting for Entries<T> {
    const SHAPE: Shape = Shape::Named(&T::SHAPE);
    const IS_REQUIRED: bool = false;

    fn read(node: &Node) -> Option<Self> {
        Some(Entries(node.entries().filter_map(|(_, key, value)| Placed::read(key).zip(T::read(value))).collect()))
    }

    fn absent() -> Option<Self> {
        Some(Entries(Vec::new()))
    }
}

impl<T> Entries<T> {
    pub fn by_name(&self, name: &str) -> Option<&T> {
        self.0.iter().find(|(known, _)| known.value == name).map(|(_, value)| value)
    }
}

impl<T> Deref for Entries<T> {
    type Target = [(Placed<String>, T)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A value with its bytes in the app file, for a mistake to point at.
#[derive(Clone, Debug)]
pub struct Placed<T> {
    pub value: T,
    pub at: Range<usize>,
}

impl<T: Setting> Setting for Placed<T> {
    const SHAPE: Shape = T::SHAPE;

    fn read(node: &Node) -> Option<Self> {
        Some(Placed { value: T::read(node)?, at: node.at.clone() })
    }
}

impl<T> Deref for Placed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// A list, a map or a flag that must be given.
#[derive(Clone, Debug)]
pub struct Required<T>(pub T);

impl<T: Setting> Setting for Required<T> {
    const SHAPE: Shape = T::SHAPE;

    fn read(node: &Node) -> Option<Self> {
        T::read(node).map(Required)
    }

    fn of_key(map: &Node, key: &'static str) -> Option<Self> {
        T::of_key(map, key).map(Required)
    }
}

impl<T> Deref for Required<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A value of either of two shapes. The first that fits is taken.
#[derive(Clone, Debug)]
pub enum Either<A, B> {
    First(A),
    Second(B),
}

impl<A: Setting, B: Setting> Setting for Either<A, B> {
    const SHAPE: Shape = Shape::Either(&[A::SHAPE, B::SHAPE]);

    fn read(node: &Node) -> Option<Self> {
        if A::SHAPE.fits(node) { A::read(node).map(Either::First) } else { B::read(node).map(Either::Second) }
    }
}

/// Another struct of settings, whose keys stand in the same map. The field's own name is no key.
#[derive(Clone, Debug)]
pub struct Flat<T>(pub T);

impl<T: Setting> Setting for Flat<T> {
    const SHAPE: Shape = T::SHAPE;
    const FLAT_KEYS: Option<&'static [Key]> = if let Shape::Map(keys) = T::SHAPE { Some(keys) } else { None };

    fn read(node: &Node) -> Option<Self> {
        T::read(node).map(Flat)
    }

    fn of_key(map: &Node, _: &'static str) -> Option<Self> {
        Flat::read(map)
    }
}

impl<T> Deref for Flat<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A list of blocks that are still to be bound. It is empty when it is left out.
#[derive(Clone, Debug, Default)]
pub struct Blocks {
    /// The key that they stand under, such as `then`.
    pub key: &'static str,
    pub nodes: Vec<Node>,
}

impl Setting for Blocks {
    const SHAPE: Shape = Shape::Blocks;
    const IS_REQUIRED: bool = false;

    fn read(node: &Node) -> Option<Blocks> {
        Some(Blocks { key: "", nodes: node.items().to_vec() })
    }

    fn of_key(map: &Node, key: &'static str) -> Option<Blocks> {
        Some(Blocks { key, nodes: map.list(key).to_vec() })
    }
}
