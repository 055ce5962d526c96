//! Runs the cases in `tests/plans/*.yaml`. Each gives a state's arguments and a made-up host, and says what the state
//! must plan there. Nothing is applied and no command is run, so the cases need neither root nor the real tools.
//!
//! The files are read when the test runs, so a new case needs no build. `CASE=text` runs only those whose file or
//! title holds that text.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use brine_api::{
    Context, Job, JobSettings, Neighbour, Outcome, PillarRequest, Reach, Result, Services, StateCall, Unobserved,
};
use brine_host::http::Proxy;
use brine_host::system;
use brine_proto::target::Nodegroups;
use brine_proto::{Arguments, Map, Value};
use brine_tree::{FolderTree, Tree};
use serde::Deserialize;

use crate::REGISTRY;
use crate::fake_host::{Description, FakeHost, Node};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseFile {
    /// What the hosts of all its cases have.
    #[serde(default)]
    host: Description,
    cases: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    title: String,
    /// Such as `file.managed`.
    state: String,
    arguments: Map,
    /// Plan the reaction to `watch` instead.
    reacts: bool,
    /// Laid over the file's host.
    host: Description,
    grains: Map,
    pillar: Map,
    /// The files behind `salt://`.
    tree: BTreeMap<String, String>,

    /// Every step of the plan, in order. A case has either this or `error`.
    steps: Option<Vec<String>>,
    /// All the changes that a dry run predicts.
    changes: Option<Map>,
    /// A part of the dry run's comment.
    comment: Option<String>,
    /// A part of the error, from the arguments, the check or the plan.
    error: Option<String>,
}

struct FixedPillar(Map);

impl Services for FixedPillar {
    fn pillar(&self, _: &Context, _: &PillarRequest) -> Result<brine_proto::wire::Pillar> {
        Ok(brine_proto::wire::Pillar { data: self.0.clone(), ..Default::default() })
    }

    fn grains(&self, context: &Context) -> Result<Map> {
        Ok(context.grains().as_map().cloned().unwrap_or_default())
    }

    fn call(&self, _: &Context, _: &str, _: Arguments) -> Option<Result<Value>> {
        None
    }

    fn functions(&self) -> Vec<(&'static str, &'static str)> {
        Vec::new()
    }
}

impl Case {
    /// A tree is read from the disk, and a state then opens its files through the host, so both get them.
    fn write_tree(&self, folder: &Path, host: &mut Description) -> Arc<dyn Tree> {
        for (name, text) in &self.tree {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, text)).unwrap();
            host.files.insert(path, Some(Node::Text(text.clone())));
        }
        Arc::new(FolderTree::new([("base".to_owned(), vec![folder.to_owned()])].into_iter().collect()))
    }

    fn context(&self, data_dir: &Path, tree: Arc<dyn Tree>) -> Context {
        let settings = JobSettings {
            minion_id: "web1".into(),
            opts: Map::new(),
            data_dir: data_dir.into(),
            renderer: "jinja|yaml".into(),
            nodegroups: Nodegroups::new(),
            reach: Reach::Acts,
            strict: true,
            max_output_bytes: 1 << 20,
            proxy: Proxy::default(),
        };
        let services = Arc::new(FixedPillar(self.pillar.clone()));
        Context::new(Job::new(settings, &REGISTRY, self.grains.clone(), tree, services, Arc::new(Unobserved)))
    }

    fn plan(&self, context: &Context) -> Result<(Vec<String>, Outcome)> {
        let call = StateCall { id: "case".into(), arguments: self.arguments.clone(), ..StateCall::default() };
        let state = context.find_state(&self.state)?.prepare(&call, true)?.state;
        let plan =
            if self.reacts { state.plan_reaction(context, &[Neighbour::default()]) } else { state.plan(context) }?;
        Ok((plan.steps(), plan.predict(context)))
    }

    /// Each way in which the state does not do what the case says.
    fn run(&self, shared: &Description) -> Vec<String> {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().canonicalize().unwrap();
        let mut host = shared.clone().with(self.host.clone());
        let context = self.context(&folder.join("data"), self.write_tree(&folder.join("tree"), &mut host));
        let host = Rc::new(FakeHost::new(host));
        let planned = system::substitute(host.clone(), || self.plan(&context));
        let (steps, outcome) = planned.unwrap_or_else(|error| (Vec::new(), Outcome::failed(error.to_string())));

        let mut faults: Vec<_> = host.unanswered.take().iter().map(|line| format!("no answer for `{line}`")).collect();
        let mut expect = |holds: bool, found: String| faults.extend((!holds).then_some(found));
        expect(self.steps.is_some() != self.error.is_some(), "the case needs either `steps` or `error`".into());
        let has_failed = outcome.result == Some(false);
        expect(has_failed == self.error.is_some(), format!("the result is {:?}: {}", outcome.result, outcome.comment));
        expect(self.steps.as_ref().is_none_or(|wanted| *wanted == steps), format!("the steps are {steps:?}"));
        let changes = Value::from(outcome.changes.clone());
        expect(
            self.changes.as_ref().is_none_or(|wanted| *wanted == outcome.changes),
            format!("the changes are {changes}"),
        );
        for part in self.comment.iter().chain(&self.error) {
            expect(outcome.comment.contains(part), format!("the comment is {:?}", outcome.comment));
        }
        faults
    }
}

#[test]
fn every_state_plans_what_its_cases_say() {
    let filter = std::env::var("CASE").unwrap_or_default();
    let (mut count, mut failures) = (0, Vec::new());
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/plans")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().display();
        let file: CaseFile =
            serde_yaml::from_str(&fs::read_to_string(&path).unwrap()).unwrap_or_else(|error| panic!("{name}: {error}"));
        for case in &file.cases {
            let label = format!("{name}: {}", case.title);
            if label.contains(&filter) {
                count += 1;
                failures.extend(case.run(&file.host).into_iter().map(|fault| format!("{label}\n    {fault}")));
            }
        }
    }
    assert!(count > 0, "no case matches");
    assert!(failures.is_empty(), "of {count} cases:\n{}", failures.join("\n"));
}
