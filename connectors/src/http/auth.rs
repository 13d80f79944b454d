//! Credentials: fixed headers, and OAuth2 tokens that are fetched again as they expire.

use std::time::Duration;

use base64::Engine;
use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tokio::time::Instant;
use url::{Url, form_urlencoded};
use weir_expr::json;
use weir_runtime::config::{Key, Node, Shape, Unresolved};
use weir_runtime::{Environment, Fault, Secrets};

use super::api::Api;
use super::echoes;
use super::exchange::Call;
use crate::settings::{filled, mistake, secret};

pub(super) const KEY: Key = Key::optional(
    "auth",
    Shape::Map(&[
        Key::optional("bearer", Shape::Template, "A token."),
        Key::optional(
            "basic",
            Shape::Map(&[
                Key::required("user", Shape::Template, "The user."),
                Key::optional("password", Shape::Template, "The password."),
            ]),
            "A user and a password.",
        ),
        Key::optional(
            "header",
            Shape::Named(&Shape::Template),
            "Headers that hold secrets, such as `{X-Api-Key: \"${env.KEY}\"}`.",
        ),
        Key::optional(
            "oauth2",
            Shape::Map(&[
                Key::required("token_url", Shape::Template, "Where tokens come from."),
                Key::required("client_id", Shape::Template, "The client."),
                Key::required("client_secret", Shape::Template, "Its secret."),
                Key::optional("scope", Shape::Template, "The scopes, with spaces between."),
            ]),
            "Client credentials. A token is fetched again when it expires or is refused.",
        ),
    ]),
    "How to sign in. Credentials go only to the connection's own origin.",
);

pub(super) fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}")))
}

pub(super) fn put(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), String> {
    let pair = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.trim().as_bytes()).ok());
    let (name, mut value) = pair.ok_or_else(|| {
        format!("the header `{name}` has a line break or another character that a header cannot hold")
    })?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(())
}

pub(super) fn bind(
    connection: &Node,
    environment: &Environment,
    headers: &mut HeaderMap,
) -> Result<Option<OAuth>, Unresolved> {
    let mut add = |name: &str, value: String| {
        // A value that is only a scheme has a variable that no step has set yet.
        if Secrets::names_a_secret(name) && !["Bearer", "Basic", "Token"].contains(&value.trim()) {
            echoes::add_header(&value, &environment.secrets);
        }
        put(headers, name, &value).map_err(mistake)
    };
    connection.map("headers").try_for_each(|(name, _, value)| add(name, filled(value, environment)?))?;
    let Some(auth) = connection.get("auth") else { return Ok(None) };
    let plain = |node: &Node, key: &str| node.get(key).map_or(Ok(String::new()), |value| filled(value, environment));
    let hidden = |node: &Node, key: &str| node.get(key).map_or(Ok(String::new()), |value| secret(value, environment));
    auth.map("header").try_for_each(|(name, _, value)| add(name, secret(value, environment)?))?;
    if auth.get("bearer").is_some() {
        add("authorization", format!("Bearer {}", hidden(auth, "bearer")?))?;
    }
    if let Some(login) = auth.get("basic") {
        add("authorization", basic(&plain(login, "user")?, &hidden(login, "password")?))?;
    }
    let Some(oauth) = auth.get("oauth2") else { return Ok(None) };
    let url =
        Url::parse(&plain(oauth, "token_url")?).map_err(|why| mistake(format!("`token_url` is not a URL: {why}")))?;
    echoes::add_likely_secrets(&url, oauth.text("token_url").unwrap_or_default(), &environment.secrets);
    Ok(Some(OAuth {
        url,
        client: (plain(oauth, "client_id")?, hidden(oauth, "client_secret")?),
        scope: plain(oauth, "scope")?,
        secrets: environment.secrets.clone(),
        token: Default::default(),
    }))
}

pub(super) struct OAuth {
    url: Url,
    client: (String, String),
    scope: String,
    secrets: std::sync::Arc<Secrets>,
    /// With when to stop using it.
    token: tokio::sync::Mutex<Option<(String, Instant)>>,
}

impl OAuth {
    /// A token that has not expired and is not `refused`. Calls that need one at once share it.
    pub async fn token(&self, api: &Api, refused: Option<&str>) -> Result<String, Fault> {
        let mut held = self.token.lock().await;
        if let Some((token, _)) =
            held.as_ref().filter(|(token, until)| Some(&**token) != refused && Instant::now() < *until)
        {
            return Ok(token.clone());
        }
        // Servers must take the client in a header, but many take it only in the form.
        let mut reply = Box::pin(api.call(&self.call(true)?)).await?;
        if reply.refusal.is_some() {
            reply = Box::pin(api.call(&self.call(false)?)).await?;
        }
        let member = |name| json::member(reply.json().ok()?, name).map(|value| json::unquote(value).into_owned());
        let Some(token) = member("access_token").filter(|_| reply.refusal.is_none()) else {
            return Err(Fault::new(format!(
                "cannot get a token: {}",
                reply.refusal.unwrap_or("the reply has no `access_token`".into())
            )));
        };
        let life = member("expires_in")
            .and_then(|seconds| Duration::try_from_secs_f64(seconds.parse::<f64>().ok()?.min(1e8)).ok());
        self.secrets.add(&token, "***");
        Ok(held.insert((token, Instant::now() + life.unwrap_or(Duration::from_secs(3600)).mul_f64(0.9))).0.clone())
    }

    fn call(&self, in_header: bool) -> Result<Call, Fault> {
        let (id, secret) = &self.client;
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials")
            .extend_pairs((!self.scope.is_empty()).then_some(("scope", &self.scope)));
        let mut call = Call { is_sign_in: true, ..Call::new(Method::POST, self.url.clone()) };
        if in_header {
            let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            put(&mut call.headers, "authorization", &basic(&encoded(id), &encoded(secret))).map_err(Fault::new)?;
        } else {
            form.append_pair("client_id", id).append_pair("client_secret", secret);
        }
        put(&mut call.headers, "content-type", "application/x-www-form-urlencoded").map_err(Fault::new)?;
        Ok(Call { body: Some(form.finish().into()), ..call })
    }
}
