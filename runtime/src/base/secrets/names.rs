//! Which names say that their value is a secret.

/// A word that ends with one of these names a secret.
const SECRET_ENDINGS: [&str; 15] = [
    "password",
    "passwords",
    "passwd",
    "passphrase",
    "passcode",
    "secret",
    "secrets",
    "credential",
    "credentials",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "authorization",
    "webhook",
];
const SECRET_WORDS: [&str; 7] = ["pwd", "pw", "creds", "bearer", "jwt", "cookie", "totp"];
/// Before `key` or `pass`, these make it a secret. Other keys are those of records, and other passes are turns.
const QUALIFIERS: [&str; 36] = [
    "access",
    "account",
    "admin",
    "aes",
    "api",
    "app",
    "application",
    "auth",
    "client",
    "consumer",
    "crypto",
    "db",
    "decryption",
    "deploy",
    "encryption",
    "ftp",
    "gpg",
    "hmac",
    "licence",
    "license",
    "mail",
    "master",
    "mysql",
    "pg",
    "pgp",
    "private",
    "rsa",
    "service",
    "session",
    "sftp",
    "shared",
    "signing",
    "smtp",
    "ssh",
    "subscription",
    "tls",
];
/// Before `token`, these make it a place in a listing, which a resumed run needs.
const PLACES: [&str; 12] = [
    "page",
    "paging",
    "pagination",
    "next",
    "continuation",
    "cursor",
    "sync",
    "delta",
    "resume",
    "skip",
    "scroll",
    "change",
];
/// As the last word, these name a fact about a secret, such as `token_url`.
const FACTS: [&str; 27] = [
    "count",
    "length",
    "limit",
    "size",
    "type",
    "name",
    "id",
    "file",
    "path",
    "dir",
    "url",
    "uri",
    "endpoint",
    "field",
    "column",
    "table",
    "ttl",
    "expiry",
    "expires",
    "expiration",
    "at",
    "in",
    "date",
    "time",
    "seconds",
    "days",
    "version",
];

/// The words of `snake_case`, `kebab-case` or `camelCase`, in lower case and without numbers.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for c in name.chars() {
        if c.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
        follows_lower_case = c.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

fn is_secret_word(word: &str, before: &str) -> bool {
    if let Some(start) = word.strip_suffix("token") {
        let qualifier = if start.is_empty() { before } else { start };
        return !PLACES.iter().any(|place| qualifier == *place || qualifier.strip_prefix("next") == Some(place));
    }
    if let Some(start) = word.strip_suffix("key").or(word.strip_suffix("pass"))
        && QUALIFIERS.contains(&if start.is_empty() { before } else { start })
    {
        return true;
    }
    SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
}

pub(super) fn names_a_secret(name: &str) -> bool {
    let words = words_of(name);
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    match words[..] {
        // A webhook's address is all that it takes to use it.
        [.., "webhook" | "hook", "url" | "uri"] | [.., "auth"] | [.., "auth", "header"] => true,
        [.., last] if FACTS.contains(&last) => false,
        _ => words.iter().zip([""].iter().chain(&words)).any(|(word, before)| is_secret_word(word, before)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_keys_places_and_facts() {
        let secrets = "password PGPASSWORD db_pass password2 secret_key access_token accessToken aws_secret_access_key
            private_key credentials api_key APIKey X-Api-Key token token_prod next_access_token exchange_token
            client_secret secret_key_base Authorization slack_webhook_url basic_auth signingkey";
        for name in secrets.split_whitespace() {
            assert!(names_a_secret(name), "{name}");
        }
        let others = "page_token_count sort_key primary_key key page_token nextPageToken next_token nextpagetoken
            sync_token continuation_token token_url token_expires_at password_file max_tokens pass first_pass author
            secretary monkey bypass auth_method";
        for name in others.split_whitespace() {
            assert!(!names_a_secret(name), "{name}");
        }
    }
}
