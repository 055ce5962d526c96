//! The server's certificate. A renewed one is taken up without a restart.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use brine_pki::pem;
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;

/// The paths of the certificate chain and of its key.
type Files = [PathBuf; 2];

pub(crate) struct Certificate {
    files: Files,
    modified: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

impl Certificate {
    pub(crate) fn load(files: Files) -> Result<Self, String> {
        Ok(Self { modified: modified(&files), acceptor: read(&files)?, files })
    }

    pub(crate) fn acceptor(&mut self) -> TlsAcceptor {
        let now = modified(&self.files);
        if std::mem::replace(&mut self.modified, now) != now {
            match read(&self.files) {
                Ok(renewed) => self.acceptor = renewed,
                Err(error) => tracing::warn!("{error}; the earlier certificate stays in use"),
            }
        }
        self.acceptor.clone()
    }
}

fn modified(files: &Files) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|path| path.metadata().and_then(|metadata| metadata.modified()).ok())
}

fn read([chain_path, key_path]: &Files) -> Result<TlsAcceptor, String> {
    let (chain, key) = (pem::certificates(chain_path)?, pem::private_key(key_path)?);
    let mut config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("cannot use {} with {}: {error}", chain_path.display(), key_path.display()))?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
