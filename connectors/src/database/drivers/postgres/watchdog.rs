//! Waiting for a server that may have gone silent.

use std::sync::Arc;

use tokio_postgres_rustls::MakeRustlsConnect;
use weir_runtime::Cancel;

use super::connect::{self, ConnectError, ConnectionTask, close, drive};
use super::settings::{Server, ServerKind, Settings};
use crate::database::engine::DbResult;

/// What a wait needs, apart from the client.
pub(super) struct Watchdog {
    pub settings: Arc<Settings>,
    pub server: Server,
    pub tls: MakeRustlsConnect,
    pub cancel: Cancel,
}

impl Watchdog {
    /// A statement may rightly take hours, so a long wait ends only if the server does not answer a new connection either.
    pub fn wait<T>(&self, task: &mut ConnectionTask, work: impl Future<Output = DbResult<T>>) -> DbResult<T> {
        let watch = async {
            loop {
                tokio::time::sleep(self.settings.connect_timeout).await;
                // On the heap, since it is large and seldom needed.
                match Box::pin(connect::to(self.server.clone(), &self.tls, &self.settings, ServerKind::Any)).await {
                    Err(ConnectError::Silent) => return Err(ConnectError::Silent.failure(&self.settings)),
                    Ok(connected) => close(connected.task),
                    Err(_) => {}
                }
            }
        };
        self.cancel.wait(async {
            tokio::select! {
                biased;
                done = work => done,
                never = drive(task) => never,
                dead = watch => dead,
            }
        })?
    }
}
