//! NATS JetStream. The engine knows a stream only as an endless `Source` whose `Cursor` acknowledges, so another broker
//! is another module like this one.
//!
//! A message passes through these on its way to a flow:
//!
//! | Module | Does |
//! |---|---|
//! | `puller` | Asks the durable consumer for messages, as the flow reads them |
//! | `receiver` | Leaves out those that come again, and fetches missed ones with `scan` |
//! | `reader` | Gathers messages into pieces of records |
//! | `cursor` | Saves a `position` with the data, and has the `worker` acknowledge what is published |

mod auth;
mod broker;
mod consumer;
mod cursor;
mod dry_run;
mod gaps;
mod outbox;
mod position;
mod publish;
mod puller;
mod reader;
mod receiver;
mod scan;
mod sequences;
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
