//! Why a command did nothing.

use std::fmt;

use weir_runtime::Fault;

/// What keeps an app from being loaded or a run from starting. A run that starts and fails is no `Error`.
#[derive(Debug)]
pub enum Error {
    /// The app file has mistakes, shown here with their places.
    Mistakes(String),
    /// What was asked for makes no sense for this app.
    Usage(String),
    /// Something outside went wrong.
    Fault(Fault),
}

impl Error {
    pub(crate) fn usage(message: impl Into<String>) -> Error {
        Error::Usage(message.into())
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        Error::Fault(fault)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error::Fault(match error.kind() {
            std::io::ErrorKind::BrokenPipe => {
                Fault::of(weir_runtime::Cause::OutputClosed, weir_connectors::files::CLOSED_PIPE)
            }
            _ => Fault::new(format!("cannot write the output: {error}")),
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Error::Mistakes(text) | Error::Usage(text) | Error::Fault(Fault { message: text, .. })) = self;
        f.write_str(text)
    }
}

impl std::error::Error for Error {}
