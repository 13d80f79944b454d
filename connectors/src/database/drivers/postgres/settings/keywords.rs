//! libpq's connection keywords, from a URL or a keyword string, then a service file, then the `PG*` variables.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;

use super::files;

/// Each keyword that Weir knows, with its variable.
const KNOWN: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("client_encoding", ""),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("gssdelegation", ""),
    ("gssencmode", "PGGSSENCMODE"),
    ("gsslib", ""),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_retries", ""),
    ("krbsrvname", ""),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("service", "PGSERVICE"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcompression", ""),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslpassword", ""),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[derive(Default)]
pub(in crate::database::drivers::postgres) struct Keywords(HashMap<&'static str, String>);

impl Keywords {
    /// `url` has a scheme, and then either `//` or a keyword string.
    pub fn parse(url: &str) -> Result<Keywords, String> {
        let rest = url.split_once(':').map_or(url, |(_, rest)| rest);
        let mut keywords = Keywords::default();
        match rest.strip_prefix("//") {
            Some(rest) => keywords.read_url(rest)?,
            None => keywords.read_pairs(rest)?,
        }
        Ok(keywords)
    }

    /// Adds what the service and the variables say of the keywords that are not given.
    pub fn fill_in(&mut self) -> Result<(), String> {
        if let Some(service) = self.get("service").map(str::to_owned).or_else(|| variable("PGSERVICE")) {
            for (keyword, value) in files::service(&service)? {
                let keyword = known(&keyword).map_err(|why| format!("in the service `{service}`, {why}"))?;
                self.0.entry(keyword).or_insert(value);
            }
        }
        for (keyword, name) in KNOWN.iter().filter(|(_, name)| !name.is_empty()) {
            if let Some(value) = variable(name) {
                self.0.entry(keyword).or_insert(value);
            }
        }
        Ok(())
    }

    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.0.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The items between commas, of which any may be empty.
    pub fn list(&self, keyword: &str) -> Vec<&str> {
        self.get(keyword).map_or(Vec::new(), |list| list.split(',').map(str::trim).collect())
    }

    /// `None` too for zero or less, which asks for the default.
    pub fn positive(&self, keyword: &str) -> Result<Option<u32>, String> {
        let Some(text) = self.get(keyword) else { return Ok(None) };
        let number: i32 = text.trim().parse().map_err(|_| format!("`{keyword}` must be a whole number"))?;
        Ok(u32::try_from(number).ok().filter(|number| *number > 0))
    }

    /// What the keyword's value stands for among `choices`.
    pub fn choice<T: Copy>(&self, keyword: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let Some(given) = self.get(keyword) else { return Ok(None) };
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(given)) {
            Some((_, meaning)) => Ok(Some(*meaning)),
            None => {
                let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
                Err(format!("`{keyword}` is `{given}`, and must be one of {}", names.join(", ")))
            }
        }
    }

    fn set(&mut self, keyword: &str, value: String) -> Result<(), String> {
        self.0.insert(known(keyword)?, value);
        Ok(())
    }

    /// An empty part of a URL is left to the service and the variables.
    fn set_part(&mut self, keyword: &str, encoded: &str) -> Result<(), String> {
        if encoded.is_empty() { Ok(()) } else { self.set(keyword, decoded(encoded)?) }
    }

    fn read_url(&mut self, url: &str) -> Result<(), String> {
        let mut rest = url;
        if let Some(at) = end_of_login(url) {
            let (user, password) = url[..at].split_once(':').unwrap_or((&url[..at], ""));
            self.set_part("user", user)?;
            self.set_part("password", password)?;
            rest = &url[at + 1..];
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (hosts, ports): (Vec<&str>, Vec<&str>) = servers.split(',').map(host_and_port).unzip();
        self.set_part("host", &hosts.join(","))?;
        self.set_part("port", &ports.join(","))?;
        self.set_part("dbname", database)?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("ssl", "true")) => self.set("sslmode", "require".into())?,
                Some((keyword, value)) => self.set(&decoded(keyword)?, decoded(value)?)?,
                None => return Err("each setting after `?` needs `=` and a value".into()),
            }
        }
        Ok(())
    }

    fn read_pairs(&mut self, text: &str) -> Result<(), String> {
        let mut rest = text.trim_start();
        while !rest.is_empty() {
            let pair = rest.split_once('=').filter(|(keyword, _)| !keyword.trim_end().contains(char::is_whitespace));
            let (keyword, after) =
                pair.ok_or("each setting is `keyword=value`, with a value that has spaces in '…'")?;
            let (value, after) = first_value(after.trim_start())?;
            self.set(keyword.trim_end(), value)?;
            rest = after.trim_start();
        }
        Ok(())
    }
}

fn known(keyword: &str) -> Result<&'static str, String> {
    let mut names = KNOWN.iter().map(|(name, _)| *name);
    let hint = weir_expr::did_you_mean(names.clone(), keyword).map_or(String::new(), |hint| format!("; {hint}"));
    names.find(|name| *name == keyword).ok_or_else(|| format!("`{keyword}` is not a setting that Weir knows{hint}"))
}

fn decoded(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| "a percent-encoded part is not UTF-8")?;
    Ok(decoded.into_owned())
}

/// Where the `@` after the user and password is. A password may have a bare `/` or `@`, and so may the query.
fn end_of_login(url: &str) -> Option<usize> {
    let starts_query = |at: &usize| url[at + 1..].split_once('=').is_some_and(|(keyword, _)| known(keyword).is_ok());
    let query = url.match_indices('?').map(|(at, _)| at).find(starts_query).unwrap_or(url.len());
    let first = url[..query].find('@')?;
    let path = url[first..query].find('/').map_or(query, |at| first + at);
    url[..path].rfind('@')
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.trim_start_matches(':')),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

/// The value that `text` starts with, and what follows it.
fn first_value(text: &str) -> Result<(String, &str), String> {
    let is_quoted = text.starts_with('\'');
    let mut characters = text[usize::from(is_quoted)..].chars();
    let mut value = String::new();
    loop {
        match characters.next() {
            None if is_quoted => return Err("a quoted value has no closing quote".into()),
            None => break,
            Some('\'') if is_quoted => break,
            Some(space) if space.is_whitespace() && !is_quoted => break,
            Some('\\') => value.extend(characters.next()),
            Some(character) => value.push(character),
        }
    }
    Ok((value, characters.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> String {
        let keywords = Keywords::parse(url).unwrap();
        let mut pairs: Vec<String> = keywords.0.iter().map(|(keyword, value)| format!("{keyword}={value}")).collect();
        pairs.sort();
        pairs.join("|")
    }

    #[test]
    fn urls_and_keyword_strings_give_the_same_keywords() {
        assert_eq!(read("postgres://"), "");
        assert_eq!(read("postgres://u:p%40@a:1,[::1]/d%20b"), "dbname=d b|host=a,::1|password=p@|port=1,|user=u");
        assert_eq!(read("postgres://u:a/b?c@d@h/x"), "dbname=x|host=h|password=a/b?c@d|user=u");
        assert_eq!(read("postgres://h:1?user=me@corp&port=2&ssl=true"), "host=h|port=2|sslmode=require|user=me@corp");
        assert_eq!(read("postgres://%2Frun%2Fpg/d"), "dbname=d|host=/run/pg");
        assert_eq!(read(r"postgres: host = h password='a \' b' user=x\ y"), "host=h|password=a ' b|user=x y");
        for bad in ["postgres://h?sslmod=require", "postgres://h?sslmode", "postgres:password='a", "postgres:a b=c"] {
            assert!(Keywords::parse(bad).is_err(), "{bad}");
        }
    }
}
