//! Renders a file of the operator's own, such as a roster, as a pillar file would be.

use std::path::Path;
use std::sync::Arc;

use brine_api::{Registry, templating};
use brine_config::MasterConfig;
use brine_proto::{Diagnostic, Map, MinionId, Value};
use brine_render::Origin;

use super::keys::OwnKeys;
use super::render::{self, Sources};
use crate::process::RenderSettings;
use crate::trees::Roots;

/// It runs with this process's own rights, and no minion can steer it, so it may run commands.
pub fn render_operators_file(
    config: &MasterConfig,
    registry: &'static Registry,
    path: &Path,
    source: &[u8],
) -> Result<Value, String> {
    let (roots, mut settings) = (Roots::of(config), RenderSettings::of(config));
    settings.pillar_commands = true;
    let sources =
        Sources { pillar: roots.state_tree(), states: roots.state_tree(), keys: Arc::new(OwnKeys::of(config)) };
    let context = render::context(&settings, registry, &MinionId::master(), Map::new(), sources);
    let renderer = templating::render_context(&context).map_err(|error| error.to_string())?;
    let origin = Origin { saltenv: "base", path: &path.to_string_lossy(), sls: "" };
    let rendered = renderer.render_data(source, origin, &Map::new());
    let shown = |error: Diagnostic| context.job.secrets.redact_pillar_diagnostic(error).to_string();
    rendered
        .map(|document| document.value)
        .map_err(|errors| errors.into_iter().map(shown).collect::<Vec<_>>().join("\n"))
}
