//! The settings of `request`.

use reqwest::Method;
use weir_runtime::config::{Count, Flat, FormulaText, Template};
use weir_runtime::settings;
use weir_runtime::target::FieldChoice;

use crate::http::api::ApiName;

const MOST_CONCURRENCY: u64 = 1024;

settings! {
    pub(super) struct RequestSettings {
        pub api: Flat<ApiName>,
        /// A path to get. Its `{formula}` parts are percent-encoded.
        get: Option<Template>,
        /// A path to post to.
        post: Option<Template>,
        /// A path to put to.
        put: Option<Template>,
        /// A path to patch.
        patch: Option<Template>,
        /// A path to delete.
        delete: Option<Template>,
        choice: Flat<FieldChoice>,
        /// Gives later blocks `name.status` and `name.body`.
        pub r#as: Option<String>,
        /// Sent as `Idempotency-Key`, which lets a POST or PATCH be tried again. A batch sends a hash of its rows and
        /// their keys.
        pub idempotency_key: Option<FormulaText>,
        /// Sends arrays of this many rows; an exit drops those still held.
        batch: Option<Count<1>>,
        /// How many calls may be under way at once, up to 1024. Results keep record order.
        concurrency: Option<Count<1>>,
    }
}

impl RequestSettings {
    /// `None` unless just one method is given.
    pub fn method_and_path(&self) -> Option<(Method, &Template)> {
        let paths = [
            (Method::GET, &self.get),
            (Method::POST, &self.post),
            (Method::PUT, &self.put),
            (Method::PATCH, &self.patch),
            (Method::DELETE, &self.delete),
        ];
        let mut given = paths.into_iter().filter_map(|(method, path)| Some((method, path.as_ref()?)));
        let first = given.next();
        if given.next().is_none() { first } else { None }
    }

    pub fn is_batched(&self) -> bool {
        self.batch.is_some()
    }

    pub fn has_body(&self) -> bool {
        self.choice.fields.is_some() || (self.get.is_none() && self.delete.is_none())
    }

    /// `None` if calls go one at a time.
    pub fn concurrency(&self) -> Option<u32> {
        let Count(calls) = self.concurrency?;
        (calls > 1).then_some(calls.min(MOST_CONCURRENCY) as u32)
    }

    /// The mistakes of settings that do not go together.
    pub fn conflicts(&self, has_formula_in_path: bool) -> Vec<&'static str> {
        let mut conflicts = Vec::new();
        if self.get.is_some() && (self.is_batched() || self.has_body()) {
            conflicts.push("`get` sends no body, so it takes no `fields` or `batch`");
        }
        if self.is_batched() && (self.r#as.is_some() || self.concurrency.is_some()) {
            conflicts.push("`batch` cannot be used with `as` or `concurrency`");
        }
        if self.is_batched() && has_formula_in_path {
            conflicts.push("a batch goes to one path, which can have no `{formula}`");
        }
        if self.concurrency.is_some_and(|Count(calls)| calls > MOST_CONCURRENCY) {
            conflicts.push("`concurrency` is at most 1024");
        }
        conflicts
    }
}
