//! NATS JetStream. The engine knows a stream only as an endless `Source` whose `Cursor` acknowledges, so another broker
//! is another module like this one.

mod broker;
mod consumer;
mod outbox;
mod publish;
mod sequences;
mod source;

use weir_runtime::Registry;

pub(crate) fn register(registry: &mut Registry) {
    registry.connections.push(&broker::CONNECTION);
    registry.sources.push(&source::KIND);
    registry.targets.push(&publish::KIND);
    registry.participants.push(&outbox::MESSAGES);
    registry.blocks.push(&publish::BLOCK);
}
