//! Renders a minion's pillar on the master, straight from the pillar roots.

use std::sync::Arc;
use std::time::Instant;

use brine_config::MasterConfig;
use brine_modules::function::{Function, Reach};
use brine_modules::secrets::decrypt::{self, Cipher};
use brine_modules::{Context, Job, JobSettings, Observer, PillarRequest, Result, Services, Unobserved, fail};
use brine_proto::wire::Pillar;
use brine_proto::{Arguments, Diagnostic, Map, MinionId, Value};
use brine_tree::{FolderTree, Listing, Tree, TreeError, TreeFile};
use parking_lot::Mutex;

const MAX_COMMAND_OUTPUT_BYTES: usize = 4 << 20;

pub(crate) struct PillarErrors {
    /// Where it failed. A minion may see this.
    pub(crate) summary: String,
    /// Why. It can quote pillar source, so only operators see it.
    pub(crate) detail: String,
}

impl PillarErrors {
    pub(crate) fn plain(cause: &str) -> Self {
        vec![Diagnostic::error(cause)].into()
    }
}

impl From<Vec<Diagnostic>> for PillarErrors {
    fn from(diagnostics: Vec<Diagnostic>) -> Self {
        let places: Vec<String> =
            diagnostics.iter().filter_map(|error| error.location.as_ref()).map(ToString::to_string).collect();
        let at = if places.is_empty() { String::new() } else { format!(" at {}", places.join(", ")) };
        let detail = diagnostics.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
        Self { summary: format!("Pillar failed to render{at}"), detail }
    }
}

pub(crate) fn render(
    config: &MasterConfig,
    minion: &MinionId,
    grains: Map,
    pillarenv: Option<&str>,
    overrides: Map,
) -> Result<Pillar, PillarErrors> {
    let (pillar, errors) = render_partly(&context(config, minion, grains, true), config, pillarenv, overrides);
    if errors.is_empty() { Ok(pillar) } else { Err(errors.into()) }
}

/// What the files without errors give, and the errors of the others.
pub(crate) fn render_partly(
    context: &Context,
    config: &MasterConfig,
    pillarenv: Option<&str>,
    overrides: Map,
) -> (Pillar, Vec<Diagnostic>) {
    let mut context = context.with_pillar(Arc::new(overrides.clone().into()));
    let deadline = Instant::now() + config.pillar_timeout.0;
    context.deadline = Some(deadline);
    let request = PillarRequest { pillarenv: pillarenv.map(str::to_owned), overrides };
    let (mut data, tree) = (Map::new(), context.job.tree.clone());
    let rendered = brine_run::compile_pillar_into(&mut data, &context, tree, &request, &config.ext_pillar);
    let mut errors = rendered.err().unwrap_or_default();
    // A command that was cut short gives a template partial output rather than an error.
    if Instant::now() >= deadline {
        errors.insert(0, Diagnostic::error("the pillar took longer to render than `pillar_timeout` allows"));
    }
    (Pillar { secrets: context.job.secrets.within(&data).into_iter().map(Into::into).collect(), data }, errors)
}

/// What a minion's pillar templates run in. Its tree is the pillar's. Unless it `decrypts`, each encrypted value
/// reads as a row of stars.
pub(crate) fn context(config: &MasterConfig, minion: &MinionId, grains: Map, decrypts: bool) -> Context {
    let reach = if config.pillar_commands.0 { Reach::Acts } else { Reach::ReadsHost };
    let job = StandIn { config, minion, grains, reach, opts: config.opts() };
    let files = Arc::new(PillarFiles {
        tree: FolderTree::new(config.pillar_roots.clone()),
        state_tree: Arc::new(FolderTree::new(config.file_roots.clone())),
        armour: Mutex::default(),
        decrypts,
    });
    job.into_context(files.clone(), files, Arc::new(Unobserved))
}

/// A minion as the master imagines it, in order to render templates for it.
pub(crate) struct StandIn<'a> {
    pub(crate) config: &'a MasterConfig,
    pub(crate) minion: &'a MinionId,
    pub(crate) grains: Map,
    pub(crate) reach: Reach,
    pub(crate) opts: Map,
}

