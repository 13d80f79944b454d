//! NATS JetStream. The engine knows a stream only as an endless `Source` whose `Cursor` acknowledges, so another broker
//! is another module like this one.

mod broker;
mod consumer;
mod dry_run;
mod gaps;
mod outbox;
mod pieces;
mod position;
mod publish;
mod pulls;
mod receiver;
mod scan;
mod sequences;
mod sign_in;
mod source;
mod start;
mod subscription;
mod worker;

use weir_runtime::Registry;

pub(crate) fn register(registry: &mut Registry) {
    registry.connections.push(&broker::CONNECTION);
    registry.sources.push(&source::KIND);
    registry.targets.push(&publish::KIND);
    registry.participants.push(&outbox::MESSAGES);
    registry.blocks.push(&publish::BLOCK);
}
