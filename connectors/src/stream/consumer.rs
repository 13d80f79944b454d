//! Finds or makes a flow's durable consumer, and refuses one that would lose messages.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, Config, DeliverPolicy, Info, PullConsumer, pull};
use async_nats::jetstream::context::ConsumerInfoErrorKind::NotFound;
use weir_runtime::Fault;

use super::subscription::Subscription;

/// A dead worker's messages go to the others after this long.
const ACK_WAIT: Duration = Duration::from_secs(10);

pub(super) async fn find(subscription: &Subscription) -> Result<Option<Info>, Fault> {
    let stream = subscription.find_stream().await?;
    let ask = async || match stream.consumer_info(&subscription.consumer).await {
        Err(error) if error.kind() == NotFound => Ok(None),
        found => found.map(Some),
    };
    subscription.broker.with_retries(subscription.cannot_use_consumer(), ask).await
}

/// Whether the consumer has acknowledged any message, which will not come again.
pub(super) async fn is_begun(subscription: &Subscription) -> Result<bool, Fault> {
    let Some(info) = find(subscription).await? else { return Ok(false) };
    // Messages may be acknowledged out of order, above a floor that has not moved.
    let has_fewer_pending = info.num_redelivered == 0 && info.delivered.consumer_sequence > info.num_ack_pending as u64;
    Ok(info.ack_floor.consumer_sequence > 0 || has_fewer_pending)
}

pub(super) async fn find_or_make(subscription: &Subscription) -> Result<PullConsumer, Fault> {
    let broker = &subscription.broker;
    let name = &subscription.consumer;
    if let Some(why) = find(subscription).await?.and_then(|info| unfit_setting(subscription, &info.config)) {
        return Err(broker
            .fault(subscription.cannot_use_consumer(), format!("{why}; change it, or name another with `consumer`")));
    }
    let config = pull::Config {
        durable_name: Some(name.clone()),
        filter_subject: subscription.subject.clone().unwrap_or_default(),
        ack_wait: ACK_WAIT,
        max_ack_pending: -1,
        ..Default::default()
    };
    let stream = subscription.find_stream().await?;
    broker
        .with_retries(subscription.cannot_use_consumer(), async || {
            stream.get_or_create_consumer(name, config.clone()).await
        })
        .await
}

fn unfit_setting(subscription: &Subscription, config: &Config) -> Option<&'static str> {
    let may_filter = subscription.is_named && subscription.subject.is_none();
    if config.deliver_subject.is_some() {
        Some("it must be a pull consumer")
    } else if config.ack_policy != AckPolicy::Explicit {
        Some("it must acknowledge explicitly")
    } else if !may_filter && filters(config) != subscription.subject.as_slice() {
        Some("it must have the flow's `subject`")
    } else if config.max_deliver > 0 {
        Some("its `max_deliver` would drop the messages of a flow that fails that often, and must be -1")
    } else if config.headers_only {
        Some("its `headers_only` leaves out the records")
    } else if config.deliver_policy == DeliverPolicy::LastPerSubject && !subscription.is_shared {
        Some("its policy `last_per_subject` cannot be kept in order through a restart, and needs `workers: many`")
    } else {
        None
    }
}

/// The subjects that a consumer takes. With none, it takes all.
pub(super) fn filters(config: &Config) -> Vec<String> {
    let all = config.filter_subjects.iter().chain([&config.filter_subject]);
    all.filter(|subject| !subject.is_empty()).cloned().collect()
}

/// The number up to which the consumer has no message left to deliver or to be acknowledged.
pub(super) fn settled_up_to(info: &Info) -> u64 {
    if info.num_ack_pending == 0 { info.delivered.stream_sequence } else { info.ack_floor.stream_sequence }
}
