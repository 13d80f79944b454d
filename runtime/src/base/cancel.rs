//! Asking work to stop, and waiting for I/O in a way that can be stopped.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};
use std::task::{Context, Poll, Wake, Waker};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;

use crate::base::{Cause, Fault, OrFault, locked};

/// Why work is asked to stop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// A signal, by its number.
    Signal(i32),
    Requested,
    Timeout,
}

/// A request to stop, shared by those who may make it and those who heed it.
#[derive(Clone, Default)]
pub struct Cancel(Arc<Shared>);

#[derive(Default)]
struct Shared {
    reason: OnceLock<Reason>,
    notify: Notify,
    shielded: AtomicBool,
    children: Mutex<Vec<Weak<Shared>>>,
}

impl Cancel {
    pub fn cancel(&self, reason: Reason) {
        let _ = self.0.reason.set(reason);
        self.0.notify.notify_waiters();
        let children: Vec<_> = locked(&self.0.children).iter().filter_map(Weak::upgrade).collect();
        for child in children {
            if !child.shielded.load(Ordering::SeqCst) {
                Cancel(child).cancel(reason);
            }
        }
    }

    /// A token that is canceled with this one, and can also be canceled alone.
    pub fn child(&self) -> Cancel {
        let child = Cancel::default();
        let mut children = locked(&self.0.children);
        children.retain(|child| child.strong_count() > 0);
        children.push(Arc::downgrade(&child.0));
        if let Some(reason) = self.reason() {
            child.cancel(reason);
        }
        child
    }

    /// While shielded, the parent's cancel does not reach this token.
    pub(crate) fn shield(&self, shielded: bool) {
        self.0.shielded.store(shielded, Ordering::SeqCst);
    }

    pub fn reason(&self) -> Option<Reason> {
        self.0.reason.get().copied()
    }

    /// A fault if canceled, for leaving long work with `?`.
    pub fn check(&self) -> Result<(), Fault> {
        if self.reason().is_some() { Err(Fault::of(Cause::Stopped, "the flow was stopped")) } else { Ok(()) }
    }

    pub async fn canceled(&self) -> Reason {
        loop {
            let notified = self.0.notify.notified();
            match self.reason() {
                Some(reason) => return reason,
                None => notified.await,
            }
        }
    }

    /// Blocks this thread, which may be an actor's, until `future` is done or the token is canceled.
    /// The future's sockets, timers and tasks belong to [`io_runtime`].
    pub fn wait<F: Future>(&self, future: F) -> Result<F::Output, Fault> {
        struct Unpark(std::thread::Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let _entered = io_runtime()?.enter();
        // An actor's task has a budget of polls that only its own runtime refills.
        let mut either = std::pin::pin!(tokio::task::unconstrained(async {
            tokio::select! {
                biased;
                output = future => Ok(output),
                _ = self.canceled() => Err(Fault::of(Cause::Stopped, "the flow was stopped")),
            }
        }));
        let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
        loop {
            match either.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => return output,
                Poll::Pending => std::thread::park(),
            }
        }
    }
}

/// The process's one runtime for sockets, timers and signals.
pub fn io_runtime() -> Result<&'static Handle, Fault> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("weir-io").enable_all().build());
    RUNTIME.as_ref().map(Runtime::handle).or_fault("cannot start the I/O thread")
}
