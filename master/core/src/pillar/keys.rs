//! What a render on the master asks for that its process does not have: the decryption keys, Vault, and runners.

use std::sync::Arc;

use brine_api::{Context, Error, Result, decrypt};
use brine_config::MasterConfig;
use brine_proto::{Arguments, Digest, Value};
use brine_render::Cipher;
use serde::{Deserialize, Serialize};

use super::vault::{VaultClient, VaultRequest};
use crate::process::{Daemon, Role};

#[derive(Serialize, Deserialize)]
pub enum RenderRequest {
    /// It is answered by the plain text, as bytes.
    Decrypt { is_gpg: bool, body: String },
    /// It is answered by null if Vault has nothing there.
    Vault(VaultRequest),
    /// It is answered by a list of the return and whether it succeeded, or by null if the master has no such runner.
    Runner { name: String, arguments: Arguments },
}

fn no_runners(name: &str) -> Error {
    Error::new(format!("the runner `{name}` needs a running master"))
}

/// Takes runners from one source, and secrets from another.
pub struct WithRunners {
    pub secrets: Arc<dyn Keys>,
    pub runners: Arc<dyn Keys>,
}

impl Keys for WithRunners {
    fn answer(&self, context: &Context, request: RenderRequest) -> Result<Value> {
        if matches!(request, RenderRequest::Runner { .. }) { &self.runners } else { &self.secrets }
            .answer(context, request)
    }
}

pub trait Keys: Send + Sync {
    fn answer(&self, context: &Context, request: RenderRequest) -> Result<Value>;
}

/// A worker process has no keys, and asks the daemon.
impl<R: Role<Question = RenderRequest>> Keys for Daemon<R> {
    fn answer(&self, _: &Context, request: RenderRequest) -> Result<Value> {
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
    fn answer(&self, context: &Context, request: RenderRequest) -> Result<Value> {
        match (request, &self.0) {
            (RenderRequest::Decrypt { is_gpg, body }, _) => {
                let cipher = if is_gpg { Cipher::Gpg } else { Cipher::Age };
                decrypt::with_own_keys(&context.host, &context.opts, cipher, &body).map(Value::from_bytes)
            }
            (RenderRequest::Vault(request), Some(vault)) => vault.answer(&request),
            (RenderRequest::Runner { name, .. }, _) => Err(no_runners(&name)),
            (RenderRequest::Vault(_), None) => Err(Error::new("master.yaml has no `vault` section")),
        }
    }
}

/// For a host without the keys. Each secret reads as a placeholder, which changes with its encrypted text or its path.
pub struct NoKeys;

impl Keys for NoKeys {
    fn answer(&self, _: &Context, request: RenderRequest) -> Result<Value> {
        // It must be a plain scalar in YAML, where a template may put it without quotes.
        let placeholder = |text: &str| format!("secret{:016x}", Digest::of(text.as_bytes()).prefix());
        Ok(match request {
            RenderRequest::Decrypt { body, .. } => placeholder(&body.split_whitespace().collect::<String>()).into(),
            RenderRequest::Vault(VaultRequest::Read { path, key, .. }) => {
                Value::Map(key.into_iter().map(|key| (key.clone(), placeholder(&format!("{path} {key}")))).collect())
            }
            RenderRequest::Runner { name, .. } => return Err(no_runners(&name)),
            RenderRequest::Vault(VaultRequest::List { .. }) => Value::List(Vec::new()),
        })
    }
}
