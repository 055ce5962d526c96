//! Why the master refused a request.

use std::fmt::{self, Display};

use brine_proto::{JobId, MinionId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    #[serde(rename = "ground")]
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<Hint>,
}

/// The command line turns this into an exit code, and HTTP into a status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    Invalid,
    Missing,
    Conflict,
    Unauthenticated,
    Forbidden,
    /// A subscriber reads too slowly.
    Behind,
    /// The request is fine, but the master cannot carry it out.
    Unable,
    /// The database is unreachable for now, so the same request may succeed later.
    Outage,
}

/// The next step after a refusal. `Display` words it without naming a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hint {
    /// Advice that reads the same for every kind of client.
    Text(String),
    ListJobs,
    ListMinions,
    AcceptKeys,
    ListTokens,
    ListJoinTokens,
    RevokeToken(String),
    /// The job may or may not have been stored.
    ShowJobLater(JobId),
    RetryJob(JobId),
    OrchestrateAgain,
    StartAsJob,
    ApproveGrains(MinionId),
    /// The function's name is not one, which is what happens when a shell expands the target.
    QuoteTarget,
}

pub type WordHint = fn(&Hint) -> String;

impl ErrorKind {
    /// The errors of other crates end in their hint, on a line of its own. That line becomes the refusal's hint.
    pub fn refuse(self, message: impl Display) -> Refusal {
        let text = message.to_string();
        let (message, hint) =
            text.split_once("\nhint: ").map_or((&*text, None), |(message, hint)| (message, Some(hint)));
        Refusal { kind: self, message: message.to_owned(), hint: hint.map(Hint::from) }
    }
}

impl Refusal {
    pub fn invalid(message: impl Display) -> Self {
        ErrorKind::Invalid.refuse(message)
    }

    pub fn unable(message: impl Display) -> Self {
        ErrorKind::Unable.refuse(message)
    }

    pub fn hint(self, hint: impl Into<Hint>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Puts the hint into the words of the client that will read it.
    pub fn worded(self, word: WordHint) -> Self {
        Self { hint: self.hint.as_ref().map(word).map(Hint::Text), ..self }
    }

    pub fn is_outage(&self) -> bool {
        self.kind == ErrorKind::Outage
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for Refusal {}

impl From<&str> for Hint {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::ListJobs => f.write_str("the list of jobs has those that are kept"),
            Self::ListMinions => f.write_str("the list of minions has those that can be targeted"),
            Self::AcceptKeys => f.write_str("no key is accepted yet"),
            Self::ListTokens => f.write_str("the list of tokens has their names"),
            Self::ListJoinTokens => f.write_str("the list of join tokens has their ids"),
            Self::RevokeToken(name) => write!(f, "revoke the token {name} first"),
            Self::ShowJobLater(jid) => write!(f, "once the database is back, look for job {jid}"),
            Self::RetryJob(jid) => write!(f, "a retry of job {jid} goes on from there"),
            Self::OrchestrateAgain => f.write_str("start the orchestration again, or retry the job of one step"),
            Self::StartAsJob => f.write_str("start it as a new job"),
            Self::ApproveGrains(minion) => write!(f, "if that is meant, approve the grains of {minion}"),
            Self::QuoteTarget => f.write_str("a function's name is its module, a dot and its own name"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_in_the_text_of_an_error_becomes_the_hint() {
        let refusal = Refusal::unable("the tree is changing\nhint: wait");
        assert_eq!((refusal.message.as_str(), refusal.hint), ("the tree is changing", Some("wait".into())));
    }
}
