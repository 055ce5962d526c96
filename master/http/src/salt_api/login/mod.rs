//! Finds out who is asking: a token of Brine's, or a user of `external_auth`.
//!
//! A session is kept only in this master's memory, and holds no rights. Those are looked up for each request, so a
//! revoked token or a reloaded configuration counts at once.

mod pam;
mod password_file;
mod throttle;

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::{self, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use brine_config::{Allowance, MasterConfig};
use brine_master_api::{Caller, Scope};
use brine_proto::text::one_line;
use brine_proto::{Digest, Map, Value, map};
use brine_transport::blocking;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

pub use self::pam::serve_if_pam_helper;
use self::throttle::Throttle;
use super::SaltApi;
use crate::errors::{Answer, Problem};
use crate::listener::Peer;

pub(super) const COOKIE: &str = "session_id";
/// Scripts often log in for each call, so a user's oldest session makes room for a new one.
const SESSIONS_PER_USER: usize = 1000;
/// A check may take seconds, and few at a time keep guesses from outrunning the throttle.
const CHECKS_AT_ONCE: usize = 4;
const LONGEST_CREDENTIAL: usize = 1024;

#[derive(Clone, PartialEq, Eq)]
enum Proof {
    /// The hash of a token of Brine's.
    Token(Digest),
    User {
        eauth: &'static str,
        name: String,
        groups: Vec<String>,
    },
}

#[derive(Clone)]
pub(super) struct Identity {
    proof: Proof,
    /// The hash of the session's token, if the request came with one.
    session: Option<Digest>,
}

pub(super) struct Logins {
    /// Each with the time at which it ends.
    sessions: Mutex<HashMap<Digest, (Proof, Instant)>>,
    throttle: Throttle,
    checks: Semaphore,
}

impl Default for Logins {
    fn default() -> Self {
        Self { sessions: Mutex::default(), throttle: Throttle::default(), checks: Semaphore::new(CHECKS_AT_ONCE) }
    }
}

impl Logins {
    pub(super) fn end(&self, identity: &Identity) {
        identity.session.inspect(|session| drop(self.sessions.lock().remove(session)));
    }

    fn proof_of(&self, session: Digest) -> Option<Proof> {
        self.sessions.lock().get(&session).filter(|(_, end)| Instant::now() < *end).map(|(proof, _)| proof.clone())
    }

    fn add(&self, session: Digest, proof: Proof, end: Instant) {
        let mut sessions = self.sessions.lock();
        sessions.retain(|_, (_, end)| Instant::now() < *end);
        let own: Vec<_> =
            sessions.iter().filter(|(_, (other, _))| *other == proof).map(|(hash, (_, end))| (*end, *hash)).collect();
        if let Some((_, oldest)) = own.iter().min_by_key(|(end, _)| *end).filter(|_| own.len() >= SESSIONS_PER_USER) {
            sessions.remove(oldest);
        }
        sessions.insert(session, (proof, end));
    }
}

fn unauthorized(message: impl std::fmt::Display) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, message)
}

fn allowances(config: &MasterConfig, eauth: &str, user: &str, groups: &[String]) -> Vec<Allowance> {
    let auth = &config.external_auth;
    let listed = if eauth == "pam" { auth.pam.as_ref() } else { auth.file.as_ref().map(|file| &file.users) };
    let is_meant = |who: &str| {
        who.strip_suffix('%').map_or(who == user || who == "*", |group| groups.iter().any(|own| own == group))
    };
    let mut own: Vec<_> = listed.into_iter().flatten().filter(|(who, _)| is_meant(who)).collect();
    // `*` is for those who have no entry of their own, so that a user's entry can allow less.
    if own.iter().any(|(who, _)| *who != "*") {
        own.retain(|(who, _)| *who != "*");
    }
    own.into_iter().flat_map(|(_, allowed)| allowed.clone()).collect()
}

/// The scope as a list of `external_auth` would have it, from which a client tells what to offer.
fn permissions(scope: &Scope) -> Value {
    let Some(grants) = &scope.grants else {
        return [".*", "@jobs", "@runner", "@wheel"].into_iter().skip(usize::from(scope.read_only)).collect();
    };
    let of_jobs = grants.iter().map(|grant| map! {&grant.target => grant.functions.clone()}.into());
    let of_runners = scope
        .runners
        .iter()
        .map(|glob| Value::from(format!("@{}", glob.trim_end_matches(".*").trim_start_matches("runner."))));
    of_jobs.chain(of_runners).collect()
}

impl SaltApi {
    /// The token of a session, or else one of Brine's. Whether it is valid shows in [`Self::caller`].
    pub(super) fn identify(&self, token: &str) -> Identity {
        let hash = Digest::of(token.trim().as_bytes());
        let of_session = self.logins.proof_of(hash).map(|proof| Identity { proof, session: Some(hash) });
        of_session.unwrap_or(Identity { proof: Proof::Token(hash), session: None })
    }

    /// What the identity may do at this moment.
    pub(super) async fn caller(&self, identity: &Identity) -> Answer<Caller> {
        if identity.session.is_some_and(|session| self.logins.proof_of(session).is_none()) {
            return Err(unauthorized("the session has ended"));
        }
        match &identity.proof {
            Proof::Token(hash) => Ok(self.service.tokens.authenticate(*hash).await?.caller()),
            Proof::User { eauth, name, groups } => {
                let allowed = allowances(&self.config.get(), eauth, name, groups);
                if allowed.is_empty() {
                    return Err(unauthorized(format!("`external_auth` allows {name} nothing")));
                }
                let scope = brine_core::fleet::scope_of(&allowed);
                Ok(Caller {
                    name: format!("{eauth}:{name}"),
                    scope: if scope.lists_everything() { Scope::EVERYTHING } else { scope },
                })
            }
        }
    }

