//! Renders a minion's pillar. The daemon does this in a worker process, and `master check` does it in its own.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use brine_api::{Context, Job, PillarRequest, Reach, Registry, Result, Services, Unobserved, fail};
use brine_master_api::Refusal;
use brine_proto::wire::Pillar;
use brine_proto::{Arguments, Diagnostic, Digest, Map, MinionId, Value};
use brine_render::Cipher;
use brine_tree::{Listing, Part, Tree, TreeError, TreeFile};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::functions;
use super::keys::{Keys, RenderRequest};
use crate::process::{RenderSettings, SimulatedMinion};
use brine_run::PillarJob;

#[derive(Serialize, Deserialize)]
pub struct PillarErrors {
    /// Where the render failed. A minion may see this.
    pub summary: String,
    /// Why it failed. This can quote pillar source, so only operators see it.
    pub detail: String,
    /// Whether the summary has the cause too.
    pub is_whole: bool,
    /// Whether the database is unreachable, so that asking again may help.
    pub is_outage: bool,
}

impl PillarErrors {
    /// Use this for a cause that the minion may know.
    pub(crate) fn plain(cause: &str) -> Self {
        Self {
            summary: format!("Pillar failed to render: {cause}"),
            detail: cause.to_owned(),
            is_whole: true,
            is_outage: false,
        }
    }
}

impl From<Refusal> for PillarErrors {
    fn from(refusal: Refusal) -> Self {
        Self { is_outage: refusal.is_outage(), ..Self::plain(&refusal.to_string()) }
    }
}

impl From<Vec<Diagnostic>> for PillarErrors {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        let places: Vec<String> =
            diagnostics.iter().filter_map(|error| error.location.as_ref()).map(ToString::to_string).collect();
        let at = if places.is_empty() { String::new() } else { format!(" at {}", places.join(", ")) };
        let detail = diagnostics.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
        Self { summary: format!("Pillar failed to render{at}"), detail, is_whole: false, is_outage: false }
    }
}

#[derive(Clone)]
pub(crate) struct Sources {
    pub(crate) pillar: Arc<dyn Tree>,
    /// The state tree has the extensions. Only those of `base` are used, since a minion chooses its `pillarenv`.
    pub(crate) states: Arc<dyn Tree>,
    pub(crate) keys: Arc<dyn Keys>,
}

/// The context that a minion's pillar templates run in. Its tree is the pillar tree.
pub(crate) fn context(
    settings: &RenderSettings,
    registry: &'static Registry,
    minion: &MinionId,
    grains: Map,
    sources: Sources,
) -> Context {
    let reach = if settings.pillar_commands && settings.is_trusted { Reach::Acts } else { Reach::ReadsHost };
    let (folders, extensions) =
        (settings.roots.pillar_tree(), settings.roots.with_extension_modules(sources.states.clone()));
    let files = Arc::new(PillarFiles {
        sources,
        folders,
        extensions,
        is_trusted: settings.is_trusted,
        blocks: Mutex::default(),
    });
    SimulatedMinion { settings, registry, minion, grains, reach }.into_context(
        files.clone(),
        files,
        Arc::new(Unobserved),
    )
}

/// Returns what the files without errors give, and the errors of the others.
pub(crate) fn render(
    context: &Context,
    settings: &RenderSettings,
    request: &PillarRequest,
    saltenv: Option<&str>,
) -> (Pillar, Vec<Diagnostic>) {
    let mut context = context.with_pillar(Arc::new(request.overrides.clone().into()));
    let deadline = Instant::now() + settings.pillar_timeout;
    context.host.deadline = Some(deadline);
    let (tree, ext_pillar) = (context.job.tree.clone(), &settings.ext_pillar);
    let (pillar, mut errors) = PillarJob { context: &context, tree, request, saltenv, ext_pillar }.render();
    // A command that was cut short gives a template partial output rather than an error.
    if Instant::now() >= deadline {
        errors.insert(0, Diagnostic::error("the pillar took longer to render than `pillar_timeout` allows"));
    }
    (
        Pillar { secrets: context.job.secrets.within(&pillar.data).into_iter().map(Into::into).collect(), ..pillar },
        errors,
    )
}

/// The pillar tree for one render. It notes the encrypted blocks in what is read, since only those may be decrypted:
/// a minion could otherwise send anyone's block, in its grains or as `pillar=`, and be given the plain text.
struct PillarFiles {
    sources: Sources,
    folders: Arc<dyn Tree>,
    extensions: Arc<dyn Tree>,
    is_trusted: bool,
    /// The [`block_hash`] of each encrypted block that has been read.
    blocks: Mutex<HashSet<Digest>>,
}

