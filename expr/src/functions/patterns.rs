//! Regular expressions, in the syntax of the `regex` crate, which runs in time linear in the text.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::Regex;

use super::{INT, LastParsed, TEXT, function};
use crate::{Function, Param, Returns, Texts, Type, shown};

const PATTERN: Param = Param::Checked(|pattern| compile(pattern).map(drop));
const MOST_REMEMBERED: usize = 256;

pub(super) static ALL: [Function; 3] = [
    function!("RegexMatch(text, pattern)", [TEXT, PATTERN], 2..=2 => Returns::Is(Type::Bool),
    "Whether the pattern matches anywhere; anchor it with `^` and `$`.", [r#"RegexMatch("SKU-12", "^SKU-\d+$")"# => "true"],
    |call| {
        let mut last = LastParsed(None);
        call.map(|args| Ok(Some(last.get(args.text(1), compile)?.is_match(args.text(0)))))
    }),
    function!("RegexExtract(text, pattern[, group])", [TEXT, PATTERN, INT], 2..=3 => Returns::Is(Type::Text),
    "A group of the first match: by default the first, or the whole match if there is no group. Null if nothing matches.",
    [r#"RegexExtract("a@example.org", "@(.+)")"# => "example.org", r#"RegexExtract("x12y", "\d+")"# => "12"],
    |call| {
        let mut last = LastParsed(None);
        let mut groups = None;
        call.slice(|args| {
            let regex = last.get(args.text(1), |pattern| compile(pattern).inspect(|regex| groups = Some(regex.capture_locations())))?;
            let group = args.optional::<i64>(2).map_or(usize::from(regex.captures_len() > 1), |group| group as usize);
            match &mut groups {
                _ if group == 0 => Ok(regex.find(args.text(0)).map(|found| found.as_str())),
                Some(groups) if group < groups.len() => {
                    Ok(regex.captures_read(groups, args.text(0)).and(groups.get(group)).map(|(from, to)| &args.text(0)[from..to]))
                }
                _ => Err(format!("the pattern has no group {}", group as i64)),
            }
        })
    }),
    function!("RegexReplace(text, pattern, new)", [TEXT, PATTERN, TEXT], 3..=3 => Returns::Is(Type::Text),
    "With every match replaced. In `new`, `$1` or `${1}` is a group.", [r#"RegexReplace("3 of 4", "(\d)", "$1x")"# => "3x of 4x"],
    |call| {
        let mut last = LastParsed(None);
        let mut last_new = LastParsed(None);
            call.write(|args, out| {
                let regex = last.get(args.text(1), compile)?;
                let (new, most) = last_new.get(args.text(2), braced)?;
                if *most >= regex.captures_len() {
                    return Err(format!("the pattern has no group {most}; `$$` is a dollar sign"));
                }
            if Texts::check_size(args.text(0).len().saturating_mul(args.text(2).len()), 0).is_err() {
                Texts::check_size(regex.find_iter(args.text(0)).count().saturating_mul(args.text(2).len()), 0)?;
            }
            out.push_str(&regex.replace_all(args.text(0), new.as_str()));
            Ok(true)
        })
    }),
];

/// A replacement with `${1}x` for `$1x`, which the library would take for a name, and its highest group.
fn braced(new: &str) -> Result<(String, usize), String> {
    let mut most = 0;
    let braced = compile(r"\$\$|\$(\d+)|\$\{(\d+)\}")?
        .replace_all(new, |found: &regex::Captures| {
            let Some(number) = found.get(1).or(found.get(2)) else { return "$$".to_owned() };
            most = most.max(number.as_str().parse().unwrap_or(usize::MAX));
            format!("${{{}}}", number.as_str())
        })
        .into_owned();
    Ok((braced, most))
}

/// Each thread keeps its own, so that lanes do not contend for a pattern's scratch space.
fn compile(pattern: &str) -> Result<Rc<Regex>, String> {
    thread_local!(static COMPILED: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default());
    COMPILED.with_borrow_mut(|compiled| {
        if let Some(regex) = compiled.get(pattern) {
            return Ok(regex.clone());
        }
        let regex = Rc::new(Regex::new(pattern).map_err(|error| {
            format!(
                "{} is not a regular expression: {}",
                shown(pattern),
                error.to_string().lines().last().unwrap_or_default()
            )
        })?);
        if compiled.len() >= MOST_REMEMBERED {
            compiled.clear();
        }
        compiled.insert(pattern.to_owned(), regex.clone());
        Ok(regex)
    })
}
