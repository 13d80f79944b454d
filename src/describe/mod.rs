//! What is made from declarations and from app files for people and their editors.

mod mermaid;
mod outline;
mod reference;
mod schema;

pub(crate) use mermaid::mermaid;
pub(crate) use outline::Outline;
pub(crate) use reference::reference;
pub(crate) use schema::json_schema;
