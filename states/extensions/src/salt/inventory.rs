//! What a host's Salt has. A minion reports that, so that `master check` needs no Salt like it.

use std::path::Path;
use std::time::Duration;

use brine_api::hints::{self, Kind};
use brine_api::{Context, Found, TraitsTable};
use brine_host::process::Command;
use brine_host::{Host, system};
use brine_proto::Value;
use parking_lot::Mutex;

use crate::provided::{Origin, Provided, Signature};

const SCRIPT: &str = include_str!("../../python/brine_host/inventory.py");
const TIMEOUT: Duration = Duration::from_secs(30);

/// The release, and the names of modules with spaces between them. `replaces` names the built-in modules that do not
/// work on the host.
#[derive(Clone)]
pub struct SaltInventory(pub Value);

impl SaltInventory {
    /// `None` unless `python` exists and has Salt. Salt is not loaded.
    pub fn take(host: &Host, python: &Path, traits: &TraitsTable) -> Option<Self> {
        if !system::exists(python) {
            return None;
        }
        let command = Command { cwd: Some("/".into()), timeout: Some(TIMEOUT), ..Command::new(python) };
        let listed = host.query(command.args(["-c", SCRIPT]));
        let listed = listed.inspect_err(|error| tracing::warn!("cannot list what Salt has: {error}")).ok()?;
        // Python's own start-up files may print before it.
        let Ok(Value::Map(mut inventory)) = brine_render::json::load(listed.lines().last()?) else { return None };
        inventory.insert("replaces", traits.modules_unfit_for(host).collect::<Vec<_>>().join(" "));
        Some(Self(inventory.into()))
    }

    /// Makes a job that `master check` simulates take this for its host's Salt.
    pub fn assume(self, context: &Context) {
        *context.shared::<Assumed>().0.lock() = Some(self);
    }

    pub(super) fn assumed(context: &Context) -> Option<Self> {
        context.shared::<Assumed>().0.lock().clone()
    }

    fn lists(&self, key: &str, module: &str) -> bool {
        self.0.get(key).and_then(Value::as_str).is_some_and(|names| names.split(' ').any(|name| name == module))
    }

    pub(super) fn replaces(&self, module: &str) -> bool {
        self.lists("replaces", module)
    }

    /// A function counts as present if its module is, unless Brine knows that module of Salt's to lack it.
    pub(super) fn find(&self, kind: Kind, name: &str) -> Found<Provided> {
        let module = name.split('.').next().unwrap_or_default();
        let release = self.0.get("release").and_then(Value::as_str).unwrap_or_default();
        let release = format!("Salt {}", brine_proto::text::one_line(release, 40));
        if !self.lists(if kind == Kind::State { "states" } else { "functions" }, module)
            || hints::is_missing_from_salts_module(kind, name)
        {
            return Err(hints::for_missing_in(&release, kind, name));
        }
        Ok(Provided {
            file: module.to_owned(),
            name: name.to_owned(),
            signature: Signature { parameters: None, doc: String::new() },
            reacts: true,
            origin: Origin::Salt(release),
        })
    }
}

#[derive(Default)]
struct Assumed(Mutex<Option<SaltInventory>>);
