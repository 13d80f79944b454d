//! TLS as libpq's `sslmode` and its kin mean it.

mod certificate;
mod verifier;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ProtocolVersion, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use weir_runtime::{Environment, Fault, OrFault};

use super::settings::files::at_home;
use super::settings::keywords::Keywords;
use verifier::{Authorities, Verifier};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

const VERSIONS: [(&str, ProtocolVersion); 4] = [
    ("TLSv1", ProtocolVersion::TLSv1_0),
    ("TLSv1.1", ProtocolVersion::TLSv1_1),
    ("TLSv1.2", ProtocolVersion::TLSv1_2),
    ("TLSv1.3", ProtocolVersion::TLSv1_3),
];

pub(super) struct TlsSettings {
    mode: Mode,
    /// With none, only `verify-full` checks the server, against the authorities that the system trusts.
    root_file: Option<PathBuf>,
    revocation_file: Option<PathBuf>,
    revocation_folder: Option<PathBuf>,
    client_certificate: Option<PathBuf>,
    client_key: Option<PathBuf>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

impl TlsSettings {
    pub fn new(keywords: &Keywords, environment: &Environment) -> Result<TlsSettings, String> {
        let given = |keyword: &str| keywords.get(keyword).map(|path| environment.path(path));
        let trusts_system = keywords.get("sslrootcert") == Some("system");
        let mode = match keywords.choice("sslmode", &MODES)? {
            Some(mode) => mode,
            None if trusts_system => Mode::VerifyFull,
            None if keywords.get("requiressl") == Some("1") => Mode::Require,
            None => Mode::Prefer,
        };
        if trusts_system && mode != Mode::VerifyFull {
            return Err(
                "`sslrootcert=system` needs `sslmode=verify-full`, since a public authority signs for anyone".into()
            );
        }
        let root_file =
            if trusts_system { None } else { given("sslrootcert").or_else(|| at_home(".postgresql/root.crt")) };
        if mode == Mode::VerifyCa && root_file.is_none() {
            return Err("`sslmode=verify-ca` needs your own authority's certificate, as `sslrootcert` or \
                        ~/.postgresql/root.crt; for a public authority, use `verify-full`"
                .into());
        }
        if mode < Mode::Require && keywords.get("sslnegotiation") == Some("direct") {
            return Err("`sslnegotiation=direct` needs `sslmode=require` or a stricter mode".into());
        }
        let lowest = keywords.choice("ssl_min_protocol_version", &VERSIONS)?.map_or(0, u16::from);
        let highest = keywords.choice("ssl_max_protocol_version", &VERSIONS)?.map_or(u16::MAX, u16::from);
        let mut versions = rustls::ALL_VERSIONS.to_vec();
        versions.retain(|known| (lowest..=highest).contains(&known.version.into()));
        if versions.is_empty() {
            return Err("the range of TLS versions must have TLSv1.2 or TLSv1.3 in it".into());
        }
        let client_certificate = match keywords.get("sslcertmode") {
            Some("disable") => None,
            _ => given("sslcert").or_else(|| at_home(".postgresql/postgresql.crt")),
        };
        Ok(TlsSettings {
            mode,
            root_file,
            revocation_file: given("sslcrl").or_else(|| at_home(".postgresql/root.crl")),
            revocation_folder: given("sslcrldir"),
            client_certificate,
            client_key: given("sslkey").or_else(|| at_home(".postgresql/postgresql.key")),
            versions,
            sends_name: keywords.get("sslsni") != Some("0"),
        })
    }

    /// The way to connect, and the way to try if the server refuses that.
    pub fn ssl_modes(&self, is_socket: bool) -> (SslMode, Option<SslMode>) {
        match self.mode {
            _ if is_socket => (SslMode::Disable, None),
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow | Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            _ => (SslMode::Require, None),
        }
    }

    /// Its files are read only if it `is_used`.
    pub fn connector(&self, is_used: bool) -> Result<MakeRustlsConnect, Fault> {
        let provider = crate::tls::client()?.crypto_provider().clone();
        let verifier = Verifier {
            authorities: if is_used { self.authorities(&provider)? } else { None },
            checks_name: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&self.versions)
            .or_fault("cannot set up TLS")?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.client_certificate {
            Some(path) if is_used => builder.with_client_cert_resolver(Arc::new(self.identity(path, &provider)?)),
            _ => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }

    fn authorities(&self, provider: &Arc<CryptoProvider>) -> Result<Option<Authorities>, Fault> {
        let certificates = match &self.root_file {
            Some(path) => read_all(path, "certificate")?,
            None if self.mode == Mode::VerifyFull => rustls_native_certs::load_native_certs().certs,
            None => return Ok(None),
        };
        Authorities::new(certificates, self.revocation_lists()?, provider).map(Some)
    }

    fn revocation_lists(&self) -> Result<Vec<CertificateRevocationListDer<'static>>, Fault> {
        let mut paths = Vec::from_iter(self.revocation_file.clone());
        if let Some(folder) = &self.revocation_folder {
            for entry in folder.read_dir().or_fault(format_args!("cannot read {}", folder.display()))? {
                let path = entry.or_fault(format_args!("cannot read {}", folder.display()))?.path();
                // `openssl rehash` names them HASH.r0, HASH.r1 and so on.
                let number = path.extension().and_then(|extension| extension.to_str()?.strip_prefix('r'));
                if number.is_some_and(|number| number.parse::<u32>().is_ok()) {
                    paths.push(path);
                }
            }
            if paths.is_empty() {
                return Err(Fault::new(format!(
                    "{} has no revocation list; run `openssl rehash` on it",
                    folder.display()
                )));
            }
        }
        let mut lists = Vec::new();
        for path in paths {
            lists.extend(read_all::<CertificateRevocationListDer>(&path, "revocation list")?);
        }
        Ok(lists)
    }

    /// The client's own certificate. It is left to the server to judge, which takes more kinds than rustls does.
    fn identity(&self, path: &Path, provider: &CryptoProvider) -> Result<SingleCertAndKey, Fault> {
        let chain: Vec<CertificateDer> = read_all(path, "certificate")?;
        let Some(key_path) = &self.client_key else {
            return Err(Fault::new(format!(
                "{} needs its key, as `sslkey` or ~/.postgresql/postgresql.key",
                path.display()
            )));
        };
        let bytes = std::fs::read(key_path).or_fault(format_args!("cannot read {}", key_path.display()))?;
        let key = PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| PrivateKeyDer::try_from(bytes).ok());
        let Some(key) = key.and_then(|key| provider.key_provider.load_private_key(key).ok()) else {
            return Err(Fault::new(format!(
                "{} holds no RSA, P-256, P-384 or Ed25519 key that Weir can read; if it is encrypted, make a private \
                 copy with `openssl pkey -in KEY -out COPY`",
                key_path.display()
            )));
        };
        Ok(CertifiedKey::new(chain, key).into())
    }
}

fn read_all<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>, Fault> {
    let all: Vec<T> =
        T::pem_file_iter(path).and_then(Iterator::collect).or_fault(format_args!("cannot read {}", path.display()))?;
    if all.is_empty() { Err(Fault::new(format!("{} holds no {what} in PEM form", path.display()))) } else { Ok(all) }
}