/// Hashes the part of a block's body that stays the same whatever YAML or JSON does with its lines.
fn block_hash(body: &str) -> Digest {
    let mut digits = body.replace("\\n", "").replace("\\r", "");
    digits.retain(|c| c.is_ascii_alphanumeric() || c == '+' || c == '/');
    Digest::of(digits.as_bytes())
}

impl Tree for PillarFiles {
    fn read(&self, environment: &str, path: &str) -> Result<Option<Vec<u8>>, TreeError> {
        let content = self.sources.pillar.read(environment, path)?;
        let text = content.as_deref().and_then(|content| str::from_utf8(content).ok());
        let between_markers =
            text.filter(|text| text.contains("-----BEGIN ")).into_iter().flat_map(|text| text.split("-----"));
        self.blocks.lock().extend(between_markers.map(block_hash));
        Ok(content)
    }

    fn environments(&self) -> Result<Vec<String>, TreeError> {
        self.sources.pillar.environments()
    }

    fn has_environment(&self, environment: &str) -> Result<bool, TreeError> {
        self.sources.pillar.has_environment(environment)
    }

    fn is_from_git(&self, environment: &str) -> Result<bool, TreeError> {
        self.sources.pillar.is_from_git(environment)
    }

    fn parts(&self) -> Result<Vec<Part>, TreeError> {
        self.sources.pillar.parts()
    }

    fn contains(&self, environment: &str, path: &str) -> Result<bool, TreeError> {
        self.sources.pillar.contains(environment, path)
    }

    fn locate(&self, environment: &str, path: &str) -> Result<Option<TreeFile>, TreeError> {
        self.sources.pillar.locate(environment, path)
    }

    /// A snapshot has no folders, so this is the script's path in the roots, as long as it is still there.
    fn script_path(&self, environment: &str, path: &str) -> Result<Option<PathBuf>, TreeError> {
        let in_roots = self.folders.script_path(environment, path).ok().flatten();
        in_roots.map_or_else(|| self.sources.pillar.script_path(environment, path), |path| Ok(Some(path)))
    }

    fn listing(&self, environment: &str) -> Result<Arc<Listing>, TreeError> {
        self.sources.pillar.listing(environment)
    }
}

impl Services for PillarFiles {
    fn decrypt(&self, context: &Context, cipher: Cipher, body: &str) -> Result<Vec<u8>> {
        if context.job.settings.reach != Reach::Acts && !self.blocks.lock().contains(&block_hash(body)) {
            fail!("it is not written in a pillar file, so it may have come from the minion");
        }
        let request = RenderRequest::Decrypt { is_gpg: cipher == Cipher::Gpg, body: body.to_owned() };
        Ok(self.sources.keys.answer(context, request)?.as_bytes().unwrap_or_default().to_vec())
    }

    fn pillar(&self, _: &Context, request: &PillarRequest) -> Result<Pillar> {
        Ok(Pillar { data: request.overrides.clone(), ..Pillar::default() })
    }

    fn grains(&self, _: &Context) -> Result<Map> {
        fail!("a minion's grains cannot be collected on the master")
    }

    fn call(&self, context: &Context, function: &str, arguments: Arguments) -> Option<Result<Value>> {
        functions::call(context, &*self.sources.keys, function, arguments)
    }

    fn functions(&self) -> Vec<(&'static str, &'static str)> {
        functions::documented()
    }

    fn runner(&self, context: &Context, name: &str, arguments: &Arguments) -> Result<Option<(Value, bool)>> {
        let request = RenderRequest::Runner { name: name.to_owned(), arguments: arguments.clone() };
        let answer = self.sources.keys.answer(context, request)?;
        Ok(if let [returned, succeeded] = answer.one_or_many() {
            Some((returned.clone(), succeeded.is_truthy()))
        } else {
            None
        })
    }

    fn pillar_tree(&self) -> Option<Arc<dyn Tree>> {
        Some(self.sources.pillar.clone())
    }

    fn extension_tree(&self, _: &Job) -> Option<Arc<dyn Tree>> {
        Some(self.extensions.clone())
    }

    fn runs_extensions(&self) -> bool {
        self.is_trusted
    }

    fn out_of_reach(&self, function: &str) -> Result<Value> {
        fail!(
            "`{function}` would act on the master, in a template that minions' grains can steer; \
             set `pillar_commands: true` in master.yaml to allow that"
        )
    }
}
