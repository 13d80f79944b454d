//! A mistake in an app file, or a warning about it.

use std::ops::Range;

use weir_expr::Level;

/// A message about some bytes of the app file.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub level: Level,
    pub at: Range<usize>,
    pub message: String,
    pub help: Option<String>,
    pub flow: Option<String>,
    pub block: Option<String>,
}

impl Diagnostic {
    pub fn error(at: &Range<usize>, message: impl Into<String>) -> Diagnostic {
        Diagnostic { level: Level::Error, at: at.clone(), message: message.into(), help: None, flow: None, block: None }
    }

    pub fn warning(at: &Range<usize>, message: impl Into<String>) -> Diagnostic {
        Diagnostic { level: Level::Warning, ..Diagnostic::error(at, message) }
    }

    pub fn help(self, help: impl Into<String>) -> Diagnostic {
        self.maybe_help(Some(help.into()))
    }

    pub fn maybe_help(self, help: Option<String>) -> Diagnostic {
        Diagnostic { help, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.level == Level::Error
    }

    /// The message with its advice.
    pub fn text(&self) -> String {
        self.help.as_ref().map_or_else(|| self.message.clone(), |help| format!("{}; {help}", self.message))
    }
}