impl StandIn<'_> {
    pub(crate) fn into_context(
        mut self,
        tree: Arc<dyn Tree>,
        services: Arc<dyn Services>,
        observer: Arc<dyn Observer>,
    ) -> Context {
        // Pillar is keyed by id, so that grain is the session's, whatever the minion sent.
        self.grains.insert("id", self.minion.as_str());
        self.opts.insert("id", self.minion.as_str());
        let settings = JobSettings {
            minion_id: self.minion.to_string(),
            opts: self.opts,
            data_dir: self.config.data_dir.clone(),
            renderer: self.config.renderer.clone(),
            nodegroups: self.config.nodegroups.clone(),
            reach: self.reach,
            strict: false,
            max_output_bytes: MAX_COMMAND_OUTPUT_BYTES,
            proxy: brine_modules::http::Proxy::default(),
        };
        Context::new(Job::new(settings, self.grains, tree, services, observer))
    }
}

/// The pillar tree for one render. It notes the encrypted blocks in what is read, since only those may be decrypted:
/// a minion could otherwise send anyone's block, in its grains or as `pillar=`, and be given the plain text.
struct PillarFiles {
    tree: FolderTree,
    /// Has the extensions. Only those of `base` are used, since a minion chooses its `pillarenv`.
    state_tree: Arc<FolderTree>,
    /// The [`armour_digits`] of each file with a block.
    armour: Mutex<Vec<String>>,
    decrypts: bool,
}

/// What stays of a block whatever YAML or JSON does with its lines.
fn armour_digits(text: &str) -> String {
    text.replace("\\n", "")
        .replace("\\r", "")
        .chars()
        .filter(|&c| c.is_ascii_alphanumeric() || c == '+' || c == '/')
        .collect()
}

impl Tree for PillarFiles {
    fn read(&self, environment: &str, path: &str) -> Result<Option<Vec<u8>>, TreeError> {
        let content = self.tree.read(environment, path)?;
        let text = content.as_deref().and_then(|content| str::from_utf8(content).ok());
        self.armour.lock().extend(text.filter(|text| text.contains("-----BEGIN ")).map(armour_digits));
        Ok(content)
    }

    fn environments(&self) -> Result<Vec<String>, TreeError> {
        self.tree.environments()
    }

    fn contains(&self, environment: &str, path: &str) -> Result<bool, TreeError> {
        self.tree.contains(environment, path)
    }

    fn locate(&self, environment: &str, path: &str) -> Result<Option<TreeFile>, TreeError> {
        self.tree.locate(environment, path)
    }

    fn listing(&self, environment: &str) -> Result<Arc<Listing>, TreeError> {
        self.tree.listing(environment)
    }
}

impl Services for PillarFiles {
    fn decrypt(&self, context: &Context, cipher: Cipher, body: &str) -> Result<Vec<u8>> {
        if !self.decrypts {
            return Ok(brine_proto::job::HIDDEN.into());
        }
        let digits = armour_digits(body);
        if context.job.settings.reach != Reach::Acts && !self.armour.lock().iter().any(|file| file.contains(&digits)) {
            fail!("it is not written in a pillar file, so it may have come from the minion");
        }
        decrypt::with_own_keys(context, cipher, body)
    }

    fn pillar(&self, _: &Context, request: &PillarRequest) -> Result<Map> {
        Ok(request.overrides.clone())
    }

    fn grains(&self, _: &Context) -> Result<Map> {
        fail!("a minion's grains cannot be collected on the master")
    }

    fn call(&self, _: &Context, _: &str, _: Arguments) -> Option<Result<Value>> {
        None
    }

    fn functions(&self) -> Vec<(&'static str, &'static str)> {
        Vec::new()
    }

    fn extension_tree(&self, _: &Job) -> Option<Arc<dyn Tree>> {
        Some(self.state_tree.clone())
    }

    fn out_of_reach(&self, function: &Function) -> Result<Value> {
        fail!(
            "`{}` would act on the master, in a template that minions' grains can steer; \
             set `pillar_commands: true` in master.yaml to allow that",
            function.name
        )
    }
}
