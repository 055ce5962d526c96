//! Keeps a job's secret arguments out of its record. The real ones are stored beside it, encrypted.

use brine_config::MasterConfig;
use brine_pki::MasterSecret;
use brine_proto::job::{HIDDEN, JobSpec};
use brine_proto::target::{self, TargetKind};
use brine_proto::{Arguments, JobId, Value, frame};
use brine_secrets::Secrets;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::registry::REGISTRY;

/// What a job's minions are given.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RealArguments {
    pub(super) arguments: Arguments,
    /// The secrets among them, which the minions are to keep out of their output.
    pub(super) secrets: Vec<ByteBuf>,
}

/// A job's call, split into what may be shown and what may not.
pub(super) struct Split {
    pub(super) arguments: Arguments,
    pub(super) target: String,
    pub(super) real: RealArguments,
}

/// `known` are secrets that the arguments or the target may hold without looking so.
pub(super) fn split(
    config: &MasterConfig,
    (kind, target): (TargetKind, &str),
    function: &str,
    arguments: Arguments,
    known: &[ByteBuf],
) -> Split {
    let secrets = Secrets::default();
    secrets.configure(&config.tree_settings().options.into());
    known.iter().for_each(|secret| secrets.add(secret));
    // Each minion finds those of `pillar=` by itself, with its own `secret_keys`.
    let mut others = arguments.clone();
    others.named.remove("pillar");
    secrets.add_from_call(function, REGISTRY.parameters(function), &others);
    let target = target::shown(kind, target);
    Split {
        // Lists hold only ids, which are no secrets, and an orchestration is recognised by its list.
        target: if kind == TargetKind::List { target } else { secrets.redact(&target) },
        arguments: secrets.shown_call(function, REGISTRY.parameters(function), &arguments),
        real: RealArguments {
            secrets: secrets.within_call(&arguments).into_iter().map(Into::into).collect(),
            arguments,
        },
    }
}

fn hides_something(shown: &Arguments) -> bool {
    frame::to_bytes(shown).windows(HIDDEN.len()).any(|window| window == HIDDEN.as_bytes())
}

/// Format 1 sealed only `pillar=`, and did so for the bare id.
fn owner(jid: &JobId) -> String {
    format!("arguments of {jid}")
}

/// `None` if the record has the real arguments.
pub(super) fn seal(secret: &MasterSecret, spec: &JobSpec, real: &RealArguments) -> Option<Vec<u8>> {
    hides_something(&spec.arguments).then(|| secret.seal(&owner(&spec.jid), frame::to_bytes(real)))
}

/// A stored job's real arguments; `None` if they cannot be had.
pub(super) fn unseal(secret: &MasterSecret, spec: &JobSpec, sealed: Option<Vec<u8>>) -> Option<RealArguments> {
    let without_secrets = |arguments| RealArguments { arguments, secrets: Vec::new() };
    let Some(sealed) = sealed else {
        return (!hides_something(&spec.arguments)).then(|| without_secrets(spec.arguments.clone()));
    };
    if let Ok(opened) = secret.open(&owner(&spec.jid), &sealed) {
        return frame::from_bytes(&opened).ok();
    }
    let pillar: Value = frame::from_bytes(&secret.open(spec.jid.as_str(), &sealed).ok()?).ok()?;
    Some(without_secrets(spec.arguments.clone().with("pillar", pillar)))
}
