//! Connecting, and waiting for a server that may have gone silent.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use tokio_postgres::Client;
use tokio_postgres_rustls::MakeRustlsConnect;
use weir_runtime::{Cancel, io_runtime};

use super::settings::Settings;
use crate::database::engine::{Failure, Outcome};

/// The sending and receiving of a connection. The thread that waits does it, which spares a switch each way.
pub(super) type Traffic = Fuse<BoxFuture<'static, ()>>;

/// Gives a connection a moment to say goodbye, in case the server has stopped listening.
pub(super) fn close(traffic: Traffic) {
    if let Ok(io) = io_runtime() {
        io.spawn(async { tokio::time::timeout(Duration::from_secs(1), traffic).await });
    }
}

/// What a wait needs, apart from the client.
#[derive(Clone)]
pub(super) struct Waiter {
    pub settings: Arc<Settings>,
    pub tls: MakeRustlsConnect,
    pub cancel: Cancel,
}

impl Waiter {
    pub async fn connect(&self) -> Outcome<(Client, Traffic)> {
        let Settings { config, connect_timeout, .. } = &*self.settings;
        let connected = tokio::time::timeout(*connect_timeout, config.connect(self.tls.clone())).await;
        let (client, connection) =
            connected.map_err(|_| Failure::Fault(format!("{SILENT} within {connect_timeout:?}")))??;
        Ok((client, connection.map(drop).boxed().fuse()))
    }

    /// A statement may rightly take hours, so a long wait ends only if the server does not answer a new connection either.
    pub fn wait<T>(&self, traffic: &mut Traffic, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        let watch = async {
            loop {
                tokio::time::sleep(self.settings.connect_timeout).await;
                match self.connect().await {
                    Err(Failure::Fault(why)) if why.starts_with(SILENT) => return Err(Failure::Fault(why)),
                    Ok((_, traffic)) => close(traffic),
                    Err(_) => {}
                }
            }
        };
        let carry = async {
            traffic.await;
            std::future::pending().await
        };
        self.cancel.wait(async {
            tokio::select! {
                biased;
                done = work => done,
                never = carry => never,
                dead = watch => dead,
            }
        })?
    }
}

pub(super) const SILENT: &str = "the server did not answer";
