//! The grains that a minion's pillar is approved under. A minion sets its own grains, so the approved ones decide
//! which secrets it may have.

use brine_proto::wire::SETTINGS_IN_GRAINS;
use brine_proto::{Digest, JobId, Map, Value};
use serde::{Deserialize, Serialize};

const ARGUMENTS_KEPT: usize = 64;
const PROMISES_KEPT: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Approval {
    /// This is `None` until the minion's pillar is first rendered.
    pub grains: Option<Map>,
    /// The edits that operators made before the first render. They are applied to the grains of that render.
    pub early_edits: Vec<GrainEdit>,
    /// The edits of the jobs that have not been sent to the minion yet, with the latest first.
    pub promised: Vec<(JobId, Vec<GrainEdit>)>,
    /// The minion's setting, as first reported or last approved. A minion without one may read every environment.
    pub pillarenv: Option<String>,
    /// The minion's setting at its first render, which a pillar's branch `__env__` follows.
    pub saltenv: Option<String>,
    /// The keyed hashes of the minion's own `pillar=` and `pillarenv=` arguments that an operator has approved.
    pub arguments: Vec<Digest>,
    /// The latest request that was refused. It is kept while the minion still has those grains.
    pub refused: Option<PillarClaim>,
    /// Whether any request has been refused since the last approval.
    pub has_refused: bool,
}

/// What a minion sends when it asks for its pillar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PillarClaim {
    pub grains: Map,
    /// The `pillar=` and `pillarenv=` that no operator gave: their keyed hash, and their values without secrets.
    pub arguments: Option<(Digest, Map)>,
    /// The hash of the grains that the minion had last reported by then.
    pub reported: Option<Digest>,
    /// The minion's reported settings, if the refused `pillarenv` came from them.
    pub settings: Option<Value>,
}

/// An operator's change to one grain, or to a part of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrainEdit {
    pub path: Vec<String>,
    pub action: GrainAction,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GrainAction {
    Set(Value),
    Delete,
    AddItems(Vec<Value>),
    RemoveItems(Vec<Value>),
}

#[derive(Clone, Debug)]
pub enum ApprovalChange {
    /// Approves these grains, which include the minion's settings, unless some are approved already.
    FirstRender(Map),
    Edit(std::sync::Arc<[GrainEdit]>),
    /// These edits count once this job is sent to the minion.
    Promise(JobId, std::sync::Arc<[GrainEdit]>),
    Sent(JobId),
    /// The minion has reported this setting. This has no effect if one is known already.
    Pillarenv(String),
    Refuse(PillarClaim),
    /// The minion no longer asks for what it was refused.
    Withdraw,
    Approve(PillarClaim),
}

impl GrainAction {
    fn apply(&self, parent: &mut Map, path: &[String]) {
        let Some((name, below)) = path.split_first() else { return };
        let old = parent.get(name);
        let mut items = old.filter(|old| old.is_truthy()).map_or(&[][..], Value::one_or_many).to_vec();
        let new = match self {
            Self::Set(_) | Self::Delete | Self::AddItems(_) | Self::RemoveItems(_) if !below.is_empty() => {
                let mut child = old.and_then(Value::as_map).cloned().unwrap_or_default();
                self.apply(&mut child, below);
                child.into()
            }
            Self::Set(value) => value.clone(),
            Self::Delete => return drop(parent.remove(name)),
            Self::AddItems(added) => {
                items.retain(|item| !added.contains(item));
                [items, added.clone()].concat().into()
            }
            Self::RemoveItems(removed) => {
                items.retain(|item| !removed.contains(item));
                items.into()
            }
        };
        parent.insert(name, new);
    }
}

impl Approval {
    pub fn change(&mut self, change: &ApprovalChange) {
        match (change, &mut self.grains) {
            (ApprovalChange::FirstRender(_), Some(_)) => {}
            (ApprovalChange::FirstRender(claimed), None) => {
                let grains = self.grains.insert(claimed.clone());
                let settings = grains.remove(SETTINGS_IN_GRAINS).unwrap_or_default();
                self.pillarenv = pillarenv_of(&settings);
                self.saltenv = settings.get("saltenv").and_then(Value::as_str).map(str::to_owned);
                self.early_edits.drain(..).for_each(|edit| edit.action.apply(grains, &edit.path));
            }
            (ApprovalChange::Edit(edits), Some(grains)) => {
                edits.iter().for_each(|edit| edit.action.apply(grains, &edit.path));
                self.refused = None;
            }
            (ApprovalChange::Edit(edits), None) => {
                for edit in &**edits {
                    let replaces_all = matches!(edit.action, GrainAction::Set(_) | GrainAction::Delete);
                    self.early_edits.retain(|old| old != edit && !(replaces_all && old.path.starts_with(&edit.path)));
                    self.early_edits.push(edit.clone());
                }
            }
            (ApprovalChange::Promise(jid, edits), _) => {
                self.promised.insert(0, (jid.clone(), edits.to_vec()));
                self.promised.truncate(PROMISES_KEPT);
            }
            (ApprovalChange::Sent(jid), _) => {
                if let Some(index) = self.promised.iter().position(|(promised, _)| promised == jid) {
                    let (_, edits) = self.promised.remove(index);
                    self.change(&ApprovalChange::Edit(edits.into()));
                }
            }
            (ApprovalChange::Pillarenv(name), _) => drop(self.pillarenv.get_or_insert_with(|| name.clone())),
            (ApprovalChange::Refuse(claim), _) => (self.refused, self.has_refused) = (Some(claim.clone()), true),
            (ApprovalChange::Withdraw, _) => self.refused = None,
            (ApprovalChange::Approve(claim), _) => {
                self.has_refused = false;
                if let Some(settings) = &claim.settings {
                    (self.pillarenv, self.arguments) = (pillarenv_of(settings), Vec::new());
                }
                self.arguments.splice(0..0, claim.arguments.iter().map(|(hash, _)| *hash));
                self.arguments.truncate(ARGUMENTS_KEPT);
                (self.grains, self.early_edits, self.refused) = (Some(claim.grains.clone()), Vec::new(), None);
            }
        }
    }
}

pub fn pillarenv_of(settings: &Value) -> Option<String> {
    settings.get("pillarenv").and_then(Value::as_str).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use brine_proto::map;

    use super::*;

    #[test]
    fn what_was_set_before_the_first_render_outranks_what_the_minion_claims() {
        let edit = |path: &str, action| GrainEdit { path: path.split(':').map(str::to_owned).collect(), action };
        let mut approval = Approval::default();
        approval.change(&ApprovalChange::Edit(
            [
                edit("role", GrainAction::Set("cache".into())),
                edit("role", GrainAction::Set("web".into())),
                edit("site:rack", GrainAction::Delete),
                edit("tags", GrainAction::AddItems(vec!["b".into()])),
                edit("tags", GrainAction::RemoveItems(vec!["a".into()])),
            ]
            .into(),
        ));
        let claimed = map! {"role" => "db", "site" => map! {"dc" => 1, "rack" => 2}, "tags" => vec!["a"]};
        approval.change(&ApprovalChange::FirstRender(claimed.clone()));
        approval.change(&ApprovalChange::FirstRender(claimed));
        assert_eq!(approval.grains, Some(map! {"role" => "web", "site" => map! {"dc" => 1}, "tags" => vec!["b"]}));
    }
}
