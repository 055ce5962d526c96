//! API tokens, join tokens, and the audit log of their use.
//!
//! Only a token's hash is stored. It has 256 random bits behind it, so a fast hash is enough.

use std::sync::Arc;
use std::time::Duration;

use brine_master_api::machines::MAX_FIXED_GRAINS_BYTES;
use brine_master_api::{AuditEntry, AuditFilter, Caller, ErrorKind, Hint, JoinTokenInfo, Refusal, Scope, Token};
use brine_pki::JoinToken;
use brine_proto::text::{one_line, utc_time};
use brine_proto::{Digest, Map, frame};
use brine_store::tables::audit::AuditWrite;
use brine_store::tables::trust::TrustWrite;
use brine_store::{Fault, Store};

use super::access::Access;
use super::master_key::MasterKeys;
use crate::database::Database;

/// This lets secret scanners, and people, tell what they have found.
const PREFIX: &str = "brine_";
const LONGEST_GLOB: usize = 1024;

pub(super) fn check_fixed_grains(grains: &Map) -> Result<(), Refusal> {
    if frame::to_bytes(grains).len() > MAX_FIXED_GRAINS_BYTES {
        return Err(Refusal::invalid(format!("a token's grains are limited to {MAX_FIXED_GRAINS_BYTES} bytes")));
    }
    Ok(())
}

pub struct Tokens {
    pub(crate) database: Database,
    pub(crate) access: Arc<Access>,
    pub(crate) master_keys: Arc<MasterKeys>,
}

