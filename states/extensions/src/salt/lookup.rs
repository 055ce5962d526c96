//! Decides whether Salt is asked for a name, and asks it.

use std::collections::HashMap;

use brine_api::hints::{self, Kind};
use brine_api::{Context, Error, Found, Reach, Result};
use brine_proto::{Arguments, Value, map};
use parking_lot::Mutex;

use super::{SaltInventory, note_need};
use crate::interpreter::salt_python;
use crate::provided::{NOT_LOADED, NOT_RUN_HERE, Origin, Provided, Signature};
use crate::session::ask_salt;

/// What Salt has answered in this job, by the name of the module in its package and the function.
#[derive(Default)]
pub(crate) struct Offer(pub(crate) Mutex<HashMap<(String, String), Found<Provided>>>);

/// Whether the job's host has a Salt. For a job that `master check` simulates, that host is the minion.
pub(crate) fn has_salt(context: &Context) -> bool {
    if is_simulated(context) { SaltInventory::assumed(context).is_some() } else { salt_python(context).is_some() }
}

/// The hint for a Python error that says that the shims lack a part of Salt, on a host that has no Salt.
pub(crate) fn hint_for_import(context: &Context, error: &str) -> Option<String> {
    let lacks_part = error.starts_with("ModuleNotFoundError: No module named 'salt.")
        || error.starts_with("AttributeError: Brine does not provide `salt.")
        || error.starts_with("AttributeError: module 'salt.")
        || (error.starts_with("ImportError: cannot import name") && error.contains(" from 'salt"));
    (lacks_part && !has_salt(context)).then(|| {
        format!("Brine provides only a part of Salt's package; for the rest, {}", hints::how_to_add_salt(false))
    })
}

fn is_simulated(context: &Context) -> bool {
    context.job.settings.reach == Reach::Data
}

/// Whether there is a Salt, and the name is one that it may be asked for. This starts nothing.
pub(crate) fn may_serve(context: &Context, kind: Kind, name: &str) -> bool {
    hints::is_left_to_salt(kind, name) && has_salt(context)
}

/// Salt's function or state, if Brine has none that works on this host. Otherwise why not, as lines to append.
pub(crate) fn find(context: &Context, kind: Kind, name: &str, is_built_in: bool) -> Result<Found<Provided>> {
    let module = name.split('.').next().unwrap_or_default();
    let works_here = || match SaltInventory::assumed(context) {
        Some(inventory) => !inventory.replaces(module),
        None => (context.job.registry.traits.of(module).works_on)(&context.host),
    };
    if !may_serve(context, kind, name) || (is_built_in && (!may_act(context) || works_here())) {
        return Ok(Err(String::new()));
    }
    if kind != Kind::Pillar && !may_act(context) {
        let reason = format!("\nSalt's `{name}` {NOT_RUN_HERE} unless `pillar_commands` is set");
        return Ok(Err(if hints::is_in_salt(kind, name) { reason } else { String::new() }));
    }
    let found = describe(context, kind, name)?;
    if let (true, Err(reasons)) = (is_built_in, &found) {
        context.warn(&format!("Brine's own `{name}` is used, although it is not made for this host{reasons}"));
    }
    Ok(found)
}

/// Salt's version of a built-in function, if the call has an argument that only Salt's takes.
pub(crate) fn find_for_argument(context: &Context, name: &str, arguments: &Arguments) -> Result<Option<Provided>> {
    let Some(parameters) = context.job.registry.parameters(name).filter(|_| may_act(context)) else { return Ok(None) };
    let own = Signature { parameters: Some(parameters.to_owned()), doc: String::new() };
    let by_name = arguments.named.keys().map(Value::to_string).find(|argument| !own.takes(argument));
    if by_name.is_none() && own.takes_by_position(arguments.positional.len()) {
        return Ok(None);
    }
    let fits = |Provided { signature, .. }: &Provided| match &by_name {
        _ if signature.parameters.is_none() => true,
        Some(lacking) => signature.has(lacking),
        None => signature.takes_by_position(arguments.positional.len()),
    };
    let found = describe(context, Kind::Function, name)?.ok().filter(fits);
    let lacking = by_name.map_or_else(|| "an argument".to_owned(), |lacking| format!("the argument `{lacking}`"));
    Ok(found.inspect(|_| note_need(context, format!("{lacking} of the function `{name}`"))))
}

/// Salt does not say how far a function reaches, so each counts as one that acts. A simulated job calls none.
pub(super) fn may_act(context: &Context) -> bool {
    context.job.settings.reach == Reach::Acts || is_simulated(context)
}

pub(super) fn describe(context: &Context, kind: Kind, name: &str) -> Result<Found<Provided>> {
    if let Some(inventory) = SaltInventory::assumed(context) {
        return Ok(inventory.find(kind, name));
    }
    let (module, function) = name.split_once('.').unwrap_or_default();
    let package = match kind {
        Kind::Function => "modules",
        Kind::State => "states",
        Kind::Pillar => "pillar",
        Kind::Beacon => "beacons",
    };
    let (offer, key) = (context.shared::<Offer>(), (format!("salt.{package}.{module}"), function.to_owned()));
    if let Some(known) = offer.0.lock().get(&key) {
        return Ok(known.clone());
    }
    let request = map! {"request" => "describe", "function" => function};
    let answer = ask_salt(context, &key.0, &format!("loading {}", key.0), request)?.result.map_err(Error::from)?;
    let text = |key| answer.get(key).and_then(Value::as_str).map(str::to_owned);
    let release = format!("Salt {}", text("release").unwrap_or_default());
    let found = if answer.get("reacts").is_some() {
        Ok(Provided {
            file: key.0.clone(),
            name: name.to_owned(),
            signature: Signature { parameters: text("parameters"), doc: String::new() },
            reacts: answer.get("reacts").is_some_and(Value::is_truthy),
            origin: Origin::Salt(release),
        })
    } else if let Some(cause) = text("no_salt") {
        Err(format!("\n{cause}"))
    } else if let Some(reason) = text("declined") {
        Err(format!("\n{release} {NOT_LOADED} `{module}` on this host: {reason}"))
    } else {
        Err(hints::for_missing_in(&release, kind, name))
    };
    offer.0.lock().insert(key, found.clone());
    Ok(found)
}
