//! The routes for minions and their keys.

use std::num::NonZeroU32;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use brine_pki::{KeyState, PublicKey};
use brine_proto::target::TargetKind;
use brine_proto::{Map, MinionId, Value, map};
use serde::Deserialize;
use utoipa::IntoParams;

use super::paging::Page;
use super::{Answer, Api, Authorized, Problem, Server, shapes, to_the_end};
use crate::control::{KeyInfo, TargetExpression};
use crate::data::{key_data, keys_data, minion_data, minions_data};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct OfMinion {
    #[param(value_type = String)]
    minion: MinionId,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Search {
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
#[utoipa::path(get, path = "/api/v1/minions", tag = "minions", params(Search), responses((status = OK, description = "As `master minions --out json`", body = BTreeMap<String, shapes::Minion>)))]
pub(super) async fn minions(State(api): Api, who: Authorized, uri: Uri, Query(search): Query<Search>) -> Answer {
    let Search { target, target_type, limit, after } = search;
    let matching = target.map(|text| TargetExpression { kind: target_type.unwrap_or_default(), text });
    let mut minions = api.master.minions(&who.caller, matching).await?;
    let next = Page { limit, after }.cut(&uri, &mut minions, |minion| &minion.id);
    Ok((next, Json(minions_data(&minions))).into_response())
}

/// Show one minion, with its grains.
#[utoipa::path(get, path = "/api/v1/minions/{minion}", tag = "minions", params(OfMinion), responses((status = OK, description = "The minion", body = shapes::Minion)))]
pub(super) async fn minion(State(api): Api, who: Authorized, Path(of): Path<OfMinion>) -> Answer<Json<Map>> {
    let stored = api.master.grains(&who.caller, &of.minion).await?;
    let only = TargetExpression { kind: TargetKind::List, text: of.minion.to_string() };
    let mut data = api.master.minions(&who.caller, Some(only)).await?.first().map(minion_data).unwrap_or_default();
    data.insert("grains", stored.unwrap_or_default());
    Ok(Json(data))
}

/// The grains that a minion last reported. It need not be connected.
#[utoipa::path(get, path = "/api/v1/minions/{minion}/grains", tag = "minions", params(OfMinion), responses((status = OK, description = "Empty if it has never connected", body = Object)))]
pub(super) async fn grains(State(api): Api, who: Authorized, Path(of): Path<OfMinion>) -> Answer<Json<Map>> {
    Ok(Json(api.master.grains(&who.caller, &of.minion).await?.unwrap_or_default()))
}

/// List the ids that have keys, by state. A `Link` header names the next page.
#[utoipa::path(get, path = "/api/v1/keys", tag = "keys", params(Page), responses((status = OK, description = "As `master key list --out json`", body = shapes::Keys)))]
pub(super) async fn keys(State(api): Api, who: Authorized, uri: Uri, Query(page): Query<Page>) -> Answer {
    let mut all = api.master.list_keys(&who.caller)?;
    let next = page.cut(&uri, &mut all, |key| &key.id);
    Ok((next, Json(keys_data(&all))).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Which {
    /// Only the key with this fingerprint.
    fingerprint: Option<String>,
}

impl Server {
    /// At least one.
    fn keys_of(&self, who: &Authorized, of: &OfMinion, which: &Which) -> Answer<Vec<KeyInfo>> {
        let mut found = self.master.list_keys(&who.caller)?;
        found.retain(|key| key.id == of.minion);
        if found.is_empty() {
            return Err(Problem::new(StatusCode::NOT_FOUND, format!("{} has no key", of.minion)));
        }
        if let Some(wanted) = &which.fingerprint {
            found.retain(|key| PublicKey(key.key).fingerprint().to_string() == *wanted);
        }
        if found.is_empty() {
            return Err(Problem::new(StatusCode::CONFLICT, format!("{} has no key with that fingerprint", of.minion)));
        }
        Ok(found)
    }
}

/// Show the keys that were offered for one id.
#[utoipa::path(get, path = "/api/v1/keys/{minion}", tag = "keys", params(OfMinion, Which), responses((status = OK, description = "Its keys", body = Vec<shapes::Key>)))]
pub(super) async fn key(
    State(api): Api,
    who: Authorized,
    Path(of): Path<OfMinion>,
    Query(which): Query<Which>,
) -> Answer<Json<Value>> {
    Ok(Json(api.keys_of(&who, &of, &which)?.iter().map(key_data).collect()))
}

async fn change(
    State(api): Api,
    who: Authorized,
    of: OfMinion,
    which: Which,
    to: Option<KeyState>,
) -> Answer<Json<Map>> {
    let mut chosen = api.keys_of(&who, &of, &which)?;
    // A denied key is another host's claim to the id. If there is nothing else, the service layer explains.
    if to.is_some() && chosen.iter().any(|key| key.state != KeyState::Denied) {
        chosen.retain(|key| key.state != KeyState::Denied && Some(key.state) != to);
    }
    if to == Some(KeyState::Accepted)
        && which.fingerprint.is_none()
        && chosen.iter().any(|key| key.state == KeyState::Rejected)
    {
        let message =
            format!("an operator rejected the key of {}\nhint: give its `fingerprint` to accept it anyway", of.minion);
        return Err(Problem::new(StatusCode::CONFLICT, message));
    }
    let changed: Value = chosen.iter().map(|key| key.id.as_str()).collect();
    to_the_end(async move { Ok(api.master.set_keys(&who.caller, &chosen, to).await?) }).await?;
    Ok(Json(map! {to.map_or("deleted", KeyState::name) => changed}))
}

/// Let a minion in. Give the fingerprint that you checked, so that no other key can take its place.
#[utoipa::path(post, path = "/api/v1/keys/{minion}/accept", tag = "keys", params(OfMinion, Which), responses((status = OK, description = "Under `accepted`, the id if its key changed", body = BTreeMap<String, Vec<String>>)))]
pub(super) async fn accept_key(
    api: Api,
    who: Authorized,
    Path(of): Path<OfMinion>,
    Query(which): Query<Which>,
) -> Answer<Json<Map>> {
    change(api, who, of, which, Some(KeyState::Accepted)).await
}

/// Refuse a minion's key, and cut its connection.
#[utoipa::path(post, path = "/api/v1/keys/{minion}/reject", tag = "keys", params(OfMinion, Which), responses((status = OK, description = "Under `rejected`, the id if its key changed", body = BTreeMap<String, Vec<String>>)))]
pub(super) async fn reject_key(
    api: Api,
    who: Authorized,
    Path(of): Path<OfMinion>,
    Query(which): Query<Which>,
) -> Answer<Json<Map>> {
    change(api, who, of, which, Some(KeyState::Rejected)).await
}

/// Forget a minion's keys, and cut its connection.
#[utoipa::path(delete, path = "/api/v1/keys/{minion}", tag = "keys", params(OfMinion, Which), responses((status = OK, description = "Under `deleted`, the id for each key", body = BTreeMap<String, Vec<String>>)))]
pub(super) async fn delete_key(
    api: Api,
    who: Authorized,
    Path(of): Path<OfMinion>,
    Query(which): Query<Which>,
) -> Answer<Json<Map>> {
    change(api, who, of, which, None).await
}