impl Tokens {
    /// Returns the secret, and warnings. Without a scope, the token gets that of its creator.
    pub async fn create(
        &self,
        caller: &Caller,
        name: String,
        scope: Option<Scope>,
        lifetime: Duration,
    ) -> Result<(String, Vec<String>), Refusal> {
        if scope.is_some() {
            caller.must_be_unlimited("give a token a scope other than its own")?;
        }
        let scope = scope.unwrap_or_else(|| caller.scope.clone());
        if !(1..=64).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c)) {
            return Err(Refusal::invalid(format!(
                "`{}` cannot name a token: use 1 to 64 ASCII letters, digits and `._-@`",
                one_line(&name, 80)
            )));
        }
        let mut warnings = Vec::new();
        for grant in scope.grants.iter().flatten() {
            if self.access.parse_grant(grant)?.reads_grains() {
                warnings.push(format!("a minion controls its grains, so any minion can join `{}`", grant.target));
            }
        }
        if self.access.config.get().listeners().is_empty() {
            warnings.push("the master serves no HTTP; set `http` in master.yaml to use the token".to_owned());
        }
        let mut random = [0; 32];
        aws_lc_rs::rand::fill(&mut random).map_err(|_| Refusal::unable("the kernel supplies no randomness"))?;
        let secret = format!("{PREFIX}{}", hex::encode(random));
        let created_us = self.database.clock().now_us();
        let expires_us = created_us.saturating_add_unsigned(brine_proto::duration::micros(lifetime));
        let token = Token { name, scope, creator: caller.name.clone(), created_us, expires_us };
        let add = TrustWrite::AddToken { hash: Digest::of(secret.as_bytes()), token: Box::new(token.clone()) };
        match self.write_audited(caller, add, "token created", format!("{}: {}", token.name, token.scope)).await {
            Err(error) if error.fault == Fault::Conflict => {
                return Err(Refusal::from(error).hint(Hint::RevokeToken(token.name)));
            }
            stored => stored?,
        }
        tracing::info!("{} created the token {}, whose scope is {}", caller.name, token.name, token.scope);
        Ok((secret, warnings))
    }

    /// A caller with limits sees only the tokens that it made.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<Token>, Refusal> {
        let mut tokens = self.database.read(Store::tokens).await?;
        tokens.retain(|token| caller.scope == Scope::EVERYTHING || token.creator == caller.name);
        Ok(tokens)
    }

    pub async fn revoke(&self, caller: &Caller, name: String) -> Result<(), Refusal> {
        if !self.list(caller).await?.iter().any(|token| token.name == name) {
            return Err(ErrorKind::Missing
                .refuse(format!("there is no token `{}`", one_line(&name, 80)))
                .hint(Hint::ListTokens));
        }
        self.write_audited(caller, TrustWrite::DeleteToken { name: name.clone() }, "token revoked", name.clone())
            .await?;
        tracing::info!("{} revoked the token {name}", caller.name);
        Ok(())
    }

    /// Returns the token with this hash, if it is valid at this moment. The master then also knows all that other
    /// masters had committed before the call.
    pub async fn authenticate(&self, hash: Digest) -> Result<Token, Refusal> {
        match self.database.read(move |store| store.token(hash)).await? {
            Some(token) if self.database.clock().now_us() < token.expires_us => {
                Ok(self.database.catch_up().await.map(|()| token)?)
            }
            Some(token) => {
                Err(ErrorKind::Unauthenticated.refuse(format!("the token expired at {}", utc_time(token.expires_us))))
            }
            None => Err(ErrorKind::Unauthenticated.refuse("the token is unknown, or has been revoked")),
        }
    }

    pub async fn create_join_token(
        &self,
        caller: &Caller,
        ids: String,
        uses: u32,
        lifetime: Duration,
        grains: Map,
    ) -> Result<JoinToken, Refusal> {
        caller.must_be_unlimited("make join tokens")?;
        if lifetime.is_zero() || !(1..=LONGEST_GLOB).contains(&ids.len()) {
            return Err(Refusal::invalid(format!(
                "a token needs a time to live, and a glob of 1 to {LONGEST_GLOB} bytes"
            )));
        }
        check_fixed_grains(&grains)?;
        let token = JoinToken::generate(self.master_keys.fingerprint());
        let (digest, expires_us) = (JoinToken::digest(&token.secret), self.database.clock().after_us(lifetime));
        let info = JoinTokenInfo { digest, ids, uses_left: uses, expires_us, creator: caller.name.clone(), grains };
        let mut subject = format!("{} for {uses} of {} until {}", info.id(), info.ids, utc_time(expires_us));
        subject.extend(info.grains.iter().map(|(name, value)| format!(", {name}={value}")));
        self.write_audited(caller, TrustWrite::AddJoinToken(Box::new(info)), "join token created", subject).await?;
        Ok(token)
    }

    /// The join tokens that can still be used.
    pub async fn join_tokens(&self, caller: &Caller) -> Result<Vec<JoinTokenInfo>, Refusal> {
        caller.must_be_unlimited("list join tokens")?;
        let mut tokens = self.database.read(Store::join_tokens).await?;
        tokens.retain(|token| token.uses_left > 0 && token.expires_us > self.database.clock().now_us());
        Ok(tokens)
    }

    pub async fn revoke_join_token(&self, caller: &Caller, id: &str) -> Result<(), Refusal> {
        let found = self.join_tokens(caller).await?.into_iter().find(|token| token.id() == id);
        let missing = || {
            ErrorKind::Missing
                .refuse(format!("there is no join token `{}`", one_line(id, 16)))
                .hint(Hint::ListJoinTokens)
        };
        let delete = TrustWrite::DeleteJoinToken { digest: found.ok_or_else(missing)?.digest };
        Ok(self.write_audited(caller, delete, "join token revoked", id.to_owned()).await?)
    }

    /// The newest entry comes first.
    pub async fn audit(&self, caller: &Caller, filter: AuditFilter) -> Result<Vec<AuditEntry>, Refusal> {
        caller.must_see_all("read the audit log")?;
        Ok(self.database.read(move |store| store.audit(&filter)).await?)
    }

    async fn write_audited(
        &self,
        caller: &Caller,
        write: TrustWrite,
        action: &str,
        subject: String,
    ) -> brine_store::Result<()> {
        self.database
            .write_all(vec![write.into(), AuditWrite::record(&caller.name, action, subject).into()])
            .await
            .map(drop)
    }
}
