//! Cuts lists into pages. The next page is named in a `Link` header, so that a body has the same shape as `--out json`.

use std::num::NonZeroU32;

use axum::http::Uri;
use axum::http::header::LINK;
use axum::response::{AppendHeaders, IntoResponseParts};
use brine_proto::MinionId;
use serde::Deserialize;
use utoipa::IntoParams;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Page {
    /// At most this many minions; without it, all.
    #[param(value_type = Option<u32>, minimum = 1)]
    pub(crate) limit: Option<NonZeroU32>,
    /// Only the minions whose ids sort after this one.
    pub(crate) after: Option<String>,
}

impl Page {
    /// Cuts a list that is sorted by id down to the page, never between two items of one id.
    pub(crate) fn cut<T>(
        &self,
        uri: &Uri,
        items: &mut Vec<T>,
        id: fn(&T) -> &MinionId,
    ) -> impl IntoResponseParts + use<T> {
        if let Some(after) = &self.after {
            items.retain(|item| id(item).as_str() > after.as_str());
        }
        let (all, last) =
            (items.len(), self.limit.and_then(|limit| items.get(limit.get() as usize - 1)).map(id).cloned());
        items.retain(|item| last.as_ref().is_none_or(|last| id(item) <= last));
        link_to_next(uri, "after", last.filter(|_| items.len() < all).map(|last| last.to_string()))
    }
}

/// Links to the same request, with another value for `cursor`.
pub(crate) fn link_to_next(uri: &Uri, cursor: &str, value: Option<String>) -> impl IntoResponseParts + use<> {
    AppendHeaders(value.map(|value| {
        let others =
            form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).filter(|(key, _)| key != cursor);
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(others).append_pair(cursor, &value).finish();
        (LINK, format!("<{}?{query}>; rel=\"next\"", uri.path()))
    }))
}
