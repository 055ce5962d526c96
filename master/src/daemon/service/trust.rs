//! Join tokens, rotations of keys, and the audit log.

use std::time::Duration;

use brine_console::{one_line, utc_time};
use brine_pki::{Fingerprint, JoinToken};
use brine_proto::duration::micros;
use brine_proto::{Map, MinionId, frame, glob};

use super::Caller;
use crate::control::{Ground, Refusal};
use crate::daemon::Master;
use crate::now_us;
use crate::store::{AuditEntry, AuditFilter, Invitation, Store, Write};

const LONGEST_GLOB: usize = 1024;
/// They must fit into the answer to a greeting.
const MAX_FIXED_GRAINS_BYTES: usize = 2 << 10;

impl Master {
    pub(crate) async fn invite(
        &self,
        caller: &Caller,
        ids: String,
        uses: u32,
        lifetime: Duration,
        grains: Map,
    ) -> Result<JoinToken, Refusal> {
        caller.must_be_unlimited("make join tokens")?;
        if lifetime.is_zero() || !(1..=LONGEST_GLOB).contains(&ids.len()) {
            return Err(Refusal::usage(format!(
                "a token needs a time to live, and a glob of 1 to {LONGEST_GLOB} bytes"
            )));
        }
        if frame::to_bytes(&grains).len() > MAX_FIXED_GRAINS_BYTES {
            return Err(Refusal::usage(format!("a token's grains are limited to {MAX_FIXED_GRAINS_BYTES} bytes")));
        }
        let token = JoinToken::generate(self.own_key.fingerprint());
        let expires_us = now_us().saturating_add_unsigned(micros(lifetime));
        let digest = JoinToken::digest(&token.secret);
        let invitation = Invitation { digest, ids, uses_left: uses, expires_us, creator: caller.name.clone(), grains };
        let mut subject =
            format!("{} for {uses} of {} until {}", invitation.id(), invitation.ids, utc_time(expires_us));
        subject.extend(invitation.grains.iter().map(|(name, value)| format!(", {name}={value}")));
        let audit = Write::Audit(AuditEntry::now(&caller.name, "join token created", subject));
        self.writer.write(vec![Write::Invitation(Box::new(invitation)), audit]).await?;
        Ok(token)
    }

    /// Those that can still be used.
    pub(crate) async fn invitations(&self, caller: &Caller) -> Result<Vec<Invitation>, Refusal> {
        caller.must_be_unlimited("list join tokens")?;
        let mut invitations = self.read(Store::invitations).await?;
        invitations.retain(|invitation| invitation.uses_left > 0 && invitation.expires_us > now_us());
        Ok(invitations)
    }

    pub(crate) async fn revoke_invitation(&self, caller: &Caller, id: &str) -> Result<(), Refusal> {
        let found = self.invitations(caller).await?.into_iter().find(|invitation| invitation.id() == id);
        let missing =
            format!("there is no join token `{}`\nhint: `master key token --list` shows them", one_line(id, 16));
        let digest = found.ok_or_else(|| Ground::Missing.refuse(missing))?.digest;
        let audit = Write::Audit(AuditEntry::now(&caller.name, "join token revoked", id));
        Ok(self.writer.write(vec![Write::DeleteInvitation { digest }, audit]).await.map(drop)?)
    }

    pub(crate) async fn rotate_own_key(&self, caller: &Caller) -> Result<Fingerprint, Refusal> {
        caller.must_be_unlimited("rotate keys")?;
        let fingerprint = self.replace_own_key(&caller.name).await?;
        tracing::info!("{} rotated the master's key, which is now {fingerprint}", caller.name);
        Ok(fingerprint)
    }

    pub(crate) async fn rotate_minion_keys(&self, caller: &Caller, pattern: &str) -> Result<Vec<MinionId>, Refusal> {
        caller.must_be_unlimited("rotate keys")?;
        let mut minions = self.keys.accepted();
        minions.retain(|minion| glob::matches(pattern, minion.as_str()));
        if minions.is_empty() {
            return Err(Refusal::usage(format!("no accepted key matches `{}`", one_line(pattern, 200))));
        }
        self.keys.ask_for_rotation(&minions, &caller.name).await?;
        Ok(minions)
    }

    /// Newest first.
    pub(crate) async fn audit(&self, caller: &Caller, filter: AuditFilter) -> Result<Vec<AuditEntry>, Refusal> {
        caller.must_see_all("read the audit log")?;
        Ok(self.read(move |store| store.audit(&filter)).await?)
    }
}
