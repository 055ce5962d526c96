//! `salt['module.function'](...)`.
//!
//! Functions take and return plain data, but a few of Salt's change their argument or return a part of it, and
//! formulas depend on that. For those, the part that needs the template's own values is done here.

use std::rc::Rc;
use std::time::Instant;

use brine_proto::Value;

use super::{Arguments, Evaluator};
use crate::jinja::budget;
use crate::jinja::fault::{Fault, Outcome};
use crate::jinja::value::{Dict, Object, Val};
use crate::limits::footprint;

/// A call costs more than a step, and a loop of them should reach the limit about as soon.
const STEPS_PER_CALL: usize = 20;
/// Of a result, which has been copied twice by the time that a template has it.
const BYTES_PER_STEP: usize = 128;

/// The name in `salt['no.such']`.
pub(super) fn missing_function(callee: &Val) -> Option<String> {
    let Val::Undefined(undefined) = callee else { return None };
    let (name, owner) = undefined.lookup.as_ref()?;
    let Some(Object::Salt(prefix)) = owner.as_object() else { return None };
    Some(qualified(prefix, name.as_str()?))
}

fn qualified(prefix: &str, name: &str) -> String {
    if prefix.is_empty() { name.to_owned() } else { format!("{prefix}.{name}") }
}

fn exported(arguments: &Arguments, export: fn(&Val) -> Outcome<Value>) -> Outcome<brine_proto::Arguments> {
    Ok(brine_proto::Arguments {
        positional: arguments.positional.iter().map(export).collect::<Outcome<_>>()?,
        named: arguments.named.iter().map(|(name, value)| Ok((&**name, export(value)?))).collect::<Outcome<_>>()?,
    })
}

impl Evaluator {
    /// `None` unless an installed Salt has the filter.
    pub(crate) fn apply_salt_filter(
        &mut self,
        name: &str,
        value: Val,
        mut arguments: Arguments,
    ) -> Outcome<Option<Val>> {
        if !self.context.functions.has_salt() {
            return Ok(None);
        }
        arguments.positional.insert(0, value);
        let (exported, started) = (exported(&arguments, Val::to_data)?, Instant::now());
        budget::spend(STEPS_PER_CALL)?;
        let result = self.context.functions.apply_salt_filter(name, exported);
        self.deadline += started.elapsed();
        let result = result.map_err(|error| Fault::new(format!("the filter `{name}` failed: {error}")))?;
        budget::spend(result.as_ref().map_or(0, footprint) / BYTES_PER_STEP)?;
        Ok(result.map(|result| Val::from_data(&result, false)))
    }

    pub(crate) fn salt_member(&self, prefix: &str, name: &str) -> Outcome<Option<Val>> {
        if crate::jinja::value::taint::was_read() {
            return Err(Fault::new("text from the event cannot name a function"));
        }
        let name = qualified(prefix, name);
        Ok((!name.contains('.') || self.context.functions.exists(&name)).then(|| Object::Salt(name).into()))
    }

    pub(crate) fn call_function(&mut self, name: &str, arguments: Arguments) -> Outcome {
        let shared = match name {
            "pillar.get" | "grains.get" | "config.get" => return self.look_up(name, arguments),
            "grains.filter_by" => self.filter_by(name, "grain", arguments.clone())?,
            "pillar.filter_by" => self.filter_by(name, "pillar", arguments.clone())?,
            "defaults.merge" | "slsutil.update" | "slsutil.merge" => merge(name, arguments.clone())?,
            "defaults.update" => return self.update_each(name, arguments),
            _ => None,
        };
        shared.map_or_else(|| self.call_with_data(name, &arguments), Ok)
    }

    fn call_with_data(&mut self, name: &str, arguments: &Arguments) -> Outcome {
        let started = Instant::now();
        // Taint cannot be followed through Python's objects, so such a render gets plain data.
        let is_python = self.placeholders.is_none() && self.is_python(name);
        self.deadline += started.elapsed();
        let export = if is_python { Val::to_python } else { Val::to_data };
        let exported = exported(arguments, export)?;
        super::placeholders::check_call(name)?;
        budget::spend(STEPS_PER_CALL)?;
        let (started, functions) = (Instant::now(), &self.context.functions);
        let result = if is_python { functions.call_python(name, exported) } else { functions.call(name, exported) };
        self.deadline += started.elapsed();
        let result = result.map_err(|error| match error.rsplit_once("\nhint: ") {
            Some((message, hint)) => Fault::new(format!("`{name}` failed: {message}")).hint(hint),
            None => Fault::new(format!("`{name}` failed: {error}")),
        })?;
        budget::spend(footprint(&result) / BYTES_PER_STEP)?;
        if is_python {
            return self.take_answer(result.one_or_many(), arguments);
        }
        Ok(Val::from_data(&result, name.starts_with("pillar.") || name.starts_with("config.")))
    }

