//! The key files of a master and of a minion, and the steps of rotating them. A crash between any two steps is safe.

use std::path::{Path, PathBuf};

use brine_proto::MinionId;
use brine_proto::wire::Succession;
use hex::FromHex;

use crate::succession::successors;
use crate::{Fingerprint, Holder, Identity, PkiError, PublicKey, files};

const SUCCESSION_FORMAT: &str = "brine-succession-1";

pub struct MasterKey {
    pub identity: Identity,
    /// The rotations from the master's first key to this one.
    pub chain: Vec<Succession>,
    folder: PathBuf,
}

impl MasterKey {
    pub fn load_or_create(folder: &Path) -> Result<Self, PkiError> {
        let identity = Identity::load_or_create(&folder.join("master.key"))?;
        let path = folder.join("master.succession");
        let text = files::read(&path)?.unwrap_or_else(|| SUCCESSION_FORMAT.to_owned());
        let chain = parse_chain(&text).ok_or_else(|| PkiError::file(&path, "it is not a list of rotations"))?;
        Ok(Self::new(identity, chain, folder))
    }

    /// Drops the link of a rotation that ended before its key was saved.
    fn new(identity: Identity, mut chain: Vec<Succession>, folder: &Path) -> Self {
        while chain.pop_if(|link| link.new != identity.public_key().0).is_some() {}
        Self { identity, chain, folder: folder.to_owned() }
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.identity.public_key().fingerprint()
    }

    /// A new key, signed by this one. It is not saved yet.
    pub fn successor(&self) -> Self {
        let (next, mut chain) = (Identity::generate(), self.chain.clone());
        chain.push(Holder::Master.hand_over(&self.identity, next.public_key()));
        Self::new(next, chain, &self.folder)
    }

    /// Whether this key has replaced `earlier`, directly or through others.
    pub fn follows(&self, earlier: &Self) -> bool {
        successors(earlier.fingerprint(), &self.chain).contains(&self.fingerprint())
    }

    /// Replaces the private key on disk, so the old one is gone.
    pub fn save(&self) -> Result<(), PkiError> {
        files::replace(&self.folder.join("master.succession"), &self.chain_text())?;
        files::replace(&self.folder.join("master.key"), &self.identity.pem())
    }

    fn chain_text(&self) -> String {
        let line = |link: &Succession| [&link.old[..], &link.new, &link.signature].map(hex::encode).join(" ");
        format!("{SUCCESSION_FORMAT}\n{}\n", self.chain.iter().map(line).collect::<Vec<_>>().join("\n"))
    }

    /// The private key and its rotations as one text.
    pub fn export(&self) -> String {
        self.chain_text() + &self.identity.pem()
    }

    /// An exported key, to be saved where this one is.
    pub fn import(&self, text: &str) -> Option<Self> {
        let (chain, pem) = text.split_at(text.find("-----BEGIN")?);
        Some(Self::new(Identity::parse(&self.folder, pem).ok()?, parse_chain(chain)?, &self.folder))
    }
}

fn parse_chain(text: &str) -> Option<Vec<Succession>> {
    let words: Vec<&str> = text.strip_prefix(SUCCESSION_FORMAT)?.split_whitespace().collect();
    let link = |words: &[&str]| match words {
        [old, new, signature] => Some(Succession {
            old: FromHex::from_hex(old).ok()?,
            new: FromHex::from_hex(new).ok()?,
            signature: FromHex::from_hex(signature).ok()?,
        }),
        _ => None,
    };
    words.chunks(3).map(link).collect()
}

/// A minion's key files. They are read again for each connection, since another process may rotate the key.
#[derive(Clone, Debug)]
pub struct MinionKey {
    pub folder: PathBuf,
}

impl MinionKey {
    fn current_path(&self) -> PathBuf {
        self.folder.join("minion.key")
    }

    fn next_path(&self) -> PathBuf {
        self.folder.join("minion.key.next")
    }

    /// The key to connect with. During a rotation that is the next key, with the current key's signature on it.
    pub fn load_or_create(&self, id: &MinionId) -> Result<(Identity, Option<Succession>), PkiError> {
        let next = Identity::load(&self.next_path())?;
        let current = Identity::load_or_create(&self.current_path())?;
        let link = next.as_ref().map(|next| Holder::Minion(id).hand_over(&current, next.public_key()));
        Ok((next.unwrap_or(current), link))
    }

    /// `None` if none has been made.
    pub fn stored(&self) -> Result<Option<PublicKey>, PkiError> {
        Ok(Identity::load(&self.current_path())?.map(|identity| identity.public_key()))
    }

    pub fn begin_rotation(&self) -> Result<(), PkiError> {
        Identity::load_or_create(&self.next_path()).map(drop)
    }

    /// Call this once the master has accepted the next key.
    pub fn finish_rotation(&self, accepted: PublicKey) -> Result<(), PkiError> {
        if Identity::load(&self.next_path())?.is_some_and(|next| next.public_key() == accepted) {
            files::rename_if_there(&self.next_path(), &self.current_path())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MasterPin;

    #[test]
    fn a_pin_follows_rotations_past_one_that_was_cut_short_and_never_goes_back() {
        let folder = tempfile::tempdir().unwrap();
        let first = MasterKey::load_or_create(folder.path()).unwrap();
        let fingerprint = |key: &MasterKey| key.identity.public_key().fingerprint();
        let rotate = |key: &MasterKey| Some(key.successor()).inspect(|next| next.save().unwrap()).unwrap();
        let abandoned = rotate(&first);
        std::fs::write(folder.path().join("master.key"), first.identity.pem()).unwrap();
        rotate(&rotate(&MasterKey::load_or_create(folder.path()).unwrap()));
        let last = MasterKey::load_or_create(folder.path()).unwrap();
        assert_eq!(last.chain.len(), 2);
        let imported = first.import(&last.export()).unwrap();
        assert!(imported.follows(&first) && !imported.follows(&abandoned) && !first.follows(&imported));

        for (name, configured) in [("first-seen", None), ("configured", Some(fingerprint(&first)))] {
            let pin = MasterPin { configured, path: folder.path().join(name) };
            pin.settle(fingerprint(&first)).unwrap();
            assert_eq!(pin.follow(&last.chain[1..]).unwrap(), None, "a link is missing");
            assert_eq!(pin.follow(&last.chain).unwrap(), Some(fingerprint(&last)));
            assert_eq!(pin.follow(&abandoned.chain).unwrap(), None, "the first key has no more say");
            assert_eq!(pin.expected().unwrap(), Some(fingerprint(&last)));
        }
    }
}
