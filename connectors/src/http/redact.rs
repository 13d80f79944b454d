//! Hides the parts of a secret URL or header, any of which a server may quote in its answer.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use url::Url;
use weir_runtime::Secrets;

use crate::settings::Login;

/// Its path and query, whole and in pieces, as they are sent and decoded.
fn parts(url: &Url) -> Vec<String> {
    let path = url.path().trim_matches('/');
    let query = url.query().unwrap_or_default();
    let values = query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    let sent = [path, query].into_iter().chain(path.split('/')).chain(values);
    let spellings = sent.flat_map(|part| [part.to_owned(), percent_decode_str(part).decode_utf8_lossy().into_owned()]);
    spellings.chain(url.query_pairs().map(|(_, value)| value.into_owned())).chain([url.username().to_owned()]).collect()
}

fn add_login(url: &Url, secrets: &Secrets) {
    if let Some(Login { user, password }) = Login::of(url) {
        let password = password.unwrap_or_default();
        secrets.add(&password, "***");
        secrets.add(&STANDARD.encode(format!("{user}:{password}")), "***");
    }
}

/// Whether it could well be a word, a version or a date, which records and messages have too.
fn is_ordinary(part: &str) -> bool {
    let is_word = part.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let is_date = part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') && part.len() <= "2024-05-01".len();
    part.len() < 8 || is_date || (is_word && part.len() < 16)
}

/// Hides from a whole run the parts of `url` that `shown` leaves out and that may be tokens.
pub(super) fn add_likely_secrets(url: &Url, shown: &str, secrets: &Secrets) {
    add_login(url, secrets);
    for (_, value) in url.query_pairs().filter(|(name, _)| Secrets::names_a_secret(name)) {
        secrets.add(&value, "***");
    }
    for part in parts(url).iter().filter(|part| !shown.contains(*part) && !is_ordinary(part)) {
        secrets.add(part, "***");
    }
}

/// One message without any part of `url` that `shown` leaves out.
pub(super) fn scrub(message: &str, url: &Url, shown: &str) -> String {
    let secrets = Secrets::default();
    add_login(url, &secrets);
    let host = url.host_str().map(str::to_owned);
    for part in parts(url).iter().chain(&host).filter(|part| !shown.contains(*part)) {
        secrets.add(part, "***");
    }
    secrets.scrub(message)
}

/// Hides a header's value, less any scheme such as `Bearer` before it.
pub(super) fn add_header(value: &str, secrets: &Secrets) {
    let value = value.trim();
    secrets.add(value.split_once(' ').map_or(value, |(_, token)| token), "***");
}
