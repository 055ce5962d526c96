//! How a master classifies a minion's key.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum KeyState {
    Accepted,
    /// Waits for an operator.
    Pending,
    /// An operator refused it.
    Rejected,
    /// Its id already has another key.
    Denied,
}

impl KeyState {
    pub const ALL: [Self; 4] = [Self::Accepted, Self::Pending, Self::Rejected, Self::Denied];

    pub fn name(self) -> &'static str {
        match self {
            Self::Accepted => "accepted",
            Self::Pending => "pending",
            Self::Rejected => "rejected",
            Self::Denied => "denied",
        }
    }
}

/// The state of a key that is new to an id, given the states of the keys that the id already has.
///
/// The first key holds the id until an operator deletes it, so a later one can neither replace an accepted key nor
/// slip in while the operator is looking at a pending one.
pub fn judge_new_key(existing: impl IntoIterator<Item = KeyState>, auto_accept: bool) -> KeyState {
    if existing.into_iter().any(|state| state != KeyState::Denied) {
        KeyState::Denied
    } else if auto_accept {
        KeyState::Accepted
    } else {
        KeyState::Pending
    }
}

#[cfg(test)]
mod tests {
    use super::KeyState::*;
    use super::*;

    #[test]
    fn even_auto_accept_gives_an_id_no_second_key() {
        for holder in [Accepted, Pending, Rejected] {
            assert_eq!(judge_new_key([holder], true), Denied);
        }
        assert_eq!(judge_new_key([], true), Accepted);
        assert_eq!(judge_new_key([Denied], false), Pending);
    }
}
