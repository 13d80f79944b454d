//! Running a flow with stand-ins for what is outside it, as previews and users' tests do.

use std::sync::Arc;

use weir_expr::{Formula, Value};

use crate::config::Node;
use crate::source::Source;
use crate::target::{Layout, Target};
use crate::{Block, BlockInfo, Chunk, Fault};

/// Stands in for every target, and for sources if it is offline.
pub trait Rehearsal: Send + Sync {
    /// Whether no file or server may be looked at.
    fn is_offline(&self) -> bool;

    /// Offline: the rows for the query or lookup that `node` describes, or why there are none.
    fn source(&self, node: &Node) -> Result<Arc<dyn Source>, String>;

    /// Offline: the body of the reply that a request names with `as`.
    fn reply(&self, name: &str) -> Value;

    /// `real` is the target that it stands for, if that is within reach.
    fn target(&self, block: &BlockInfo, node: &Node, layout: &Layout, real: Option<Arc<dyn Target>>)
    -> Arc<dyn Target>;

    /// The number of a record to watch.
    fn watched(&self) -> Option<u64>;

    /// The watched record enters or leaves the block at this place in the plan, with these values.
    fn see(&self, block: u32, is_entering: bool, values: Vec<(String, Value)>);
}

/// Shows the watched record to a rehearsal.
pub(crate) struct Probe {
    pub rehearsal: Arc<dyn Rehearsal>,
    pub block: u32,
    pub is_entering: bool,
    pub fields: Vec<(String, Formula)>,
}

impl Block for Probe {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let row = chunk
            .live
            .filter(|_, row| !chunk.numbering.is_derived && Some(chunk.record_number(row)) == self.rehearsal.watched());
        if !row.is_empty() {
            let values = self.fields.iter().map(|(name, field)| (name.clone(), field.eval(chunk, &row).value(0)));
            self.rehearsal.see(self.block, self.is_entering, values.collect());
        }
        Ok(())
    }
}
