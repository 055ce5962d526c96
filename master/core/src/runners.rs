//! The functions of `master runner`, which run on the master itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_lc_rs::{constant_time, hmac};
use brine_api::{Call, bind};
use brine_master_api::{Caller, ErrorKind, Grant, Refusal, Returned, views};
use brine_proto::text::one_line;
use brine_proto::{Arguments, Value, glob};
use brine_store::tables::audit::AuditWrite;
use tokio::time::Instant;

use crate::config::LiveConfig;
use crate::database::Database;
use crate::trees::Trees;

/// Each has its name and its parameters.
const FUNCTIONS: [(&str, &str); 4] = [
    ("fileserver.update", "backend=None, remotes=None"),
    ("git_pillar.update", "branch=None, repo=None"),
    ("fileserver.envs", ""),
    ("fileserver.remotes", ""),
];

pub struct Runners {
    pub(crate) config: LiveConfig,
    pub(crate) database: Database,
    pub(crate) trees: Arc<Trees>,
}

/// How a webhook shows that it knows `git_webhook_secret`.
pub enum WebhookProof<'a> {
    /// The HMAC-SHA256 of the body, in hexadecimal.
    Signature {
        body: &'a [u8],
        signature: &'a str,
    },
    Secret(&'a [u8]),
}

impl Runners {
    pub async fn run(&self, caller: &Caller, function: &str, arguments: Arguments) -> Result<Returned, Refusal> {
        let Some((name, parameters)) = FUNCTIONS.into_iter().find(|(name, _)| *name == function) else {
            let names = FUNCTIONS.map(|(name, _)| name).join(", ");
            return Err(Refusal::invalid(format!(
                "there is no runner `{}`\nhint: there are {names}",
                one_line(function, 60)
            )));
        };
        let call = bind(name, parameters, arguments).map_err(Refusal::invalid)?;
        if name.ends_with(".update") {
            return self.update(caller, &call).await;
        }
        caller.must_see_all(&format!("run {name}"))?;
        let value = if name == "fileserver.envs" {
            self.trees.environments().await?.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
        } else {
            Value::of(&self.trees.remotes.records().await?.iter().map(views::Remote::from).collect::<Vec<_>>())
        };
        Ok(Returned { value, succeeded: true })
    }

    /// `fileserver.update` fetches the pillar's remotes too, since a change often spans both trees.
    async fn update(&self, caller: &Caller, call: &Call) -> Result<Returned, Refusal> {
        let what = format!("run {}", call.function);
        caller.must_write(&what)?;
        // What is fetched is served to every minion.
        let allows = |grant: &Grant| grant.allows(call.function) && grant.target == "*";
        if caller.scope.grants.as_ref().is_some_and(|grants| !grants.iter().any(allows)) {
            return Err(caller.forbid(what));
        }
        let config = self.config.get();
        let given =
            call.get("remotes").or(call.get("repo")).into_iter().flat_map(Value::one_or_many).map(Value::to_string);
        let patterns: Vec<String> =
            given.flat_map(|text| text.split(',').map(str::to_owned).collect::<Vec<_>>()).collect();
        let is_chosen = |index: &usize| {
            let remote = &config.git.remotes[*index];
            let matches =
                |pattern: &String| remote.names.iter().chain([&remote.url]).any(|name| glob::matches(pattern, name));
            (patterns.is_empty() || patterns.iter().any(matches))
                && (call.function == "fileserver.update"
                    || config.git.mounts.iter().any(|mount| mount.remote == *index && mount.pillar.is_some()))
        };
        let chosen: Vec<usize> = (0..config.git.remotes.len()).filter(is_chosen).collect();
        if chosen.is_empty() && !patterns.is_empty() {
            return Err(ErrorKind::Missing.refuse("no remote has that name or address"));
        }
        self.database.write(AuditWrite::record(&caller.name, "runner called", call.function)).await?;
        let failures = self.trees.remotes.update_all(&config, chosen, Some(Instant::now())).await;
        Ok(Returned {
            succeeded: failures.is_empty(),
            value: if failures.is_empty() { true.into() } else { failures.into() },
        })
    }

    /// A git server says that something was pushed. Nothing in its message is used, so all that it can cause is a fetch.
    pub fn webhook(&self, proof: &WebhookProof<'_>) -> Result<(), Refusal> {
        let config = self.config.get();
        let secret =
            config.git_webhook_secret.as_ref().map(|secret| secret.expose().as_bytes()).filter(|it| !it.is_empty());
        let is_proven = secret.is_some_and(|secret| match proof {
            WebhookProof::Signature { body, signature } => {
                let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
                hex::decode(signature).is_ok_and(|signature| hmac::verify(&key, body, &signature).is_ok())
            }
            WebhookProof::Secret(given) => constant_time::verify_slices_are_equal(given, secret).is_ok(),
        });
        if !is_proven {
            return Err(
                ErrorKind::Unauthenticated.refuse("the webhook does not prove that it has `git_webhook_secret`")
            );
        }
        self.trees.remotes.notify();
        Ok(())
    }
}
