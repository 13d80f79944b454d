//! Joins the consumer, and works out from its state and the saved position where reading goes on.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::jetstream::consumer::{DeliverPolicy, Info, PullConsumer};
use async_nats::jetstream::stream::State;
use tokio::time::Instant;
use weir_runtime::Fault;
use weir_runtime::source::ReadOptions;

use super::consumer;
use super::gaps::{Gaps, Warn};
use super::position::{StreamPosition, is_recreated};
use super::puller::{EXPIRY, Puller};
use super::receiver::Receiver;
use super::scan::StreamScan;
use super::subscription::Subscription;
use super::worker::{Progress, Session, Worker};

/// A consumer has no other worker if it is found idle this many times in a row, at this interval.
const IDLE_POLLS: u32 = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) async fn join(subscription: &Subscription, options: &ReadOptions) -> Result<Receiver, Fault> {
    let warn: Warn = options.warn.clone().unwrap_or_else(|| Arc::new(drop));
    let stream = subscription.find_stream().await?;
    let consumer = consumer::find_or_make(subscription).await?;
    let mut info = consumer.cached_info().clone();
    if !subscription.is_shared {
        info = wait_until_alone(subscription, &consumer).await?;
    }
    let filters = consumer::filters(&info.config);
    let mut published = saved_position(options, &info, &stream.cached_info().state, &warn)?;
    let StartPoint { mut settled, read } = if subscription.is_shared {
        StartPoint::among_others(&info)
    } else {
        StartPoint::alone(subscription, options, &info, &published).await?
    };

    let first_kept = stream.cached_info().state.first_sequence;
    let gaps = Gaps::new(stream, !filters.is_empty(), warn.clone());
    gaps.note_removed(read + 1..first_kept);
    settled = settled.max(first_kept.saturating_sub(1));

    let delivered = info.delivered.stream_sequence;
    let mut missed = None;
    let mut last_message = settled.max(delivered);
    if !subscription.is_shared {
        missed = Some(StreamScan::new(subscription, filters, settled + 1..=delivered).await?);
        last_message = settled;
    }
    published.created = info.created.unix_timestamp_nanos();
    let progress =
        Progress { unacked: Default::default(), since: None, received: published.finished.clone(), published };
    let session = Arc::new(Session {
        subscription: subscription.clone(),
        consumer,
        client: subscription.broker.context().await?.client(),
        progress: Mutex::new(progress),
        gaps,
    });
    Ok(Receiver {
        puller: Puller::new(session.clone(), &info),
        worker: Arc::new(Worker::start(session, options.lag.clone())),
        warn,
        missed,
        postponed: None,
        last_delivery: info.delivered.consumer_sequence,
        caught_up_to: 0,
        last_message: Some(last_message),
    })
}

/// Two sequence numbers, which differ if the consumer has moved over messages that left the stream.
struct StartPoint {
    /// No message up to here is to become a record.
    settled: u64,
    /// Numbers up to here have been read, by this worker or by others, and so are no gap.
    read: u64,
}

impl StartPoint {
    fn among_others(info: &Info) -> StartPoint {
        let settled = consumer::settled_up_to(info);
        // A broker may move its count of deliveries over a gap while no worker runs.
        let has_acknowledged = info.ack_floor.consumer_sequence > 0;
        StartPoint { settled, read: if has_acknowledged { info.ack_floor.stream_sequence } else { settled } }
    }

    /// The saved position is ahead of the consumer if a crash came between a Write phase and its acknowledgements.
    async fn alone(
        subscription: &Subscription,
        options: &ReadOptions,
        info: &Info,
        published: &StreamPosition,
    ) -> Result<StartPoint, Fault> {
        let Some(highest) = published.finished.highest() else {
            let settled = before_first_pending(subscription, info).await?;
            return Ok(StartPoint { settled, read: settled });
        };
        let acknowledged = consumer::settled_up_to(info);
        refuse_lost_share(subscription, options, info, highest + 1..=acknowledged).await?;
        let settled = published.finished.end_of_run_after(acknowledged);
        Ok(StartPoint { settled, read: highest.min(settled) })
    }
}

fn saved_position(options: &ReadOptions, info: &Info, stream: &State, warn: &Warn) -> Result<StreamPosition, Fault> {
    match StreamPosition::saved(options)? {
        Some(saved) if is_recreated(info, saved.created) || saved.is_of_earlier_stream(stream) => {
            warn(format!("the consumer {} was made anew, so the stream is read from where it starts", info.name));
            Ok(StreamPosition::default())
        }
        saved => Ok(saved.unwrap_or_default()),
    }
}

/// The consumer's state once no request for messages is open. That of a worker whose machine has died runs out.
async fn wait_until_alone(subscription: &Subscription, consumer: &PullConsumer) -> Result<Info, Fault> {
    let mut info = consumer.cached_info().clone();
    if info.num_waiting == 0 && info.num_ack_pending == 0 {
        return Ok(info);
    }
    let deadline = Instant::now() + EXPIRY + Duration::from_secs(1);
    let mut idle_polls = 0;
    while idle_polls < IDLE_POLLS {
        tokio::time::sleep(POLL_INTERVAL).await;
        let deliveries = info.delivered.consumer_sequence;
        let is_late = Instant::now() > deadline;
        info = subscription
            .broker
            .with_retries(subscription.cannot_use_consumer(), async || consumer.get_info().await)
            .await?;
        if info.num_waiting == 0 && info.delivered.consumer_sequence == deliveries {
            idle_polls += 1;
        } else if is_late {
            return Err(subscription.second_worker());
        } else {
            idle_polls = 0;
        }
    }
    Ok(info)
}

/// A flow that needs every record cannot go on if another worker has acknowledged one of the `unread` messages.
async fn refuse_lost_share(
    subscription: &Subscription,
    options: &ReadOptions,
    info: &Info,
    unread: RangeInclusive<u64>,
) -> Result<(), Fault> {
    let Some(block) = &options.needs_all_records else { return Ok(()) };
    match StreamScan::new(subscription, consumer::filters(&info.config), unread).await?.next().await? {
        None => Ok(()),
        Some(message) => Err(Fault::new(format!(
            "`{block}` needs every record, and a worker with another state folder has taken message {} of the stream \
             {}; use that folder, or delete the consumer {} and run with --restart to read the stream again",
            message.number, subscription.stream, info.name
        ))),
    }
}

/// For a worker with no position: the number after which the unacknowledged messages begin.
async fn before_first_pending(subscription: &Subscription, info: &Info) -> Result<u64, Fault> {
    let floor = consumer::settled_up_to(info);
    if floor > 0 || info.config.deliver_policy == DeliverPolicy::All {
        return Ok(floor);
    }
    // Until the first acknowledgement the floor may be 0, wherever the consumer starts. It awaits its last deliveries.
    let mut before = info.delivered.stream_sequence;
    let mut lacking = info.num_ack_pending as u64;
    while lacking > 0 && before > 0 {
        let last = before;
        before = before.saturating_sub(lacking);
        let mut scan = StreamScan::new(subscription, consumer::filters(&info.config), before + 1..=last).await?;
        while scan.next().await?.is_some() {
            lacking -= 1;
        }
    }
    Ok(before)
}
