//! SIGINT and SIGTERM.

use tokio::signal::unix::{SignalKind, signal};
use weir_runtime::{Cancel, Fault, OrFault, Reason, io_runtime};

/// The first signal cancels. A second ends the process at once, and the next start recovers as after a crash.
pub(super) fn cancel_on_signal(cancel: &Cancel) -> Result<(), Fault> {
    let io = io_runtime()?;
    let cancel = cancel.clone();
    let _entered = io.enter();
    let listen = |kind| signal(kind).or_fault("cannot listen for signals");
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    io.spawn(async move {
        loop {
            let number = tokio::select! {
                _ = interrupt.recv() => 2,
                _ = terminate.recv() => 15,
            };
            if cancel.reason().is_some() {
                std::process::exit(128 + number);
            }
            cancel.cancel(Reason::Signal(number));
        }
    });
    Ok(())
}
