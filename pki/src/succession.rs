//! An old key's signature on the key that replaces it, so that a rotation needs no new enrolment.

use brine_proto::MinionId;
use brine_proto::wire::Succession;
use ed25519_dalek::{Signature, VerifyingKey};

use crate::{Fingerprint, Identity, PublicKey};

/// Whose key it is. This is part of what is signed, so a signature is valid for nobody else.
#[derive(Clone, Copy, Debug)]
pub enum Holder<'a> {
    Master,
    Minion(&'a MinionId),
}

impl Holder<'_> {
    fn statement(self, new: &[u8; 32]) -> Vec<u8> {
        let holder = match self {
            Self::Master => "master".to_owned(),
            Self::Minion(id) => format!("minion {id}"),
        };
        [b"brine succession 1\0", holder.as_bytes(), b"\0", new].concat()
    }

    pub(crate) fn hand_over(self, old: &Identity, new: PublicKey) -> Succession {
        Succession { old: old.public_key().0, new: new.0, signature: old.sign(&self.statement(&new.0)) }
    }

    /// The key that has named `new` as its successor, if the signature holds.
    pub fn predecessor(self, link: &Succession, new: PublicKey) -> Option<PublicKey> {
        let (old, signature) = (VerifyingKey::from_bytes(&link.old).ok()?, Signature::from_bytes(&link.signature));
        (link.new == new.0 && old.verify_strict(&self.statement(&link.new), &signature).is_ok())
            .then_some(PublicKey(link.old))
    }
}

/// The master's keys after `from`, as far as `chain` proves them.
pub(crate) fn successors(mut from: Fingerprint, chain: &[Succession]) -> Vec<Fingerprint> {
    let mut later = Vec::new();
    for link in chain {
        let new = PublicKey(link.new);
        if Holder::Master.predecessor(link, new).is_some_and(|old| old.fingerprint() == from) {
            from = new.fingerprint();
            later.push(from);
        }
    }
    later
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_succession_holds_only_for_its_holder_and_its_keys() {
        let [old, new, other] = [(); 3].map(|()| Identity::generate());
        let (web, db) = ("web".parse().unwrap(), "db".parse().unwrap());
        let link = Holder::Minion(&web).hand_over(&old, new.public_key());
        assert_eq!(Holder::Minion(&web).predecessor(&link, new.public_key()), Some(old.public_key()));
        assert_eq!(Holder::Minion(&db).predecessor(&link, new.public_key()), None);
        assert_eq!(Holder::Master.predecessor(&link, new.public_key()), None);
        let redirected = Succession { new: other.public_key().0, ..link };
        assert_eq!(Holder::Minion(&web).predecessor(&redirected, other.public_key()), None);
    }
}
