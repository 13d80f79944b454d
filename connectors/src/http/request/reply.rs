//! The reply as later blocks see it, under the name that `as` gives.

use std::sync::Arc;

use weir_expr::{Column, Type, Value};
use weir_runtime::source::Field;
use weir_runtime::{Binder, Block, Chunk, Fault};

#[derive(Clone)]
pub(super) struct ReplyRow {
    pub status: u16,
    /// JSON or null.
    pub body: Value,
}

pub(super) struct ReplySlots {
    is_present: usize,
    /// For the status and the body.
    columns: Vec<usize>,
}

impl ReplySlots {
    pub fn define(name: &str, binder: &mut Binder) -> ReplySlots {
        let fields = [Field::new("status", Type::Int), Field::new("body", Type::Json)];
        let (is_present, columns) = binder.define_row(name, Some(&fields));
        ReplySlots { is_present, columns }
    }

    /// `replies` has an entry for each live record.
    pub fn set(&self, chunk: &mut Chunk, replies: &[Option<ReplyRow>]) {
        let replies = replies.iter().map(Option::as_ref);
        let presence = replies.clone().map(|reply| reply.map(|_| true));
        chunk.set(self.is_present, Arc::new(Column::new(Type::Bool, presence.collect())));
        let statuses = replies.clone().map(|reply| reply.map(|reply| i64::from(reply.status)));
        let bodies = replies.map(|reply| reply.map_or(&Value::Null, |reply| &reply.body));
        let columns = [Column::new(Type::Int, statuses.collect()), Column::from_values(Type::Json, bodies)];
        for (slot, column) in self.columns.iter().zip(columns) {
            chunk.set(*slot, Arc::new(column));
        }
    }
}

/// Gives every record the reply that a user's test states.
pub(super) struct StubReply {
    pub slots: ReplySlots,
    pub body: Value,
}

impl Block for StubReply {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let replies = vec![Some(ReplyRow { status: 200, body: self.body.clone() }); chunk.live.len()];
        self.slots.set(chunk, &replies);
        Ok(())
    }
}
