//! A private certificate authority.

use std::fs;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{Client, Redis, free_port};

/// Its own certificate is `ca.pem`. `leaf.pem` and `leaf.key` are for `localhost` and `redis.test`.
pub struct Authority(TempDir);

impl Authority {
    pub fn create() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["localhost".to_owned(), "redis.test".to_owned()]).unwrap();
        let leaf = leaf.signed_by(&key, &issuer).unwrap();
        let authority = Self(TempDir::new().unwrap());
        for (name, pem) in [("ca.pem", issuer.pem()), ("leaf.pem", leaf.pem()), ("leaf.key", key.serialize_pem())] {
            fs::write(authority.file(name), pem).unwrap();
        }
        authority
    }

    pub fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Flags that make one side of keepwarm, `listen` or `upstream`, present the leaf.
    pub fn flags(&self, side: &str) -> String {
        format!("--{side}-tls-cert-file {} --{side}-tls-key-file {}", self.file("leaf.pem"), self.file("leaf.key"))
    }

    /// A server that also speaks TLS, and the port for that.
    pub fn redis(&self, wants_certificate: bool) -> (Redis, u16) {
        let [ca, cert, key] = ["ca.pem", "leaf.pem", "leaf.key"].map(|name| self.file(name));
        let (port, auth) = (free_port(), if wants_certificate { "yes" } else { "no" });
        let files = format!("tls-ca-cert-file {ca}; tls-cert-file {cert}; tls-key-file {key}");
        (Redis::with(&format!("tls-port {port}; tls-auth-clients {auth}; {files}")), port)
    }

    /// A client that trusts this authority, and shows the leaf of `identity`.
    pub fn client(&self, port: u16, identity: Option<&Self>) -> Client {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.file("ca.pem")).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match identity {
            Some(own) => {
                let chain = vec![CertificateDer::from_pem_file(own.file("leaf.pem")).unwrap()];
                config
                    .with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(own.file("leaf.key")).unwrap())
                    .unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let tls = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        Client::over(StreamOwned::new(tls, Client::socket(port).unwrap()))
    }
}
