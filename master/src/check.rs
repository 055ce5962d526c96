//! What a minion's highstate would run into, found on the master from the minion's grains.

use std::sync::Arc;

use brine_compile::Progress;
use brine_config::MasterConfig;
use brine_modules::function::{Function, Reach};
use brine_modules::{Context, PillarRequest, Result, Services, Unobserved, extensions, fail};
use brine_proto::wire::Sharing;
use brine_proto::{Arguments, Diagnostic, Location, Map, MinionId, Severity, Value};
use brine_render::Cipher;
use parking_lot::Mutex;

use crate::pillar::{self, StandIn};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Kind {
    Error,
    Warning,
    /// The answer depends on the minion's host.
    Unknown,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Unknown => "unknown",
        }
    }
}

pub(crate) type Finding = (Kind, Diagnostic);

pub(crate) struct Scope {
    /// The SLS files to check; none for those that the top file assigns.
    pub(crate) only: Vec<String>,
    pub(crate) decrypts: bool,
    pub(crate) inspected: extensions::Inspected,
}

pub(crate) fn check(config: &MasterConfig, minion: &MinionId, grains: Map, scope: &Scope) -> Vec<Finding> {
    let in_pillar =
        |diagnostic: Diagnostic| Diagnostic { message: format!("pillar: {}", diagnostic.message), ..diagnostic };
    let pillar_context = pillar::context(config, minion, grains.clone(), scope.decrypts);
    let by_grain = brine_run::check::check_pillar_targets(&pillar_context, pillar_context.job.tree.clone());
    let mut findings: Vec<Finding> = by_grain.into_iter().map(|warning| (Kind::Warning, in_pillar(warning))).collect();
    let pillar = match pillar::render_in(&pillar_context, config, None, Map::new()) {
        Ok(pillar) => pillar,
        Err(errors) => {
            return errors
                .diagnostics
                .into_iter()
                .map(|error| (Kind::Error, in_pillar(error)))
                .chain(findings)
                .collect();
        }
    };

    let host = Arc::new(AbsentHost { pillar: pillar.data, notes: Mutex::default() });
    let mut opts = config.opts();
    opts.extend([("__role", "minion"), ("__cli", "salt-minion")]);
    let stand_in = StandIn { config, minion, grains, reach: Reach::Data, opts };
    let tree = Arc::new(brine_tree::FolderTree::new(config.file_roots.clone()));
    let context = stand_in.into_context(tree, host.clone(), Arc::new(Unobserved));
    pillar.secrets.iter().for_each(|secret| context.job.secrets.add(secret));
    let diagnostics = brine_run::check::check_states(&context, &scope.only, &*host);

    // The files are the same for every minion that uses the same environments.
    let in_python = extensions::inspect_once(&context, &scope.inspected);
    findings.extend(in_python.into_iter().map(|warning| (Kind::Warning, warning)));

    let notes = std::mem::take(&mut *host.notes.lock());
    for diagnostic in diagnostics.into_iter().chain(notes.warnings) {
        // An error may come only from the made-up answer that its template was given.
        let text = diagnostic.to_string();
        let kind = match diagnostic.severity {
            Severity::Warning => Kind::Warning,
            Severity::Error if extensions::depends_on_the_host(&text) => Kind::Unknown,
            Severity::Error
                if notes.questions.iter().any(|(file, _)| mentions(&text, file)) && !is_missing_feature(&text) =>
            {
                Kind::Unknown
            }
            Severity::Error => Kind::Error,
        };
        findings.push((kind, context.job.secrets.redact_diagnostic(diagnostic)));
    }
    for (file, function) in notes.questions {
        let question = Diagnostic::warning(format!("`{function}` asks the host, so it was taken to return nothing"));
        findings.push((Kind::Unknown, question.at(Location { file, ..Location::default() })));
    }
    findings
}

fn mentions(text: &str, file: &str) -> bool {
    text.contains(&format!("({file}:")) || text.contains(&format!(" {file}:"))
}

/// What Brine lacks, it lacks whatever the host answers.
fn is_missing_feature(text: &str) -> bool {
    text.contains("is not available") || text.contains("does not support")
}

#[derive(Default)]
struct Notes {
    rendering: String,
    /// Each file whose template asked the host, and with what function.
    questions: std::collections::BTreeSet<(String, &'static str)>,
    warnings: Vec<Diagnostic>,
}

/// Stands in for the minion's host, and notes where it was asked something.
struct AbsentHost {
    pillar: Map,
    notes: Mutex<Notes>,
}

impl Services for AbsentHost {
    fn pillar(&self, _: &Context, _: &PillarRequest) -> Result<Map> {
        Ok(self.pillar.clone())
    }

    fn grains(&self, _: &Context) -> Result<Map> {
        fail!("a minion's grains cannot be collected on the master")
    }

    fn call(&self, _: &Context, function: &str, _: Arguments) -> Option<Result<Value>> {
        self.functions()
            .into_iter()
            .find(|(known, _)| *known == function)
            .map(|(known, _)| Ok(self.made_up_answer(known)))
    }

    fn functions(&self) -> Vec<(&'static str, &'static str)> {
        brine_run::documented_functions()
    }

    fn out_of_reach(&self, function: &Function) -> Result<Value> {
        Ok(self.made_up_answer(function.name))
    }

    fn share(&self, _: Sharing) -> Result<Map> {
        self.made_up_answer("mine.get");
        Ok(Map::new())
    }

    /// An SLS file is decrypted with the minion's keys.
    fn decrypt(&self, _: &Context, _: Cipher, _: &str) -> Result<Vec<u8>> {
        self.made_up_answer("decryption");
        Ok(Vec::new())
    }
}

impl AbsentHost {
    fn made_up_answer(&self, function: &'static str) -> Value {
        let notes = &mut *self.notes.lock();
        notes.questions.insert((notes.rendering.clone(), function));
        "".into()
    }
}

impl Progress for AbsentHost {
    fn render_started(&self, _saltenv: &str, path: &str) {
        path.clone_into(&mut self.notes.lock().rendering);
    }

    fn warning(&self, warning: Diagnostic) {
        self.notes.lock().warnings.push(warning);
    }
}