    /// A default that is not needed is never looked at, so it may be undefined. One that is needed comes back itself.
    fn look_up(&mut self, name: &str, mut arguments: Arguments) -> Outcome {
        let merges = arguments.positional.len() > 2 || arguments.get("merge").is_some();
        let by_name = arguments.named.iter_mut().find(|(name, _)| &**name == "default").map(|(_, value)| value);
        let is_opaque =
            |default: &&mut Val| default.is_undefined() || (!merges && matches!(default, Val::Dict(_) | Val::Tuple(_)));
        let stand_in = Val::bytes(b"default");
        let default = arguments
            .positional
            .get_mut(1)
            .or(by_name)
            .filter(is_opaque)
            .map(|default| std::mem::replace(default, stand_in.clone()));
        let found = self.call_with_data(name, &arguments)?;
        Ok(default.filter(|_| found.is_same(&stand_in)).unwrap_or(found))
    }

    /// The function picks among the keys; the entry itself is then merged into and returned.
    fn filter_by(&mut self, name: &str, selector: &str, mut arguments: Arguments) -> Outcome<Option<Val>> {
        let names = ["lookup_dict", selector, "merge", "default", "base"];
        let bound = arguments.bind(names.into_iter());
        let [Some(Val::Dict(table)), selected, over, default, base] = &bound[..] else { return Ok(None) };
        let entries = table.pairs()?;
        let positions =
            entries.iter().enumerate().map(|(at, (key, entry))| (key.clone(), (!entry.is_none()).then_some(at).into()));
        arguments.positional.insert(0, Dict::new(positions, false).into());
        arguments.named.extend(
            [(selector, selected), ("default", default)]
                .into_iter()
                .filter_map(|(name, value)| Some((name.into(), value.clone()?))),
        );
        let position = self.call_with_data(name, &arguments)?.as_int();
        let mut chosen = position.and_then(|at| entries.get(at as usize)).map_or(Val::None, |(_, entry)| entry.clone());

        match (base.as_ref().map(|base| Val::Dict(table.clone()).item(base)).transpose()?.flatten(), &chosen) {
            (Some(base), Val::None) => chosen = base,
            (Some(base @ Val::Dict(_)), _) => {
                chosen = merge_into(&base.deep_copy(0)?.need_dict()?, &chosen.need_dict()?, false, 0)?;
            }
            _ => {}
        }
        Ok(Some(match over {
            Some(over) if over.is_true()? && chosen.is_none() => over.need_dict()?.into(),
            Some(over) if over.is_true()? => {
                merge_into(&chosen.need_dict()?, &over.deep_copy(0)?.need_dict()?, false, 0)?
            }
            _ => chosen,
        }))
    }

    fn update_each(&mut self, name: &str, mut arguments: Arguments) -> Outcome {
        let updated = self.call_with_data(name, &arguments)?;
        match &arguments.bind(["dest", "defaults", "merge_lists", "in_place"].into_iter())[..] {
            [Some(Val::Dict(dest)), _, _, in_place] if in_place.as_ref().map_or(Ok(true), Val::is_true)? => {
                dest.update(&updated).map(|()| dest.clone().into())
            }
            _ => Ok(updated),
        }
    }
}

/// `None` leaves anything but the usual recursive merge of two dicts to the function itself.
fn merge(name: &str, mut arguments: Arguments) -> Outcome<Option<Val>> {
    let names: &[&str] = match name {
        "defaults.merge" => &["dest", "src", "merge_lists", "in_place", "convert_none"],
        "slsutil.update" => &["dest", "upd", "recursive_update", "merge_lists"],
        _ => &["obj_a", "obj_b", "strategy", "renderer", "merge_lists"],
    };
    let bound = arguments.bind(names.iter().copied());
    let given = |name: &str| names.iter().position(|known| *known == name).and_then(|at| bound[at].as_ref());
    let flag = |name: &str, default: bool| given(name).map_or(Ok(default), Val::is_true);
    let strategy = given("strategy").map_or(Ok(Value::from("smart")), Val::to_data)?;
    let is_usual = matches!(strategy.as_str(), Some("smart" | "recurse"))
        && arguments.positional.is_empty()
        && arguments.named.is_empty();
    let (true, [Some(dest @ Val::Dict(_)), Some(source), ..]) = (is_usual, &bound[..]) else { return Ok(None) };
    let dest = if flag("in_place", name != "slsutil.merge")? { dest.clone() } else { dest.deep_copy(0)? };
    match source {
        Val::None if name == "defaults.merge" => Ok(Some(dest)),
        Val::Dict(_) if !flag("recursive_update", true)? => dest.need_dict()?.update(source).map(|()| Some(dest)),
        Val::Dict(source) => merge_into(&dest.need_dict()?, source, flag("merge_lists", false)?, 0).map(Some),
        _ => Ok(None),
    }
}

fn merge_into(dest: &Rc<Dict>, source: &Rc<Dict>, merge_lists: bool, depth: usize) -> Outcome {
    let depth = budget::descend(depth)?;
    for (key, new) in source.pairs()? {
        match (dest.get(&key), &new) {
            (Some(Val::Dict(old)), Val::Dict(new)) => drop(merge_into(&old, new, merge_lists, depth)?),
            (Some(Val::List(old)), Val::List(new)) if merge_lists => {
                let mut items = Val::List(old.clone()).deep_copy(depth)?.items()?;
                for item in new.iter() {
                    if old.position(&item)?.is_none() {
                        items.push(item);
                    }
                }
                dest.insert(key, items.into());
            }
            _ => dest.insert(key, new),
        }
    }
    Ok(dest.clone().into())
}
