//! API tokens. Only a token's hash is stored; with 256 random bits behind it, a fast hash is enough.

use std::time::Duration;

use brine_console::{one_line, utc_time};
use brine_proto::Digest;
use brine_proto::duration::micros;

use super::Caller;
use crate::control::{Ground, Refusal};
use crate::daemon::Master;
use crate::now_us;
use crate::scope::Scope;
use crate::store::{AuditEntry, Store, Token, Write};

/// Lets secret scanners, and people, tell what they have found.
const PREFIX: &str = "brine_";

impl Token {
    pub(crate) fn caller(&self) -> Caller {
        Caller { name: format!("token:{}", self.name), scope: self.scope.clone() }
    }
}

impl Master {
    /// Returns the secret, and warnings. Without a scope, the token has its creator's.
    pub(crate) async fn create_token(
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
            return Err(Refusal::usage(format!(
                "`{}` cannot name a token: use 1 to 64 ASCII letters, digits and `._-@`",
                one_line(&name, 80)
            )));
        }
        let mut warnings = Vec::new();
        for grant in scope.grants.iter().flatten() {
            if self.check_grant(grant)?.reads_grains() {
                warnings.push(format!("a minion controls its grains, so any minion can join `{}`", grant.target));
            }
        }
        if self.config().http.is_none() {
            warnings.push("the master serves no HTTP; set `http` in master.yaml to use the token".to_owned());
        }
        let (created_us, mut writes) = (now_us(), Vec::new());
        let mut random = [0; 32];
        aws_lc_rs::rand::fill(&mut random).map_err(|_| Refusal::unable("the kernel supplies no randomness"))?;
        let secret = format!("{PREFIX}{}", hex::encode(random));
        let expires_us = created_us.saturating_add_unsigned(micros(lifetime));
        let token = Token { name, scope, creator: caller.name.clone(), created_us, expires_us };
        writes.push(Write::Token { hash: Digest::of(secret.as_bytes()), token: Box::new(token.clone()) });
        writes.push(Write::Audit(AuditEntry::now(
            &caller.name,
            "token created",
            format!("{}: {}", token.name, token.scope),
        )));
        self.writer.write(writes).await?;
        tracing::info!("{} created the token {}, whose scope is {}", caller.name, token.name, token.scope);
        Ok((secret, warnings))
    }

    /// A caller with limits has only the tokens that it made.
    pub(crate) async fn tokens(&self, caller: &Caller) -> Result<Vec<Token>, Refusal> {
        let mut tokens = self.read(Store::tokens).await?;
        tokens.retain(|token| caller.scope == Scope::EVERYTHING || token.creator == caller.name);
        Ok(tokens)
    }

    pub(crate) async fn revoke_token(&self, caller: &Caller, name: String) -> Result<(), Refusal> {
        if !self.tokens(caller).await?.iter().any(|token| token.name == name) {
            return Err(Ground::Missing
                .refuse(format!("there is no token `{}`\nhint: `master token list` shows them", one_line(&name, 80))));
        }
        let audit = Write::Audit(AuditEntry::now(&caller.name, "token revoked", &name));
        self.writer.write(vec![Write::DeleteToken { name: name.clone() }, audit]).await?;
        tracing::info!("{} revoked the token {name}", caller.name);
        Ok(())
    }

    /// The token with this hash, if it is good at this moment.
    pub(crate) async fn authenticate(&self, hash: Digest) -> Result<Token, Refusal> {
        match self.read(move |store| store.token(hash)).await? {
            Some(token) if now_us() < token.expires_us => Ok(self.catch_up().await.map(|()| token)?),
            Some(token) => {
                Err(Ground::Unauthenticated.refuse(format!("the token expired at {}", utc_time(token.expires_us))))
            }
            None => Err(Ground::Unauthenticated.refuse("the token is unknown, or has been revoked")),
        }
    }
}
