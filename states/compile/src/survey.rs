//! Compiles as much as can be compiled, for `master check`: an error in one file hides nothing about another.

use brine_proto::Diagnostic;

use crate::high::File;
use crate::plain::plain_includes;
use crate::{Compiler, HighData, Matches, State, load, top};

pub struct Survey {
    /// The states of every file that rendered.
    pub states: Vec<State>,
    pub warnings: Vec<Diagnostic>,
    pub errors: Vec<SurveyError>,
}

pub struct SurveyError {
    pub diagnostic: Diagnostic,
    /// The path of the SLS file that was being compiled.
    pub file: Option<String>,
    /// It is about a missing state that a failed or doubtful file may declare.
    pub is_doubtful: bool,
}

impl Compiler<'_> {
    /// Like [`Compiler::top`], but a top file that does not render gives the entries that its source always has.
    pub fn plain_top(&self, saltenv: Option<&str>) -> Matches {
        top::state_matches(self, saltenv, true).unwrap_or_default()
    }

    /// `is_doubtful` is asked, once all are rendered, whether the file at a path might render otherwise in a real run.
    pub fn survey(&self, matches: &Matches, is_doubtful: &dyn Fn(&str) -> bool) -> Survey {
        let mut high = load::load_past_errors(self, matches);
        let mut lenient = high.clone();
        for (file, strict) in lenient.files.iter_mut().zip(&mut high.files) {
            file.failed = std::mem::take(&mut strict.failed) || is_doubtful(&file.source.path);
            file.includes_are_known = plain_includes(&file.source.content).are_all;
        }
        let certain =
            lenient.files.iter().any(|file| file.failed).then(|| lenient.into_partial_graph().1.report.errors);
        let (graph, HighData { files, mut report, .. }) = high.into_partial_graph();
        let origins = std::mem::take(&mut report.error_files).into_iter().chain(std::iter::repeat(None));
        // Such a file may be in the run only because of a guessed answer, so its IDs may never really conflict with
        // others.
        let may_be_left_out = |file: &File| {
            let mut includers = std::iter::successors(Some(file), |file| Some(&files[file.included_from.as_ref()?.0]));
            includers.any(|file| {
                file.included_from.as_ref().is_some_and(|(parent, at)| {
                    let source = &files[*parent].source;
                    is_doubtful(&source.path)
                        && plain_includes(&source.content).names.iter().all(|(_, line)| *line != at.line)
                })
            })
        };
        let is_avoidable_conflict = |message: &str| {
            let is_party = |file: &&File| message.contains(&format!("`{}:{}`", file.saltenv, file.sls));
            message.starts_with("conflicting IDs") && files.iter().filter(is_party).any(may_be_left_out)
        };
        let describe = |(diagnostic, file): (Diagnostic, Option<usize>)| SurveyError {
            is_doubtful: is_avoidable_conflict(&diagnostic.message)
                || (diagnostic.location.is_some() && certain.as_ref().is_some_and(|all| !all.contains(&diagnostic))),
            file: file.map(|file| files[file].source.path.clone()),
            diagnostic,
        };
        let errors = report.into_errors().into_iter().zip(origins).map(describe).collect();
        Survey { states: graph.states, warnings: graph.warnings, errors }
    }
}
