//! The `alternatives` functions.

use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, run_state};

use super::states::{self, Alternatives};

pub(super) const FUNCTIONS: &[Function] = &[
    reads("alternatives.show_current", "name", "The program that is chosen, or `False`.", |context, call| {
        Ok(alternatives(context, call)?.current.map_or(false.into(), Into::into))
    }),
    reads("alternatives.check_exists", "name, path", "Whether a program is among the choices.", |context, call| {
        Ok(alternatives(context, call)?.priority(call.text("path")?.as_ref()).is_some().into())
    }),
    reads(
        "alternatives.check_installed",
        "name, path",
        "Whether a program is the one that is chosen.",
        |context, call| Ok((alternatives(context, call)?.current == Some(call.text("path")?)).into()),
    ),
    acts(
        "alternatives.install",
        "name, link, path, priority",
        "Registers a program as a choice.",
        run_state::<states::Install>,
    ),
    acts("alternatives.remove", "name, path", "Takes a program out of the choices.", run_state::<states::Remove>),
    acts("alternatives.set", "name, path", "Chooses a program.", run_state::<states::Set>),
    acts("alternatives.auto", "name", "Lets priority decide.", run_state::<states::Auto>),
];

fn alternatives(context: &Context, call: &Call) -> Result<Alternatives> {
    Alternatives::read(&ReadHandle::new(context), &call.text("name")?)
}
