//! The routes for minions and their keys.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use brine_master_api::{ChangeFilter, KeyInfo, TargetExpression, views};
use brine_pki::KeyState;
use brine_proto::target::TargetKind;
use brine_proto::{Map, MinionId};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::auth::Authorized;
use crate::errors::{Answer, Problem};
use crate::paging::Page;
use crate::server::{Api, Server, large_json, run_to_completion};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct OfMinion {
    #[param(value_type = String)]
    pub(super) minion: MinionId,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Search {
    /// Only the minions that this matches.
    target: Option<String>,
    /// As for a new job.
    #[param(value_type = Option<String>)]
    target_type: Option<TargetKind>,
    /// At most this many; without it, all.
    #[param(value_type = Option<u32>, minimum = 1)]
    limit: Option<NonZeroU32>,
    /// Only those whose ids sort after this one.
    after: Option<String>,
}

/// List the accepted minions by id. A `Link` header names the next page.
#[utoipa::path(get, path = "/api/v1/minions", tag = "minions", params(Search), responses((status = OK, description = "As `master minions --out json`", body = BTreeMap<String, views::Minion>)))]
pub(crate) async fn minions(State(api): Api, who: Authorized, uri: Uri, Query(search): Query<Search>) -> Answer {
    let Search { target, target_type, limit, after } = search;
    let matching = target.map(|text| TargetExpression { kind: target_type.unwrap_or_default(), text });
    let mut minions = api.service.inventory.minions(&who.caller, matching).await?;
    let next = Page { limit, after }.cut(&uri, &mut minions, |minion| &minion.id);
    Ok((next, Json(views::minions(minions))).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ChangeSearch {
    /// Only on the minions that this matches.
    target: Option<String>,
    /// As for a new job.
    #[param(value_type = Option<String>)]
    target_type: Option<TargetKind>,
    /// Only those of jobs at most this old, such as `7d`.
    #[param(value_type = Option<String>)]
    since: Option<brine_config::Span>,
    /// A glob on paths. A folder stands for all that is in it.
    path: Option<String>,
    /// A glob on a state's ID, SLS or function.
    state: Option<String>,
    user: Option<String>,
    /// Only those of jobs older than this one.
    #[param(value_type = Option<String>)]
    before: Option<brine_proto::JobId>,
    /// No further job is searched once this many are found.
    #[param(value_type = Option<u16>, default = 1000)]
    limit: Option<u16>,
}

/// List what jobs have changed on hosts, newest first.
#[utoipa::path(get, path = "/api/v1/changes", tag = "minions", params(ChangeSearch), responses((status = OK, description = "As `master changes --out json`", body = Vec<views::Change>)))]
pub(crate) async fn changes(State(api): Api, who: Authorized, Query(search): Query<ChangeSearch>) -> Answer {
    let ChangeSearch { target, target_type, since, path, state, user, before, limit } = search;
    let target = target.map(|text| TargetExpression { kind: target_type.unwrap_or_default(), text });
    let (since_us, limit) = (since.map(|since| api.clock.ago_us(since.0)), limit.unwrap_or(1000).into());
    let jobs = api
        .service
        .history
        .changes(&who.caller, ChangeFilter { target, since_us, path, state, user, before, limit })
        .await?;
    Ok(large_json(move || views::changes(&jobs)).await)
}

#[derive(Serialize, ToSchema)]
pub(crate) struct MinionWithGrains {
    #[serde(flatten)]
    minion: views::Minion,
    #[schema(value_type = Object)]
    grains: Map,
}

/// Show one minion, with its grains.
#[utoipa::path(get, path = "/api/v1/minions/{minion}", tag = "minions", params(OfMinion), responses((status = OK, description = "The minion", body = MinionWithGrains)))]
pub(crate) async fn minion(
    State(api): Api,
    who: Authorized,
    Path(of): Path<OfMinion>,
) -> Answer<Json<MinionWithGrains>> {
    let stored = api.service.inventory.grains(&who.caller, &of.minion).await?;
    let only = TargetExpression { kind: TargetKind::List, text: of.minion.to_string() };
    let minion = api.service.inventory.minions(&who.caller, Some(only)).await?.pop();
    let minion = minion
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("there is no accepted minion {}", of.minion)))?;
    Ok(Json(MinionWithGrains { minion: minion.into(), grains: stored.unwrap_or_default() }))
}

/// The grains that a minion last reported. It need not be connected.
#[utoipa::path(get, path = "/api/v1/minions/{minion}/grains", tag = "minions", params(OfMinion), responses((status = OK, description = "Empty if it has never connected", body = Object)))]
pub(crate) async fn grains(State(api): Api, who: Authorized, Path(of): Path<OfMinion>) -> Answer<Json<Map>> {
    Ok(Json(api.service.inventory.grains(&who.caller, &of.minion).await?.unwrap_or_default()))
}

/// List the ids that have keys, by state. A `Link` header names the next page.
#[utoipa::path(get, path = "/api/v1/keys", tag = "keys", params(Page), responses((status = OK, description = "As `master key list --out json`", body = views::Keys)))]
pub(crate) async fn keys(State(api): Api, who: Authorized, uri: Uri, Query(page): Query<Page>) -> Answer {
    let mut all = api.service.keys.list(&who.caller)?;
    let next = page.cut(&uri, &mut all, |key| &key.id);
    Ok((next, Json(views::Keys::from(&all[..]))).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct OfKey {
    /// Only the key with this fingerprint.
    fingerprint: Option<String>,
}

impl Server {
    /// The keys that a request names, of which there is at least one.
    fn keys_of(&self, who: &Authorized, of: &OfMinion, which: &OfKey) -> Answer<Vec<KeyInfo>> {
        let mut found = self.service.keys.list(&who.caller)?;
        found.retain(|key| key.id == of.minion);
        if found.is_empty() {
            return Err(Problem::new(StatusCode::NOT_FOUND, format!("{} has no key", of.minion)));
        }
        if let Some(wanted) = &which.fingerprint {
            found.retain(|key| key.fingerprint() == *wanted);
        }
        if found.is_empty() {
            return Err(Problem::new(StatusCode::CONFLICT, format!("{} has no key with that fingerprint", of.minion)));
        }
        Ok(found)
    }
}

/// Show the keys that were offered for one id.
#[utoipa::path(get, path = "/api/v1/keys/{minion}", tag = "keys", params(OfMinion, OfKey), responses((status = OK, description = "Its keys", body = Vec<views::Key>)))]
pub(crate) async fn key(
    State(api): Api,
    who: Authorized,
    Path(of): Path<OfMinion>,
    Query(which): Query<OfKey>,
) -> Answer<Json<Vec<views::Key>>> {
    Ok(Json(api.keys_of(&who, &of, &which)?.iter().map(views::Key::from).collect()))
}

/// The ids whose keys changed, under the name of their new state.
#[derive(Serialize, ToSchema)]
pub(crate) struct ChangedKeys(BTreeMap<String, Vec<String>>);

async fn change(
    State(api): Api,
    who: Authorized,
    of: OfMinion,
    which: OfKey,
    to: Option<KeyState>,
) -> Answer<Json<ChangedKeys>> {
    let mut chosen = api.keys_of(&who, &of, &which)?;
    // A denied key is another host's claim to the id. If there is nothing else, the service layer explains.
    if to.is_some() && chosen.iter().any(|key| key.state != KeyState::Denied) {
        chosen.retain(|key| key.state != KeyState::Denied && Some(key.state) != to);
    }
    if to == Some(KeyState::Accepted)
        && which.fingerprint.is_none()
        && chosen.iter().any(|key| key.state == KeyState::Rejected)
    {
        let problem = Problem::new(StatusCode::CONFLICT, format!("an operator rejected the key of {}", of.minion));
        return Err(problem.hint("give its `fingerprint` to accept it anyway"));
    }
    let changed = chosen.iter().map(|key| key.id.to_string()).collect();
    run_to_completion(async move { Ok(api.service.keys.set(&who.caller, &chosen, to).await?) }).await?;
    Ok(Json(ChangedKeys([(to.map_or("deleted", KeyState::name).to_owned(), changed)].into())))
}

/// Let a minion in. Give the fingerprint that you checked, so that no other key can take its place.
#[utoipa::path(post, path = "/api/v1/keys/{minion}/accept", tag = "keys", params(OfMinion, OfKey), responses((status = OK, description = "Under `accepted`, the id if its key changed", body = ChangedKeys)))]
pub(crate) async fn accept_key(
    api: Api,
    who: Authorized,
    Path(of): Path<OfMinion>,
    Query(which): Query<OfKey>,
) -> Answer<Json<ChangedKeys>> {
    change(api, who, of, which, Some(KeyState::Accepted)).await
}

/// Refuse a minion's key, and cut its connection.
#[utoipa::path(post, path = "/api/v1/keys/{minion}/reject", tag = "keys", params(OfMinion, OfKey), responses((status = OK, description = "Under `rejected`, the id if its key changed", body = ChangedKeys)))]
pub(crate) async fn reject_key(
    api: Api,
    who: Authorized,
    Path(of): Path<OfMinion>,
    Query(which): Query<OfKey>,
) -> Answer<Json<ChangedKeys>> {
    change(api, who, of, which, Some(KeyState::Rejected)).await
}

/// Forget a minion's keys, and cut its connection.
#[utoipa::path(delete, path = "/api/v1/keys/{minion}", tag = "keys", params(OfMinion, OfKey), responses((status = OK, description = "Under `deleted`, the id for each key", body = ChangedKeys)))]
pub(crate) async fn delete_key(
    api: Api,
    who: Authorized,
    Path(of): Path<OfMinion>,
    Query(which): Query<OfKey>,
) -> Answer<Json<ChangedKeys>> {
    change(api, who, of, which, None).await
}
