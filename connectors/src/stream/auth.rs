//! How a connection proves who it is, and checks who the broker is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_nats::ConnectOptions;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use weir_runtime::config::{Template, Unresolved};
use weir_runtime::{Environment, Fault, OrFault, settings};

use crate::settings::{Login, TrustSettings, fill_secret, mistake, optional_path};
use crate::tls;

settings! {
    pub(super) struct AuthSettings {
        /// A token to sign in with.
        token: Option<Template>,
        /// A credentials file to sign in with, which holds a JWT and a seed.
        creds: Option<Template>,
        /// A file with the seed of an nkey to sign in with.
        nkey: Option<Template>,
        /// A PEM file of the client certificate to show to the broker.
        cert: Option<Template>,
        /// A PEM file of that certificate's private key. Default: `cert`.
        key: Option<Template>,
        /// Starts TLS at once, for a broker that has `handshake_first`.
        tls_first: bool,
    }
}

enum Credentials {
    None,
    Password { user: String, password: String },
    Token(String),
    SeedFile(PathBuf),
    File(PathBuf),
}

struct ClientCertificate {
    chain: PathBuf,
    key: PathBuf,
}

pub(super) struct Auth {
    credentials: Credentials,
    private_ca: Option<PathBuf>,
    certificate: Option<ClientCertificate>,
    is_tls_first: bool,
}

impl AuthSettings {
    /// `login` is the one in the URL, which any setting overrides.
    fn credentials(&self, login: Option<Login>, environment: &Environment) -> Result<Credentials, Unresolved> {
        let token = self.token.as_ref().map(|token| fill_secret(token, environment)).transpose()?;
        let seed_file = optional_path(self.nkey.as_ref(), environment)?;
        let credentials_file = optional_path(self.creds.as_ref(), environment)?;
        Ok(match (token, seed_file, credentials_file) {
            (Some(token), None, None) => Credentials::Token(token),
            (None, Some(file), None) => Credentials::SeedFile(file),
            (None, None, Some(file)) => Credentials::File(file),
            (None, None, None) => match login {
                Some(Login { user, password: Some(password) }) => Credentials::Password { user, password },
                Some(Login { user, password: None }) => Credentials::Token(user),
                None => Credentials::None,
            },
            _ => return Err(mistake("a connection signs in with only one of `token`, `nkey` and `creds`")),
        })
    }

    fn certificate(&self, environment: &Environment) -> Result<Option<ClientCertificate>, Unresolved> {
        let chain = optional_path(self.cert.as_ref(), environment)?;
        let key = optional_path(self.key.as_ref(), environment)?;
        match (chain, key) {
            (Some(chain), Some(key)) => Ok(Some(ClientCertificate { chain, key })),
            (Some(chain), None) => Ok(Some(ClientCertificate { key: chain.clone(), chain })),
            (None, Some(_)) => Err(mistake("`key` needs the certificate that it belongs to, in `cert`")),
            (None, None) => Ok(None),
        }
    }
}

impl Auth {
    pub fn new(
        settings: &AuthSettings,
        trust: &TrustSettings,
        login: Option<Login>,
        environment: &Environment,
    ) -> Result<Auth, Unresolved> {
        Ok(Auth {
            credentials: settings.credentials(login, environment)?,
            certificate: settings.certificate(environment)?,
            private_ca: trust.private_ca(environment)?,
            is_tls_first: settings.tls_first,
        })
    }

    pub async fn options(&self) -> Result<ConnectOptions, Fault> {
        let options = match &self.credentials {
            Credentials::None => ConnectOptions::new(),
            Credentials::Password { user, password } => {
                ConnectOptions::with_user_and_password(user.clone(), password.clone())
            }
            Credentials::Token(token) => ConnectOptions::with_token(token.clone()),
            Credentials::SeedFile(path) => ConnectOptions::with_nkey(read_seed(path)?),
            Credentials::File(path) => ConnectOptions::with_credentials_file(path).await.or_fault(cannot_read(path))?,
        };
        let mut tls = tls::verifying(self.private_ca.as_deref())?;
        if let Some(certificate) = &self.certificate {
            certificate.add_to(&mut tls)?;
        }
        let options = options.tls_client_config(tls);
        if self.is_tls_first {
            return Ok(options.tls_first());
        }
        if self.private_ca.is_some() || self.certificate.is_some() {
            return Ok(options);
        }
        // A `tls://` address needs TLS all the same.
        Ok(options.tls_optional())
    }
}

impl ClientCertificate {
    fn add_to(&self, tls: &mut ClientConfig) -> Result<(), Fault> {
        let chain: Vec<_> = CertificateDer::pem_file_iter(&self.chain)
            .and_then(Iterator::collect)
            .or_fault(cannot_read(&self.chain))?;
        if chain.is_empty() {
            return Err(Fault::new(format!("{} holds no certificate in PEM form", self.chain.display())));
        }
        let doing = format!("cannot read a private key with no passphrase from {}", self.key.display());
        let key = PrivateKeyDer::from_pem_file(&self.key).or_fault(&doing)?;
        let key = tls.crypto_provider().key_provider.load_private_key(key).or_fault(&doing)?;
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
        Ok(())
    }
}

/// The file's name is not shown, since a user may have put the seed itself in its place.
fn read_seed(path: &Path) -> Result<String, Fault> {
    let text = std::fs::read_to_string(path).or_fault("cannot read the file that `nkey` names")?;
    let seed = text.lines().map(str::trim).find(|line| line.starts_with("SU"));
    seed.map(str::to_owned)
        .ok_or_else(|| Fault::new("the file that `nkey` names has no user's seed, which starts with `SU`"))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
