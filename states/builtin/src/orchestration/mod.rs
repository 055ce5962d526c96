//! The steps of an orchestration. They run on the master, and reach minions through its [`Orchestrator`].

mod jobs;
mod runners;
mod waits;

use brine_api::orchestration::Orchestrator;
use brine_api::state::Documented;
use brine_api::{Context, Declared, Error, Result, Subject, Traits};

pub(crate) const SUBJECT: Subject = Subject {
    states: &[STATES],
    traits: &[(
        "salt",
        Traits {
            is_resumable: |function| !["runner", "wheel"].contains(&function),
            changes_are_keyed_by_name: true,
            ..Traits::NONE
        },
    )],
    functions: &[runners::FUNCTIONS],
};

const STATES: &[&dyn Documented] = &[
    &Declared::<jobs::StateRun>::new("salt.state", "name: web, tgt: 'web*', sls: [nginx, app], batch: 25%"),
    &Declared::<jobs::FunctionCall>::new("salt.function", "name: service.restart, tgt: 'web*', arg: [nginx]"),
    &Declared::<runners::RunnerCall>::new("salt.runner", "name: mine.update, tgt: 'web*'"),
    &Declared::<runners::RunnerCall>::new("salt.wheel", "name: key.delete, match: web9"),
    &Declared::<waits::ForEvent>::new("salt.wait_for_event", "name: myco/db/ready, id_list: [db1, db2]"),
    &Declared::<waits::ForMinions>::new("salt.wait_for_minions", "name: new-hosts, id_list: [web1, web2]"),
];

fn orchestrator(context: &Context) -> Result<&dyn Orchestrator> {
    let elsewhere = || Error::new("`salt.*` states run only on the master\nhint: use `master orchestrate SLS`");
    context.job.services.orchestrator().ok_or_else(elsewhere)
}

/// "a, b, c and 7 more"
fn some_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 20;
    let mut names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    let others = names.len().saturating_sub(SHOWN);
    names.truncate(SHOWN);
    if others == 0 { names.join(", ") } else { format!("{} and {others} more", names.join(", ")) }
}