    /// `None` if the credentials are wrong.
    async fn verify(&self, eauth: &str, name: String, password: String) -> Answer<Option<Proof>> {
        let (config, unable) = (self.config.get(), |cause: String| {
            tracing::error!("a password cannot be checked: {cause}");
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the master cannot check passwords; its log says why")
        });
        match (eauth, &config.external_auth.file) {
            ("token", _) => {
                let hash = Digest::of(password.trim().as_bytes());
                match self.service.tokens.authenticate(hash).await {
                    Err(refusal) if refusal.kind == brine_master_api::ErrorKind::Unauthenticated => Ok(None),
                    found => Ok(Some(found.map(|_| Proof::Token(hash))?)),
                }
            }
            ("pam", _) if config.external_auth.pam.is_some() => {
                let service = config.options.get("auth.pam.service").map_or("login".to_owned(), Value::to_string);
                let groups = pam::check(service, name.clone(), password).await.map_err(unable)?;
                Ok(groups.map(|groups| Proof::User { eauth: "pam", name, groups }))
            }
            ("file", Some(file)) => {
                let (file, path) = (file.clone(), config.folder.join(&file.path));
                let check = move || Ok(password_file::check(&file, &path, &name, &password)?.then_some(name));
                Ok(blocking(check).await.map_err(unable)?.map(|name| Proof::User {
                    eauth: "file",
                    name,
                    groups: Vec::new(),
                }))
            }
            _ => Err(unauthorized("`eauth` must be `token`, or a kind that `external_auth` has")),
        }
    }

    pub(super) async fn check_credentials(&self, Peer(address): Peer, given: &Map) -> Answer<Identity> {
        let [eauth, name, password] = ["eauth", "username", "password"]
            .map(|key| given.get(key).filter(|it| !it.is_null()).map(Value::to_string).unwrap_or_default());
        let is_unfit = |text: &str| text.len() > LONGEST_CREDENTIAL || text.contains('\0');
        if password.is_empty()
            || (name.is_empty() && eauth != "token")
            || is_unfit(&password)
            || is_unfit(&name)
            || name.contains(char::is_control)
        {
            return Err(unauthorized("a login needs `eauth`, `username` and `password`"));
        }
        let throttle = &self.logins.throttle;
        // A token cannot be guessed, and nobody may lock it out by using its name.
        let account = (eauth != "token").then_some(name.as_str());
        throttle.admit(address, account)?;
        let _slot = self.logins.checks.acquire().await;
        throttle.admit(address, account)?;
        // It counts before it is known, or a client could hang up on each slow answer and never be counted.
        let attempt = throttle.count(address, account);
        let verified = self.verify(&eauth, name.clone(), password).await;
        let Some(proof) = verified.inspect_err(|_| throttle.forgive(&attempt))? else {
            tracing::warn!(
                "a login as {} with {} from {address} has failed",
                one_line(&name, 64),
                one_line(&eauth, 16)
            );
            return Err(unauthorized("the user or the password is wrong"));
        };
        throttle.forgive(&attempt);
        Ok(Identity { proof, session: None })
    }

    /// Returns the session's token, and what a login answers.
    pub(super) async fn open_session(&self, identity: Identity) -> Answer<(String, Map)> {
        let (caller, lifetime, mut random) = (self.caller(&identity).await?, self.config.get().token_expire.0, [0; 20]);
        aws_lc_rs::rand::fill(&mut random)
            .map_err(|_| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the kernel supplies no randomness"))?;
        let (token, (eauth, user)) = (hex::encode(random), caller.name.split_once(':').unwrap_or_default());
        self.logins.add(Digest::of(token.as_bytes()), identity.proof, Instant::now() + lifetime);
        let start = self.clock.now_us() as f64 / 1e6;
        let mut session = map! {"token" => &token, "expire" => start + lifetime.as_secs_f64(), "start" => start, "user" => user, "eauth" => eauth};
        session.insert("perms", permissions(&caller.scope));
        Ok((token, session))
    }
}

pub(super) struct LoggedIn {
    pub(super) identity: Identity,
    pub(super) caller: Caller,
}

pub(super) fn presented_token(headers: &HeaderMap) -> Option<&str> {
    headers.get("x-auth-token")?.to_str().ok().filter(|token| !token.is_empty())
}

/// A browser sends the cookie with a form of any page on the same site, so a change must come from this very origin.
fn cookie(request: &Parts) -> Option<&str> {
    let text = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
    let is_foreign = text(ORIGIN).is_some_and(|origin| origin.split_once("://").map(|(_, host)| host) != text(HOST));
    let cookies = text(header::COOKIE).filter(|_| request.method == Method::GET || !is_foreign)?;
    cookies.split(';').find_map(|cookie| cookie.trim().strip_prefix(COOKIE)?.strip_prefix('='))
}

impl FromRequestParts<Arc<SaltApi>> for LoggedIn {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, api: &Arc<SaltApi>) -> Result<Self, Problem> {
        let Some(token) = presented_token(&request.headers).or_else(|| cookie(request)) else {
            return Err(unauthorized("this needs the header `X-Auth-Token`, or the cookie of /login")
                .hint("a token in the URL would end up in logs"));
        };
        let identity = api.identify(token);
        Ok(Self { caller: api.caller(&identity).await?, identity })
    }
}
