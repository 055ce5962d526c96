//! The runners of the file server.

use std::collections::BTreeSet;

use brine_api::Call;
use brine_master_api::{ErrorKind, Refusal, Returned, views};
use brine_proto::{Value, glob};
use tokio::time::Instant;

use super::Runners;

impl Runners {
    pub(super) async fn file_server(&self, call: &Call) -> Result<Returned, Refusal> {
        let value = match call.function {
            "fileserver.envs" => {
                self.trees.environments().await?.into_iter().collect::<BTreeSet<_>>().into_iter().collect()
            }
            "fileserver.remotes" => {
                Value::of(&self.trees.remotes.records().await?.iter().map(views::Remote::from).collect::<Vec<_>>())
            }
            "fileserver.file_list" | "fileserver.dir_list" => {
                let listing =
                    self.trees.listing(call.get("saltenv").map_or("base".to_owned(), Value::to_string)).await?;
                if call.function == "fileserver.file_list" {
                    listing.files.iter().collect()
                } else {
                    listing.folders.iter().collect()
                }
            }
            _ => return self.update(call).await,
        };
        Ok(Returned { value, succeeded: true })
    }

    /// `fileserver.update` fetches the pillar's remotes too, since a change often spans both trees.
    async fn update(&self, call: &Call) -> Result<Returned, Refusal> {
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
        let failures = self.trees.remotes.update_all(&config, chosen, Some(Instant::now())).await;
        Ok(Returned {
            succeeded: failures.is_empty(),
            value: if failures.is_empty() { true.into() } else { failures.into() },
        })
    }
}
