//! Filters, tests, global functions and the methods of values, each a row in a table.

mod addresses;
mod charsets;
mod collection_methods;
mod collections;
mod encodings;
mod globals;
mod numbers;
mod predicates;
mod salt_data;
mod salt_text;
mod serializers;
mod string_methods;
mod strings;

use std::sync::LazyLock;

use foldhash::HashMap;

use super::eval::{Arguments, Evaluator};
use super::fault::{Fault, Outcome};
use super::syntax::TERA_HINT;
use super::value::{Object, Text, Val};

/// Its names, its parameters, and what it does. Words are separated by spaces; a parameter `*` takes any further
/// positional arguments, and `**` any further named ones.
pub(crate) struct Builtin(&'static str, &'static str, fn(&mut Call<'_>) -> Outcome);

#[derive(Clone, Copy)]
pub(crate) enum Family {
    Filter,
    Test,
    Global,
    StringMethod,
    NumberMethod,
    ListMethod,
    DictMethod,
    LoopMethod,
    CyclerMethod,
    SaltMethod,
}

/// In the order of [`Family`].
const TABLES: [&[&[Builtin]]; 10] = [
    &[
        strings::FILTERS,
        numbers::FILTERS,
        collections::FILTERS,
        serializers::FILTERS,
        encodings::FILTERS,
        salt_text::FILTERS,
        salt_data::FILTERS,
        addresses::FILTERS,
    ],
    &[predicates::TESTS],
    &[globals::FUNCTIONS],
    &[string_methods::METHODS],
    &[numbers::METHODS],
    &[collection_methods::LIST],
    &[collection_methods::DICT],
    &[globals::LOOP_METHODS],
    &[globals::CYCLER_METHODS],
    &[globals::SALT_METHODS],
];

static BY_NAME: LazyLock<[HashMap<&str, &Builtin>; 10]> = LazyLock::new(|| {
    TABLES.map(|tables| {
        tables
            .iter()
            .copied()
            .flatten()
            .flat_map(|builtin| builtin.0.split(' ').map(move |name| (name, builtin)))
            .collect()
    })
});

const TERA_FILTERS: [&str; 10] =
    ["json_encode", "str", "split", "get", "trim_start", "trim_end", "newlines_to_br", "group_by", "pluralize", "nth"];

pub(crate) fn find(family: Family, name: &str) -> Option<&'static Builtin> {
    BY_NAME[family as usize].get(name).copied()
}

pub(crate) fn method(owner: &Val, name: &str) -> Option<&'static Builtin> {
    let family = match owner {
        Val::Str(_) => Family::StringMethod,
        Val::Bytes(_) if name == "decode" => Family::StringMethod,
        Val::Int(_) | Val::Float(_) => Family::NumberMethod,
        Val::List(_) => Family::ListMethod,
        Val::Tuple(_) if matches!(name, "index" | "count") => Family::ListMethod,
        Val::Dict(_) => Family::DictMethod,
        _ => match owner.as_object()? {
            Object::Loop(_) => Family::LoopMethod,
            Object::Cycler(..) => Family::CyclerMethod,
            Object::Salt(prefix) if prefix.is_empty() => Family::SaltMethod,
            _ => return None,
        },
    };
    find(family, name)
}

/// Applies a filter or a test.
pub(crate) fn apply(
    evaluator: &mut Evaluator,
    family: Family,
    name: &str,
    value: Val,
    arguments: Arguments,
) -> Outcome {
    let Some(builtin) = find(family, name) else {
        if matches!(family, Family::Filter)
            && let Some(filtered) = evaluator.apply_salt_filter(name, value, arguments)?
        {
            return Ok(filtered);
        }
        let kind = if matches!(family, Family::Test) { "test" } else { "filter" };
        let fault = Fault::new(format!("there is no {kind} `{name}`"));
        let mut names: Vec<_> = BY_NAME[family as usize].keys().collect();
        names.sort();
        let is_tera = TERA_FILTERS.contains(&name) || matches!(name, "starting_with" | "ending_with" | "containing");
        return Err(if is_tera { fault.hint(TERA_HINT) } else { fault.suggest(name, names) });
    };
    builtin.call(evaluator, value, arguments)
}

