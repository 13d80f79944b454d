//! How a connection proves who it is, and checks who the broker is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_nats::ConnectOptions;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use weir_runtime::config::{Node, Unresolved};
use weir_runtime::{Environment, Fault, OrFault};

use crate::settings::{self, mistake};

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

pub(super) struct SignIn {
    credentials: Credentials,
    private_ca: Option<PathBuf>,
    certificate: Option<ClientCertificate>,
    is_tls_first: bool,
}

impl SignIn {
    /// `login` is the user and password in the URL.
    pub fn of(
        node: &Node,
        login: Option<(String, Option<String>)>,
        environment: &Environment,
    ) -> Result<SignIn, Unresolved> {
        let path = |key| match node.get(key) {
            Some(path) => settings::filled(path, environment).map(|path| Some(environment.path(&path))),
            None => Ok(None),
        };
        let token = node.get("token").map(|token| settings::secret(token, environment)).transpose()?;
        let credentials = match (token, path("nkey")?, path("creds")?) {
            (Some(token), None, None) => Credentials::Token(token),
            (None, Some(file), None) => Credentials::SeedFile(file),
            (None, None, Some(file)) => Credentials::File(file),
            (None, None, None) => match login {
                Some((user, Some(password))) => Credentials::Password { user, password },
                Some((token, None)) => Credentials::Token(token),
                None => Credentials::None,
            },
            _ => return Err(mistake("a connection signs in with only one of `token`, `nkey` and `creds`")),
        };
        let certificate = match (path("cert")?, path("key")?) {
            (Some(chain), Some(key)) => Some(ClientCertificate { chain, key }),
            (Some(chain), None) => Some(ClientCertificate { key: chain.clone(), chain }),
            (None, Some(_)) => return Err(mistake("`key` needs the certificate that it belongs to, in `cert`")),
            (None, None) => None,
        };
        let private_ca = settings::private_ca(node, environment)?;
        Ok(SignIn { credentials, private_ca, certificate, is_tls_first: node.flag("tls_first") })
    }

    pub async fn options(&self) -> Result<ConnectOptions, Fault> {
        let options = match &self.credentials {
            Credentials::None => ConnectOptions::new(),
            Credentials::Password { user, password } => {
                ConnectOptions::with_user_and_password(user.clone(), password.clone())
            }
            Credentials::Token(token) => ConnectOptions::with_token(token.clone()),
            Credentials::SeedFile(path) => ConnectOptions::with_nkey(read_seed(path)?),
            Credentials::File(path) => ConnectOptions::with_credentials_file(path).await.or_fault(reading(path))?,
        };
        let mut tls = crate::tls::verifying(self.private_ca.as_deref())?;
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
        let chain: Vec<_> =
            CertificateDer::pem_file_iter(&self.chain).and_then(Iterator::collect).or_fault(reading(&self.chain))?;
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

fn reading(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
