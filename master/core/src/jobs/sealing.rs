//! Keeps a job's secret arguments out of its record. The real ones are stored beside the record, encrypted.

use std::sync::Arc;

use brine_api::Registry;
use brine_master_api::TargetExpression;
use brine_pki::MasterSecret;
use brine_proto::job::{HIDDEN, JobSpec, calls, join_arguments};
use brine_proto::target::TargetKind;
use brine_proto::{Arguments, Digest, JobId, Value, frame};
use brine_secrets::Secrets;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::config::LiveConfig;

/// What a job's minions are given.
#[derive(Clone, Serialize, Deserialize)]
pub struct RealArguments {
    pub arguments: Arguments,
    /// The secrets among the arguments, which the minions must keep out of their output.
    pub(super) secrets: Vec<ByteBuf>,
}

/// A job's call, split into what may be shown and what may not.
pub(super) struct Split {
    pub(super) arguments: Arguments,
    pub(super) target: String,
    pub(super) real: RealArguments,
}

pub struct Sealer {
    pub(crate) config: LiveConfig,
    pub(crate) secret: Arc<MasterSecret>,
    pub(crate) registry: &'static Registry,
}

fn hides_something(shown: &Arguments) -> bool {
    frame::to_bytes(shown).windows(HIDDEN.len()).any(|window| window == HIDDEN.as_bytes())
}

fn purpose(jid: &JobId) -> String {
    format!("arguments of {jid}")
}

impl Sealer {
    /// `known` are secrets that the arguments may hold without looking like secrets.
    fn secrets_in(&self, function: &str, arguments: &Arguments, known: &[ByteBuf]) -> Secrets {
        let secrets = Secrets::default();
        secrets.configure(&self.config.get().tree_settings().options.into());
        known.iter().for_each(|secret| secrets.add(secret));
        for (function, own) in calls(function, arguments) {
            secrets.add_from_call(function, self.registry.parameters(function), &own);
        }
        secrets
    }

    pub(super) fn has_secrets(&self, function: &str, arguments: &Arguments, known: &[ByteBuf]) -> bool {
        !self.secrets_in(function, arguments, known).within_call(arguments).is_empty()
    }

    pub(super) fn split(
        &self,
        target: &TargetExpression,
        function: &str,
        arguments: Arguments,
        known: &[ByteBuf],
    ) -> Split {
        // Each minion finds the secrets of `pillar=` by itself, with its own `secret_keys`.
        let each = |change: &dyn Fn(&str, Arguments) -> Arguments| {
            join_arguments(
                calls(function, &arguments).into_iter().map(|(name, own)| change(name, own.into_owned())).collect(),
            )
        };
        let others = each(&|_, mut own| {
            own.named.remove("pillar");
            own
        });
        let secrets = self.secrets_in(function, &others, known);
        let within = secrets.within_call(&arguments).into_iter().map(Into::into).collect();
        Split {
            // A list holds only ids, which are no secrets, and an orchestration is recognised by its list.
            target: if target.kind == TargetKind::List { target.shown() } else { secrets.redact(&target.shown()) },
            arguments: each(&|name, own| secrets.shown_call(name, self.registry.parameters(name), &own)),
            real: RealArguments { arguments, secrets: within },
        }
    }

    /// This is `None` if the spec has the real arguments.
    pub(super) fn seal(&self, spec: &JobSpec, real: &RealArguments) -> Option<Vec<u8>> {
        hides_something(&spec.arguments).then(|| self.secret.seal(&purpose(&spec.jid), frame::to_bytes(real)))
    }

    /// Returns a stored job's real arguments, unless they are no longer kept or cannot be decrypted.
    pub fn unseal(&self, spec: &JobSpec, sealed: Option<Vec<u8>>) -> Option<RealArguments> {
        let without_secrets = |arguments| RealArguments { arguments, secrets: Vec::new() };
        let Some(sealed) = sealed else {
            return (!hides_something(&spec.arguments)).then(|| without_secrets(spec.arguments.clone()));
        };
        if let Ok(opened) = self.secret.open(&purpose(&spec.jid), &sealed) {
            return frame::from_bytes(&opened).ok();
        }
        // Store format 1 sealed only `pillar=`, and did so under the bare id.
        let pillar: Value = frame::from_bytes(&self.secret.open(spec.jid.as_str(), &sealed).ok()?).ok()?;
        Some(without_secrets(spec.arguments.clone().with("pillar", pillar)))
    }

    /// Hashes a value that may hold secrets, so that a reader of the store cannot test guesses against the hash.
    pub fn keyed_hash(&self, purpose: &str, value: &impl Serialize) -> Digest {
        Digest::of(&frame::to_bytes(&(self.secret.derive(purpose), value)))
    }
}
