//! Words a refusal for the command line, and gives it an exit code.

use brine_console::Failure;
use brine_master_api::{ErrorKind, Hint, Refusal};
use brine_proto::job::Exit;

/// Names the command that takes the next step.
pub(crate) fn word(hint: &Hint) -> String {
    match hint {
        Hint::Text(text) => text.clone(),
        Hint::ListJobs => "`master jobs list` shows those that are kept".to_owned(),
        Hint::ListMinions => "`master minions` lists them".to_owned(),
        Hint::AcceptKeys => "no key is accepted yet; see `master key list`".to_owned(),
        Hint::ListTokens => "`master token list` shows them".to_owned(),
        Hint::ListJoinTokens => "`master key token --list` shows them".to_owned(),
        Hint::RevokeToken(name) => format!("`master token revoke {name}` ends it"),
        Hint::ShowJobLater(jid) => format!("once the database is back, `master jobs show {jid}` tells"),
        Hint::RetryJob(jid) => format!("`master jobs retry {jid}` goes on from there"),
        Hint::OrchestrateAgain => "run `master orchestrate` again, or retry the job of one step".to_owned(),
        Hint::StartAsJob => "start it with `master run`".to_owned(),
        Hint::ApproveGrains(minion) => format!("if that is meant, run `master grains approve {minion}`"),
        Hint::QuoteTarget => "quote the target, or the shell expands it: '*'".to_owned(),
    }
}

/// The daemon has refused a request.
pub(crate) fn failure(Refusal { kind, message, hint }: &Refusal) -> Failure {
    let exit = match kind {
        ErrorKind::Invalid | ErrorKind::Missing | ErrorKind::Conflict => Exit::Usage,
        ErrorKind::Unauthenticated
        | ErrorKind::Forbidden
        | ErrorKind::Behind
        | ErrorKind::Unable
        | ErrorKind::Outage => Exit::Unreachable,
    };
    let hint = hint.as_ref().map(|hint| format!("\nhint: {}", word(hint)));
    Failure::new(exit, message.clone() + &hint.unwrap_or_default())
}

/// This process cannot open what it needs. Unless the database is unreachable, the configuration is to blame.
pub(crate) fn startup_failure(cause: impl Into<Refusal>) -> Failure {
    let refusal = cause.into();
    Failure { exit: if refusal.is_outage() { Exit::Unreachable } else { Exit::Usage }, ..failure(&refusal) }
}
