//! Decides who would serve each name that a tree uses.

use std::collections::BTreeSet;

use brine_api::hints::{self, Kind};
use brine_master_api::runners::Runner;
use brine_setup::Survey;
use brine_setup::Verdict::{Attention, Native, ThroughSalt, WillNotRun};

use super::scan::Use;
use crate::registry::REGISTRY;

pub(super) const KEEP_SALT: &str = "leave Salt's package installed on the hosts that use it";

/// The modules in the tree's folders such as `_states`, as the folder and the module's name.
pub(super) type OwnModules = BTreeSet<(String, String)>;

pub(super) struct Names<'a> {
    pub(super) own: &'a OwnModules,
    pub(super) survey: &'a mut Survey,
}

impl Names<'_> {
    fn is_own(&self, folder: &str, name: &str) -> bool {
        self.own.contains(&(folder.to_owned(), name.split('.').next().unwrap_or_default().to_owned()))
    }

    pub(super) fn add(&mut self, found: Use, place: String) {
        match found {
            Use::Function(name) => self.add_module(Kind::Function, &name, place),
            Use::Declaration(name) => match name.split_once('.').filter(|(_, rest)| rest.contains('.')) {
                None => self.add_module(Kind::State, &name, place),
                Some(("local" | "cmd", function)) => self.add_module(Kind::Function, function, place),
                Some(("runner" | "wheel", runner)) => self.add_runner(runner, place),
                Some(("caller", _)) => self.survey.add(
                    WillNotRun,
                    "a `caller` reaction",
                    "write it as `local`, with `tgt: {{ data['id'] }}`",
                    place,
                ),
                Some(_) => {}
            },
            Use::Renderer(name) => {
                let (verdict, remedy) = match name.as_str() {
                    "jinja" | "yaml" | "json" | "gpg" | "py" | "tera" | "age" => (Native, ""),
                    "pydsl" => (WillNotRun, "it needs Salt's compiler; write the file with `#!py`"),
                    _ if self.is_own("_renderers", &name) => {
                        (WillNotRun, "a tree's own renderers do not run; write the file with `#!py`")
                    }
                    _ => (ThroughSalt, KEEP_SALT),
                };
                self.survey.add(verdict, format!("the renderer `{name}`"), remedy, place);
            }
            Use::SaltsFile => self.survey.add(
                Attention,
                "states that write Salt's configuration or grains",
                "after the switch, Brine does not see what they change; have them write to /etc/brine too",
                place,
            ),
        }
    }

    fn add_runner(&mut self, name: &str, place: String) {
        let subject = format!("the runner `{name}`");
        if Runner::named(name).is_some() || self.is_own("_runners", name) {
            self.survey.add(Native, subject, "", place);
        } else {
            self.survey.add(WillNotRun, subject, "Brine has no such runner; write it in the tree's `_runners`", place);
        }
    }

    fn add_module(&mut self, kind: Kind, name: &str, place: String) {
        let (noun, folder, is_built_in) = match kind {
            Kind::State => ("state", "_states", REGISTRY.state(name).is_some()),
            _ => (
                "function",
                "_modules",
                REGISTRY.function(name).is_some()
                    || brine_run::documented_functions().iter().any(|(known, _)| *known == name),
            ),
        };
        let (verdict, remedy) = match (hints::is_in_salt(kind, name), hints::is_left_to_salt(kind, name)) {
            _ if is_built_in || self.is_own(folder, name) => (Native, String::new()),
            (true, true) if hints::was_dropped(kind, name) => {
                (ThroughSalt, format!("{KEEP_SALT}; with Salt 3008, also its `saltext` package"))
            }
            (true, true) => (ThroughSalt, KEEP_SALT.to_owned()),
            (true, false) => (
                WillNotRun,
                format!("it would act on Salt's own daemon; use another, or write it in the tree's `{folder}`"),
            ),
            (false, _) => (
                Attention,
                "neither Brine nor Salt itself has it; if it comes from a `saltext` package, it runs through Salt"
                    .to_owned(),
            ),
        };
        self.survey.add(verdict, format!("the {noun} `{name}`"), remedy, place);
    }
}
