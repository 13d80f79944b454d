//! Credentials: fixed headers, and OAuth2 tokens that are fetched again as they expire.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Method;
use reqwest::header::HeaderMap;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::{Url, form_urlencoded};
use weir_expr::json;
use weir_runtime::config::{Entries, Template, Unresolved};
use weir_runtime::{Environment, Fault, Secrets, settings};

use super::api::Api;
use super::call::{Call, Reply};
use super::headers::insert_sensitive;
use super::redact;
use crate::settings::{fill, fill_secret, mistake};

/// For a server that does not say.
const DEFAULT_TOKEN_LIFE: Duration = Duration::from_secs(3600);

settings! {
    pub(super) struct AuthSettings {
        /// A token.
        bearer: Option<Template>,
        /// A user and a password.
        basic: Option<BasicSettings>,
        /// Headers that hold secrets, such as `{X-Api-Key: "${env.KEY}"}`.
        header: Entries<Template>,
        /// Client credentials. A token is fetched again when it expires or is refused.
        oauth2: Option<OAuthSettings>,
    }
}

settings! {
    struct BasicSettings {
        /// The user.
        user: Template,
        /// The password.
        password: Option<Template>,
    }
}

settings! {
    struct OAuthSettings {
        /// Where tokens come from.
        token_url: Template,
        /// The client.
        client_id: Template,
        /// Its secret.
        client_secret: Template,
        /// The scopes, with spaces between.
        scope: Option<Template>,
    }
}

impl AuthSettings {
    pub fn add_headers(&self, headers: &mut HeaderMap, environment: &Environment) -> Result<(), Unresolved> {
        for (name, value) in self.header.iter() {
            add_header(headers, name, &fill_secret(value, environment)?, environment)?;
        }
        if let Some(token) = &self.bearer {
            let value = format!("Bearer {}", fill_secret(token, environment)?);
            add_header(headers, "authorization", &value, environment)?;
        }
        if let Some(login) = &self.basic {
            let user = fill(&login.user, environment)?;
            let password = login.password.as_ref().map(|password| fill_secret(password, environment)).transpose()?;
            add_header(headers, "authorization", &basic(&user, &password.unwrap_or_default()), environment)?;
        }
        Ok(())
    }

    pub fn oauth(&self, environment: &Environment) -> Result<Option<OAuth>, Unresolved> {
        let Some(settings) = &self.oauth2 else { return Ok(None) };
        let url = Url::parse(&fill(&settings.token_url, environment)?)
            .map_err(|why| mistake(format!("`token_url` is not a URL: {why}")))?;
        redact::add_likely_secrets(&url, settings.token_url.as_text().unwrap_or_default(), &environment.secrets);
        Ok(Some(OAuth {
            url,
            client_id: fill(&settings.client_id, environment)?,
            client_secret: fill_secret(&settings.client_secret, environment)?,
            scope: settings.scope.as_ref().map(|scope| fill(scope, environment)).transpose()?.unwrap_or_default(),
            secrets: environment.secrets.clone(),
            token: Mutex::default(),
        }))
    }
}

/// The value of `Authorization` for a user and a password.
pub(super) fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
}

/// Adds a header of the connection, and hides its value from messages if its name shows it to be a secret.
pub(super) fn add_header(
    headers: &mut HeaderMap,
    name: &str,
    value: &str,
    environment: &Environment,
) -> Result<(), Unresolved> {
    // A value that is only a scheme has a variable that no step has set yet.
    if Secrets::names_a_secret(name) && !["Bearer", "Basic", "Token"].contains(&value.trim()) {
        redact::add_header(value, &environment.secrets);
    }
    insert_sensitive(headers, name, value).map_err(mistake)
}

pub(super) struct OAuth {
    url: Url,
    client_id: String,
    client_secret: String,
    scope: String,
    secrets: Arc<Secrets>,
    token: Mutex<Option<Token>>,
}

struct Token {
    value: String,
    /// A little before it expires.
    renew_at: Instant,
}

/// Where a request for a token carries the client's id and secret.
enum ClientAuth {
    Header,
    Form,
}

impl OAuth {
    /// A token that has not expired and is not `refused`. Calls that need one at once share it.
    pub async fn token(&self, api: &Api, refused: Option<&str>) -> Result<String, Fault> {
        let mut cached = self.token.lock().await;
        if let Some(token) = &*cached
            && refused != Some(&token.value)
            && Instant::now() < token.renew_at
        {
            return Ok(token.value.clone());
        }
        // Servers must take the client in a header, but many take it only in the form.
        let mut reply = Box::pin(api.call(&self.token_call(ClientAuth::Header)?)).await?;
        if reply.refusal.is_some() {
            reply = Box::pin(api.call(&self.token_call(ClientAuth::Form)?)).await?;
        }
        let token = Token::of(&reply).map_err(|why| Fault::new(format!("cannot get a token: {why}")))?;
        self.secrets.add(&token.value, "***");
        Ok(cached.insert(token).value.clone())
    }

    fn token_call(&self, client_auth: ClientAuth) -> Result<Call, Fault> {
        let mut call = Call { is_token_request: true, ..Call::new(Method::POST, self.url.clone()) };
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        if !self.scope.is_empty() {
            form.append_pair("scope", &self.scope);
        }
        match client_auth {
            ClientAuth::Header => {
                let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                let value = basic(&encoded(&self.client_id), &encoded(&self.client_secret));
                insert_sensitive(&mut call.headers, "authorization", &value).map_err(Fault::new)?;
            }
            ClientAuth::Form => {
                form.append_pair("client_id", &self.client_id).append_pair("client_secret", &self.client_secret);
            }
        }
        insert_sensitive(&mut call.headers, "content-type", "application/x-www-form-urlencoded").map_err(Fault::new)?;
        call.body = Some(form.finish().into());
        Ok(call)
    }
}

impl Token {
    fn of(reply: &Reply) -> Result<Token, &str> {
        if let Some(refusal) = &reply.refusal {
            return Err(refusal);
        }
        let member = |name| json::member(reply.json().ok()?, name).map(json::unquote);
        let value = member("access_token").ok_or("the reply has no `access_token`")?.into_owned();
        let seconds = member("expires_in").and_then(|seconds| seconds.parse::<f64>().ok());
        let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.min(1e8)).ok());
        Ok(Token { value, renew_at: Instant::now() + life.unwrap_or(DEFAULT_TOKEN_LIFE).mul_f64(0.9) })
    }
}
