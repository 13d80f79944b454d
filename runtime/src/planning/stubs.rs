//! Running a flow with stand-ins for what is outside it, as previews and users' tests do.

use std::sync::Arc;

use weir_expr::{Formula, Value};

use super::{SourceOutline, TargetOutline};
use crate::base::Fault;
use crate::base::Field;
use crate::planning::BlockInfo;
use crate::traits::source::Source;
use crate::traits::target::Target;
use crate::traits::{Block, Chunk};

/// Stands in for every target, and for sources if it is offline.
pub trait Stubs: Send + Sync {
    /// Whether no file or server may be looked at.
    fn is_offline(&self) -> bool;

    /// Offline: the rows for the query, or for the lookup of this name, or why there are none. An optional lookup may
    /// find nothing.
    fn source(&self, outline: SourceOutline, name: Option<&str>, is_optional: bool) -> Result<Arc<dyn Source>, String>;

    /// Offline: the body of the reply that a request names with `as`.
    fn reply(&self, name: &str) -> Value;

    /// `real` is the target that it stands for, if that is within reach.
    fn target(
        &self,
        block: &BlockInfo,
        outline: TargetOutline,
        columns: &[Field],
        real: Option<Arc<dyn Target>>,
    ) -> Arc<dyn Target>;

    /// The number of a record to watch.
    fn watched(&self) -> Option<u64>;

    /// The watched record enters or leaves the block at this place in the plan, with these values.
    fn see(&self, block: u32, is_entering: bool, values: Vec<(String, Value)>);
}

/// Shows the watched record to the stubs.
pub(crate) struct Probe {
    pub stubs: Arc<dyn Stubs>,
    pub block: u32,
    pub is_entering: bool,
    pub fields: Vec<(String, Formula)>,
}

impl Block for Probe {
    fn run(&self, chunk: &mut Chunk) -> Result<(), Fault> {
        let row = chunk
            .live
            .filter(|_, row| !chunk.numbering.is_derived && Some(chunk.record_number(row)) == self.stubs.watched());
        if !row.is_empty() {
            let values = self.fields.iter().map(|(name, field)| (name.clone(), field.eval(chunk, &row).value(0)));
            self.stubs.see(self.block, self.is_entering, values.collect());
        }
        Ok(())
    }
}
