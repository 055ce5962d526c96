//! The runners that describe minions: `manage`, `cache`, `mine.get` and `pillar`.

use brine_api::Call;
use brine_master_api::{Caller, ErrorKind, Refusal};
use brine_pki::KeyState;
use brine_proto::{Map, MinionId, Value, map};
use brine_store::tables::mine::MineWrite;

use super::{Runners, Unredacted, target_of, text};

fn ids<'a>(minions: impl IntoIterator<Item = &'a MinionId>) -> Value {
    minions.into_iter().map(MinionId::as_str).collect()
}

impl Runners {
    async fn matching(&self, caller: &Caller, call: &Call) -> Result<Vec<MinionId>, Refusal> {
        let access = &self.inventory.access;
        access.search(caller, &target_of(call)?, access.keys.accepted()).await
    }

    pub(super) async fn manage(&self, caller: &Caller, call: &Call) -> Result<Value, Refusal> {
        let (mut minions, dispatch) = (self.matching(caller, call).await?, &self.inventory.dispatch);
        if let Some(subset) = call.get("subset") {
            minions.retain(|minion| subset.one_or_many().contains(&minion.as_str().into()));
        }
        let (up, down): (Vec<_>, Vec<_>) = minions.iter().partition(|minion| dispatch.is_connected(minion));
        let last_seen = |minion| dispatch.presence().last_seen(minion).unwrap_or_default();
        Ok(match call.function {
            "manage.present" if call.flag("show_ip", false) => {
                let address =
                    |minion| last_seen(minion).address.parse().ok().map(|it: std::net::SocketAddr| it.ip().to_string());
                Value::Map(up.into_iter().map(|minion| (minion.as_str(), address(minion))).collect())
            }
            "manage.up" | "manage.present" => ids(up),
            "manage.status" => map! {"up" => ids(up), "down" => ids(down)}.into(),
            "manage.versions" => {
                let own = env!("CARGO_PKG_VERSION");
                let releases = up.into_iter().map(|minion| (minion.as_str(), last_seen(minion).release));
                let (same, other): (Vec<_>, Vec<_>) = releases.partition(|(_, release)| release == own);
                let offline = down.into_iter().map(|minion| (minion.as_str(), false)).collect();
                let groups = [
                    ("Up to date", Map::from_iter(same)),
                    ("Minion requires update", Map::from_iter(other)),
                    ("Minion offline", offline),
                ];
                let mut versions: Map = groups.into_iter().filter(|(_, group)| !group.is_empty()).collect();
                versions.insert("Master", own);
                versions.into()
            }
            _ => {
                if call.flag("removekeys", false) {
                    let mut keys = self.key_admin.list(caller)?;
                    keys.retain(|key| key.state == KeyState::Accepted && down.binary_search(&&key.id).is_ok());
                    self.key_admin.set(caller, &keys, None).await?;
                }
                ids(down)
            }
        })
    }

    pub(super) async fn cache(&self, caller: &Caller, call: &Call) -> Result<Value, Refusal> {
        if call.function == "mine.get" {
            let names = super::listed(call.value("fun"));
            let mut found = self.mine.look_up(MinionId::master(), target_of(call)?, names.clone()).await?;
            if let ([name], None) = (names.as_slice(), call.value("fun").as_list()) {
                return Ok(found.remove(name).unwrap_or_default());
            }
            found.entries_mut().retain(|_, values| values.is_truthy());
            return Ok(found.into());
        }
        let (minions, mut found) = (self.matching(caller, call).await?, Map::new());
        if let Some(cleared) = call.function.strip_prefix("cache.clear_") {
            let name = (cleared == "mine_func").then(|| text(call, "clear_mine_func_flag")).transpose()?;
            let write = |minion| match name.clone() {
                Some(name) => MineWrite::Withdraw { minion, name }.into(),
                None => MineWrite::Publish { minion, entries: Vec::new(), clear: true }.into(),
            };
            return Ok(self.database.write_all(minions.into_iter().map(write).collect()).await.map(|_| true.into())?);
        }
        for minion in minions {
            let data = match call.function {
                "cache.grains" => self.inventory.grains(caller, &minion).await?.unwrap_or_default(),
                _ => self.mine.all_of(minion.clone()).await?,
            };
            found.insert(minion.as_str(), data);
        }
        Ok(found.into())
    }

    pub(super) async fn pillars(&self, caller: &Caller, call: &Call) -> Result<Unredacted, Refusal> {
        let one =
            call.get("minion").map(|id| id.to_string().parse::<MinionId>().map_err(Refusal::invalid)).transpose()?;
        let minions = if let Some(minion) = &one { vec![minion.clone()] } else { self.matching(caller, call).await? };
        let (snapshot, mut pillars, mut secrets) = (self.trees.local_snapshot().await?, Map::new(), Vec::new());
        let environments = ["saltenv", "pillarenv"].map(|name| call.get(name).map(Value::to_string));
        for minion in minions {
            match self.inventory.access.targeting.pillar_of(&minion, snapshot, environments.clone()).await? {
                Some(pillar) => {
                    secrets.extend(pillar.secrets);
                    pillars.insert(minion.as_str(), pillar.data);
                }
                None if one.is_some() => {
                    return Err(ErrorKind::Missing.refuse(format!("no minion {minion} has sent its grains")));
                }
                None => {}
            }
        }
        let value = one.and_then(|minion| pillars.remove(minion.as_str())).unwrap_or_else(|| pillars.into());
        Ok(Unredacted { secrets: Some(secrets), ..value.into() })
    }
}
