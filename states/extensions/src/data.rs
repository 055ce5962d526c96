//! Grains from `_grains`, and pillar from the `ext_pillar` setting.

use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_api::hints::Kind;
use brine_api::{Context, Result, fail};
use brine_proto::{Arguments, Map, Value};

use crate::catalog::{Folder, catalog};
use crate::lookup::describe_leniently;
use crate::named::find_or_ask_salt;
use crate::provided::{Origin, Provided, Signature, call};
use crate::salt;

/// The time limit for each file of `_grains`. Every state run waits for them, so one that hangs must not block it for
/// long.
const GRAINS_TIMEOUT: Duration = Duration::from_secs(30);

/// What the functions in `_grains` return. One that fails costs its own grains and a warning.
pub fn grains(context: &Context) -> Map {
    let catalog = catalog(context);
    // The pillar depends on the grains.
    let mut context = context.with_own_failure_mark().with_pillar(Arc::new(Map::new().into()));
    context.called_directly = false;
    let (outer_deadline, mut grains) = (context.host.deadline, Map::new());
    for provider in catalog.providers(Folder::Grains) {
        context.host.deadline = outer_deadline.into_iter().chain([Instant::now() + GRAINS_TIMEOUT]).min();
        let described = describe_leniently(&context, &catalog, provider);
        let missing =
            |error: &brine_api::Error| context.warn(&format!("grains are missing ({}): {error}", provider.path));
        let Ok(Some(description)) = described.inspect_err(missing) else { continue };
        for (function, signature) in &description.functions {
            let mut arguments = Arguments::default();
            if signature.has("grains") {
                let mut so_far = context.grains().as_map().cloned().unwrap_or_default();
                so_far.extend(grains.clone());
                arguments.named.insert("grains", so_far);
            }
            arguments.named.extend(signature.has("proxy").then_some(("proxy", Value::Null)));
            match call(&context, &provider.path, function, arguments) {
                Ok(Value::Map(found)) => grains.extend(found),
                Ok(_) => {}
                Err(error) => missing(&error),
            }
        }
    }
    grains
}

/// What the source `name` of `ext_pillar`, with its `settings`, adds to the pillar so far.
pub fn external_pillar(context: &Context, name: &str, settings: &Value, pillar: &Map) -> Result<Map> {
    let context = &context.with_pillar(Arc::new(pillar.clone().into()));
    // An error or a log line of the source may quote what it is given.
    context.job.secrets.add_from_pillar(pillar, &context.opts);
    let source = find_source(context, name)?;
    note_credentials(context, &source.signature, settings);
    let mut arguments = Arguments::positional([Value::from(&context.job.settings.minion_id), pillar.clone().into()]);
    match settings {
        Value::Map(named) => arguments.named = named.clone(),
        Value::List(values) => arguments.positional.extend(values.clone()),
        value => arguments.positional.push(value.clone()),
    }
    match source.call(context, arguments)? {
        Value::Map(added) => Ok(added),
        nothing if !nothing.is_truthy() => Ok(Map::new()),
        other => fail!("{} returned {}, not a mapping", source.file, other.kind()),
    }
}

/// Whether the tree has a source of `ext_pillar` with this name.
pub fn has_own_pillar_source(context: &Context, name: &str) -> bool {
    let catalog = catalog(context);
    [Folder::Pillar, Folder::Executables]
        .iter()
        .any(|folder| catalog.providers(*folder).iter().any(|it| it.is_named(name)))
}

fn find_source(context: &Context, name: &str) -> Result<Provided> {
    let (folders, wanted) =
        ([Folder::Pillar, Folder::Executables], format!("`_pillar/{name}.py` or `_extensions/{name}`"));
    let source = find_or_ask_salt(context, (&folders, Kind::Pillar), &format!("{name}.ext_pillar"), &wanted)?;
    if source.origin != Origin::Tree {
        salt::note_need(context, format!("the source `{name}`"));
    }
    Ok(source)
}

/// Notes as secrets the settings under a secret key or for a parameter with such a name, and the passwords in URLs.
fn note_credentials(context: &Context, signature: &Signature, settings: &Value) {
    let secrets = &context.job.secrets;
    let parameters = signature.names().skip(2).map(Value::from).chain((0_i64..).map(Value::from));
    let by_position = || parameters.zip(settings.one_or_many().iter().cloned()).collect();
    secrets.add_from_pillar(&settings.as_map().map_or_else(by_position, Map::clone), &context.opts);
    let mut in_url = |text: &[u8]| secrets.add_from_text(text, brine_secrets::Style::Prose);
    brine_render::each_scalar(settings, &mut in_url);
}
