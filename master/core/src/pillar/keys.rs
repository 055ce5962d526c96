//! What gives a pillar its secrets: the master's decryption keys, and its login to Vault.

use brine_api::{Context, Error, Result, decrypt};
use brine_config::MasterConfig;
use brine_proto::{Digest, Value};
use brine_render::Cipher;
use serde::{Deserialize, Serialize};

use super::vault::{VaultClient, VaultRequest};
use crate::process::{Daemon, Role};

#[derive(Serialize, Deserialize)]
pub enum SecretRequest {
    /// It is answered by the plain text, as bytes.
    Decrypt { is_gpg: bool, body: String },
    /// It is answered by null if Vault has nothing there.
    Vault(VaultRequest),
}

pub trait Keys: Send + Sync {
    fn answer(&self, context: &Context, request: SecretRequest) -> Result<Value>;
}

/// A worker process has no keys, and asks the daemon.
impl<R: Role<Question = SecretRequest>> Keys for Daemon<R> {
    fn answer(&self, _: &Context, request: SecretRequest) -> Result<Value> {
        self.ask(request)
    }
}

pub struct OwnKeys(Option<VaultClient>);

impl OwnKeys {
    pub fn of(config: &MasterConfig) -> Self {
        Self(config.vault_server.clone().map(VaultClient::new))
    }

    pub(super) fn are_for(&self, config: &MasterConfig) -> bool {
        self.0.as_ref().map(VaultClient::settings) == config.vault_server.as_ref()
    }
}

impl Keys for OwnKeys {
    fn answer(&self, context: &Context, request: SecretRequest) -> Result<Value> {
        match (request, &self.0) {
            (SecretRequest::Decrypt { is_gpg, body }, _) => {
                let cipher = if is_gpg { Cipher::Gpg } else { Cipher::Age };
                decrypt::with_own_keys(&context.host, &context.opts, cipher, &body).map(Value::from_bytes)
            }
            (SecretRequest::Vault(request), Some(vault)) => vault.answer(&request),
            (SecretRequest::Vault(_), None) => Err(Error::new("master.yaml has no `vault` section")),
        }
    }
}

/// For a host without the keys. Each secret reads as a placeholder, which changes with its encrypted text or its path.
pub struct NoKeys;

impl Keys for NoKeys {
    fn answer(&self, _: &Context, request: SecretRequest) -> Result<Value> {
        // It must be a plain scalar in YAML, where a template may put it without quotes.
        let placeholder = |text: &str| format!("secret{:016x}", Digest::of(text.as_bytes()).prefix());
        Ok(match request {
            SecretRequest::Decrypt { body, .. } => placeholder(&body.split_whitespace().collect::<String>()).into(),
            SecretRequest::Vault(VaultRequest::Read { path, key, .. }) => {
                Value::Map(key.into_iter().map(|key| (key.clone(), placeholder(&format!("{path} {key}")))).collect())
            }
            SecretRequest::Vault(VaultRequest::List { .. }) => Value::List(Vec::new()),
        })
    }
}
