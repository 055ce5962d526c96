//! Webhooks: one that has the git remotes fetched, and any number that become events.

use aws_lc_rs::{constant_time, hmac};
use brine_config::Concealed;
use brine_master_api::{Caller, ErrorKind, Refusal};
use brine_proto::{Digest, Map, Value, frame, tags};
use brine_secrets::Secrets;

use super::Runners;
use crate::fleet::Origin;

/// What a token's scope must allow for it to send a webhook.
const SEND_WEBHOOK: &str = "hook.send";

/// How a webhook shows that it knows the secret.
pub enum WebhookProof<'a> {
    /// The HMAC-SHA256 of the body, in hexadecimal.
    Signature {
        body: &'a [u8],
        signature: &'a str,
    },
    Secret(&'a [u8]),
}

pub enum WebhookSender<'a> {
    Token(&'a Caller),
    Proven(WebhookProof<'a>),
}

impl WebhookProof<'_> {
    fn check(&self, secret: Option<&Concealed>, setting: &str) -> Result<(), Refusal> {
        let secret = secret.map(|secret| secret.expose().as_bytes()).filter(|secret| !secret.is_empty());
        let is_proven = secret.is_some_and(|secret| match self {
            Self::Signature { body, signature } => {
                let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
                hex::decode(signature).is_ok_and(|signature| hmac::verify(&key, body, &signature).is_ok())
            }
            Self::Secret(given) => constant_time::verify_slices_are_equal(given, secret).is_ok(),
        });
        if !is_proven {
            return Err(
                ErrorKind::Unauthenticated.refuse(format!("the webhook does not prove that it has `{setting}`"))
            );
        }
        Ok(())
    }
}

/// An event is stored as it is. A reaction that reads what is left out fails, whereas it would pass stars on.
fn leave_out_secrets(secrets: &Secrets, value: &mut Value) {
    match value {
        Value::List(items) => items.iter_mut().for_each(|item| leave_out_secrets(secrets, item)),
        Value::Map(entries) => {
            let entries = entries.entries_mut();
            entries.retain(|key, value| matches!(value, Value::Bool(_)) || !secrets.is_secret_key(&key.to_string()));
            entries.values_mut().for_each(|value| leave_out_secrets(secrets, value));
        }
        _ => {}
    }
}

impl Runners {
    /// A git server says that something was pushed. Nothing in its message is used, so all that it can cause is a fetch.
    pub fn git_webhook(&self, proof: &WebhookProof<'_>) -> Result<(), Refusal> {
        proof.check(self.config.get().git_webhook_secret.as_ref(), "git_webhook_secret")?;
        self.trees.remotes.notify();
        Ok(())
    }

    pub fn admit_webhook(&self, sender: &WebhookSender<'_>) -> Result<(), Refusal> {
        match sender {
            WebhookSender::Token(caller) => caller.must_be_granted(SEND_WEBHOOK),
            WebhookSender::Proven(proof) => proof.check(self.config.get().webhook_secret.as_ref(), "webhook_secret"),
        }
    }

    /// Returns the event's tag. A webhook that repeats a `delivery` makes no second event.
    pub async fn webhook(
        &self,
        sender: &WebhookSender<'_>,
        name: &str,
        mut data: Map,
        delivery: Option<&[u8]>,
    ) -> Result<String, Refusal> {
        self.admit_webhook(sender)?;
        let secrets = Secrets::default();
        secrets.configure(&self.config.get().opts().into());
        data.entries_mut().values_mut().for_each(|value| leave_out_secrets(&secrets, value));
        let tag = if name.is_empty() { tags::WEBHOOK.to_owned() } else { format!("{}/{name}", tags::WEBHOOK) };
        let request = delivery.map(|delivery| Digest::of(&frame::to_bytes(&(&tag, delivery))));
        self.announcements
            .event(&Origin { request, ..Origin::master(None) }, tag.clone(), data, false)
            .await
            .map(|()| tag)
    }
}