impl Builtin {
    fn name(&self) -> &'static str {
        self.0.split(' ').next().unwrap_or_default()
    }

    fn parameters(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.1.split_ascii_whitespace().filter(|name| !name.starts_with('*'))
    }

    pub(crate) fn call(&'static self, evaluator: &mut Evaluator, value: Val, mut rest: Arguments) -> Outcome {
        // A filter such as `map` can be told to apply itself.
        let _allowance = self.1.contains('*').then(super::budget::Allowance::call).transpose()?;
        let bound = rest.bind(self.parameters());
        if !rest.positional.is_empty() || !rest.named.is_empty() {
            let takes = ["*", "**"].map(|rest| self.1.split(' ').any(|name| name == rest));
            rest.refuse_rest(self.name(), self.parameters(), takes)?;
        }
        let length = |value: &Val| value.as_str().map_or(0, str::len);
        let given = length(&value);
        let result = (self.2)(&mut Call { evaluator, builtin: self, value, bound, rest })?;
        // Turning text into other text goes character by character.
        super::budget::spend(given.min(length(&result)) / 32).map(|()| result)
    }
}

pub(crate) struct Call<'a> {
    evaluator: &'a mut Evaluator,
    builtin: &'static Builtin,
    /// What is filtered or tested, or whose method this is.
    value: Val,
    bound: Vec<Option<Val>>,
    rest: Arguments,
}

impl Call<'_> {
    /// `None` only if the argument was left out.
    fn given(&self, name: &str) -> Option<&Val> {
        self.bound[self.builtin.parameters().position(|known| known == name)?].as_ref()
    }

    /// `None` if the argument was left out or is `None`.
    fn optional(&self, name: &str) -> Option<&Val> {
        self.given(name).filter(|value| !value.is_none())
    }

    fn or(&self, name: &str, default: impl Into<Val>) -> Val {
        self.given(name).cloned().unwrap_or_else(|| default.into())
    }

    fn required(&self, name: &str) -> Outcome<&Val> {
        self.given(name).ok_or_else(|| Fault::new(format!("`{}` needs the argument `{name}`", self.builtin.name())))
    }

    fn flag(&self, name: &str, default: bool) -> Outcome<bool> {
        self.given(name).map_or(Ok(default), Val::is_true)
    }

    fn int(&self, name: &str, default: i64) -> Outcome<i64> {
        self.optional(name).map_or(Ok(default), Val::need_int)
    }

    /// A count or a width, of which a negative one is zero.
    fn size(&self, name: &str, default: i64) -> Outcome<usize> {
        Ok(usize::try_from(self.int(name, default)?).unwrap_or(0))
    }

    /// A count or a width that makes no sense below `least`.
    fn size_from(&self, least: usize, name: &str, default: i64) -> Outcome<usize> {
        let size = usize::try_from(self.int(name, default)?).ok().filter(|size| *size >= least);
        size.ok_or_else(|| Fault::new(format!("`{name}` of `{}` must be at least {least}", self.builtin.name())))
    }

    fn string(&self, name: &str) -> Outcome<Text> {
        self.required(name)?.need_text()
    }

    fn string_or(&self, name: &str, default: &str) -> Outcome<Text> {
        self.optional(name).map_or_else(|| Ok(default.into()), Val::need_text)
    }

    /// The value, as text.
    fn text(&self) -> Outcome<Text> {
        self.value.to_text()
    }

    /// Hands the value and the arguments on to an execution function.
    fn delegate(&mut self, function: &str) -> Outcome {
        let mut arguments = std::mem::take(&mut self.rest);
        arguments.positional.insert(0, self.value.clone());
        self.evaluator.call_function(function, arguments)
    }
}
