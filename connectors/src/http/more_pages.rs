//! Signs that a reply is only the first of several pages.

use reqwest::header::HeaderMap;
use weir_expr::json;

use super::headers::next_link;

/// Members that name the next page. All names here are in lower case, with nothing but their letters.
const NEXT_PAGE: &[&str] = &[
    "next",
    "nextpage",
    "nextcursor",
    "nextpagecursor",
    "nexturl",
    "nexturi",
    "nextlink",
    "nextpageurl",
    "nextpageuri",
    "nextpagetoken",
    "nexttoken",
    "nextoffset",
    "nextrecordsurl",
    "odatanextlink",
    "continuationtoken",
];
const TRUE_IF_MORE: &[&str] =
    &["more", "hasmore", "hasnext", "hasnextpage", "moreresults", "morerecords", "exceededtransferlimit"];
const FALSE_IF_MORE: &[&str] = &["done", "islast", "islastpage", "lastpage"];
const RECORD_COUNTS: &[&str] = &["totalcount", "totalsize", "totalresults", "totalitems", "totalrecords", "odatacount"];
const PAGE_COUNTS: &[&str] = &["totalpages", "pagecount"];
/// Some APIs give these on their last page too.
const CURSORS: &[&str] = &["cursor", "after", "endcursor", "offset"];
const DEEPEST: usize = 4;

/// A first reply after which the flow's `page` finds no other.
pub(super) struct FirstReply<'a> {
    pub headers: &'a HeaderMap,
    pub json: &'a str,
    /// The value that holds its records, whose members are data.
    pub records: Option<&'a str>,
    pub count: u64,
    /// Whether `page` names a path that the reply does not have at all.
    pub lacks_path: bool,
}

/// A member of an object in a reply.
struct Member<'a> {
    path: String,
    /// In lower case, with nothing but its letters.
    name: String,
    value: &'a str,
}

impl Member<'_> {
    /// What it says, if it is a flag for whether more pages follow.
    fn flag_of_more(&self) -> Option<bool> {
        let flag: bool = self.value.parse().ok()?;
        if TRUE_IF_MORE.contains(&&*self.name) {
            Some(flag)
        } else if FALSE_IF_MORE.contains(&&*self.name) {
            Some(!flag)
        } else {
            None
        }
    }
}

impl FirstReply<'_> {
    /// What shows that more pages follow, if anything does.
    pub fn sign_of_more(&self) -> Option<String> {
        if next_link(self.headers).is_some() {
            return Some("its `Link` header".into());
        }
        let total = self.headers.get("x-total-count").and_then(|total| total.to_str().ok()?.trim().parse::<u64>().ok());
        if total.is_some_and(|total| total > self.count) {
            return Some("its `X-Total-Count` header".into());
        }
        let members = self.members();
        if members.iter().any(|member| member.flag_of_more() == Some(false)) {
            return None;
        }
        members.iter().find(|member| self.shows_more(member)).map(|member| format!("`{}`", member.path))
    }

    /// Those outside the records.
    fn members(&self) -> Vec<Member<'_>> {
        let mut members = Vec::new();
        let mut objects = vec![(String::new(), self.json, 1)];
        while let Some((prefix, object, depth)) = objects.pop() {
            if !object.starts_with('{') || self.records.is_some_and(|records| std::ptr::eq(records, object)) {
                continue;
            }
            let _ = json::members(object.as_bytes(), 0, 0, |key, value| {
                let key = json::unquote(&object[key]);
                let value = &object[value];
                let name = key.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_lowercase();
                if depth < DEEPEST {
                    objects.push((format!("{prefix}{key}."), value, depth + 1));
                }
                members.push(Member { path: format!("{prefix}{key}"), name, value });
            });
        }
        members
    }

    fn shows_more(&self, member: &Member) -> bool {
        let name = member.name.as_str();
        let value = member.value;
        let exceeds = |least: u64| json::unquote(value).parse::<u64>().is_ok_and(|number| number > least);
        // An offset that is no number is a cursor, which is given only if more follows.
        let is_offset_cursor = name == "offset" && value.starts_with('"') && value.contains(char::is_alphabetic);
        (NEXT_PAGE.contains(&name) && names_something(value))
            || member.flag_of_more() == Some(true)
            || (RECORD_COUNTS.contains(&name) && exceeds(self.count))
            || is_offset_cursor
            || (PAGE_COUNTS.contains(&name) && exceeds(1))
            || (CURSORS.contains(&name) && self.lacks_path && value.starts_with('"') && names_something(value))
    }
}

/// Whether a value is more than an API's way of saying "none", or is an object with such a value, as `{href: …}` is.
fn names_something(value: &str) -> bool {
    if !value.starts_with('{') {
        return !["null", "false", "0", "-1", "\"\"", "\"0\"", "[]"].contains(&value);
    }
    let mut has_any = false;
    let _ = json::members(value.as_bytes(), 0, 0, |_, inner| has_any |= names_something(&value[inner]));
    has_any
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sign(text: &str, lacks_path: bool) -> Option<String> {
        let records = json::path(text, "data");
        FirstReply { headers: &HeaderMap::new(), json: text, records, count: 2, lacks_path }.sign_of_more()
    }

    #[test]
    fn the_usual_ways_to_say_that_more_follows_are_seen() {
        for (text, path) in [
            (r#"{"paging": {"next": {"after": "9"}}}"#, "paging.next"),
            (r#"{"@odata.nextLink": "https://x/y"}"#, "@odata.nextLink"),
            (r#"{"has_more": true}"#, "has_more"),
            (r#"{"done": false}"#, "done"),
            (r#"{"exceededTransferLimit": true}"#, "exceededTransferLimit"),
            (r#"{"meta": {"total_count": 3}}"#, "meta.total_count"),
            (r#"{"meta": {"cursor": "abc"}}"#, "meta.cursor"),
        ] {
            assert_eq!(sign(text, true), Some(format!("`{path}`")));
        }
    }

    #[test]
    fn an_offset_that_is_a_cursor_is_seen_with_no_page() {
        assert_eq!(sign(r#"{"offset": "itr1/rec1"}"#, false), Some("`offset`".into()));
        assert_eq!(sign(r#"{"offset": "0"}"#, false), None);
    }

    #[test]
    fn a_last_page_and_the_records_own_members_are_no_sign() {
        for text in [
            r#"{"next": null, "links": {"next": {"href": null}}, "totalCount": 2, "total_pages": 1}"#,
            r#"{"has_more": false, "next_cursor": "abc"}"#,
            r#"{"data": {"next": "week"}, "other": [{"next": 1}], "total": 99, "cursor": "abc"}"#,
        ] {
            assert_eq!(sign(text, false), None, "{text}");
        }
    }
}
