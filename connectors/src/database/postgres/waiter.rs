//! Waiting for a server that may have gone silent.

use std::sync::Arc;

use tokio_postgres_rustls::MakeRustlsConnect;
use weir_runtime::Cancel;

use super::connect::{self, Missed, Traffic, carry, close};
use super::settings::{Server, Settings, Wanted};
use crate::database::engine::{Failure, Outcome};

/// What a wait needs, apart from the client.
pub(super) struct Waiter {
    pub settings: Arc<Settings>,
    pub server: Server,
    pub tls: MakeRustlsConnect,
    pub cancel: Cancel,
}

impl Waiter {
    /// A statement may rightly take hours, so a long wait ends only if the server does not answer a new connection either.
    pub fn wait<T>(&self, traffic: &mut Traffic, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        let watch = async {
            loop {
                tokio::time::sleep(self.settings.connect_timeout).await;
                // On the heap, since it is large and seldom needed.
                match Box::pin(connect::to(self.server.clone(), &self.tls, &self.settings, Wanted::Any)).await {
                    Err(Missed::Silent) => return Err(Failure::Fault(Missed::Silent.message(&self.settings))),
                    Ok(connected) => close(connected.traffic),
                    Err(_) => {}
                }
            }
        };
        self.cancel.wait(async {
            tokio::select! {
                biased;
                done = work => done,
                never = carry(traffic) => never,
                dead = watch => dead,
            }
        })?
    }
}
