//! Writes request headers, and reads `Link` (RFC 8288) and `Retry-After` (RFC 9110).

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::{DATE, HeaderMap, HeaderName, HeaderValue, LINK, RETRY_AFTER};

/// Sets a header whose value no debug output may show.
pub(super) fn insert_sensitive(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), String> {
    let invalid = || format!("the header `{name}` has a line break or another character that a header cannot hold");
    let name = HeaderName::try_from(name).map_err(|_| invalid())?;
    let mut value = HeaderValue::from_bytes(value.trim().as_bytes()).map_err(|_| invalid())?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(())
}

/// The parts of `text` between the separators that are in neither quotes nor angle brackets.
fn split_outside_quotes(text: &str, separator: char) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut closing = None;
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        match (closing, c) {
            (Some('"'), '\\') => drop(chars.next()),
            (Some(end), _) if c == end => closing = None,
            (Some(_), _) => {}
            (None, '"') => closing = Some('"'),
            (None, '<') => closing = Some('>'),
            (None, _) if c == separator => {
                parts.push(text[start..at].trim());
                start = at + 1;
            }
            (None, _) => {}
        }
    }
    parts.push(text[start..].trim());
    parts
}

/// The target of one link, if it is the next page of the reply itself.
fn target_if_next(link: &str) -> Option<&str> {
    let parts = split_outside_quotes(link, ';');
    let (target, parameters) = parts.split_first()?;
    let parameter = |wanted: &str| {
        let mut pairs = parameters.iter().filter_map(|parameter| parameter.split_once('='));
        pairs
            .find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))
            .map(|(_, value)| value.trim().trim_matches(['"', '\'']))
    };
    let is_next = parameter("rel")?.split_whitespace().any(|relation| relation.eq_ignore_ascii_case("next"));
    // An anchor makes it a link of something else.
    if !is_next || parameter("anchor").is_some_and(|anchor| !anchor.is_empty()) {
        return None;
    }
    Some(target.trim_start_matches('<').trim_end_matches('>').trim())
}

pub(super) fn next_link(headers: &HeaderMap) -> Option<String> {
    headers.get_all(LINK).iter().find_map(|value| {
        // A title may be in Latin-1.
        let links = String::from_utf8_lossy(value.as_bytes());
        split_outside_quotes(&links, ',').into_iter().find_map(target_if_next).map(str::to_owned)
    })
}

/// A date in any of the three forms that a recipient must take.
fn http_date(text: &str) -> Option<Timestamp> {
    if let Ok(date) = jiff::fmt::rfc2822::parse(text) {
        return Some(date.timestamp());
    }
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut forms = ["%A, %d-%b-%y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y"].into_iter();
    let clock = forms.find_map(|form| jiff::fmt::strtime::parse(form, &text).ok()?.to_datetime().ok())?;
    jiff::tz::TimeZone::UTC.to_timestamp(clock).ok()
}

pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let asked = text(RETRY_AFTER)?;
    let seconds = match asked.parse::<f64>() {
        Ok(seconds) => seconds,
        Err(_) => {
            // By the server's own clock, which may differ from this one.
            let now = text(DATE).and_then(http_date).unwrap_or_else(Timestamp::now);
            http_date(asked)?.duration_since(now).as_secs_f64()
        }
    };
    Duration::try_from_secs_f64(seconds.max(0.0)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_link_is_read() {
        let links: [(&[u8], Option<&str>); 8] = [
            (b"</a?x=1,2;y>; rel=next", Some("/a?x=1,2;y")),
            (b"</p>; rel=\"prev\",</n>;REL=\"last Next\"", Some("/n")),
            (b"</n>; title=\"a <b>, \\\"c\\\"; rel=prev\"; rel=\"next\"", Some("/n")),
            (b"</n>; rel=\"next\"; title=\"f\xfcr\"", Some("/n")),
            (b"</p>; title=\"; rel=next\"; rel=prev", None),
            (b"</p>; rel=prev; rel=next", None),
            (b"</n>; rel=next; anchor=\"#other\"", None),
            (b"</n>; rel=next-archive", None),
        ];
        for (header, wanted) in links {
            let headers = HeaderMap::from_iter([(LINK, HeaderValue::from_bytes(header).unwrap())]);
            assert_eq!(next_link(&headers).as_deref(), wanted, "{}", header.escape_ascii());
        }
    }

    #[test]
    fn every_form_of_retry_after_is_read() {
        for asked in
            ["12", "Tue, 05 Jan 2027 08:00:12 GMT", "Tuesday, 05-Jan-27 08:00:12 GMT", "Tue Jan  5 08:00:12 2027"]
        {
            let headers = [(RETRY_AFTER, asked), (DATE, "Tue, 05 Jan 2027 08:00:00 GMT")];
            let headers = HeaderMap::from_iter(headers.map(|(name, text)| (name, HeaderValue::from_static(text))));
            assert_eq!(retry_after(&headers), Some(Duration::from_secs(12)), "{asked}");
        }
    }
}
