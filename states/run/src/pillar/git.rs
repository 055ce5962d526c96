//! The `git` source. Each repository is a pillar tree of its own, which the master has put into the snapshot.

use brine_api::templating;
use brine_compile::Unwatched;
use brine_compile::pillar::{ExternalPillar, Selection, compile_into};
use brine_proto::{Diagnostic, Map};
use brine_tree::{Part, TreeError};

use super::Source;
use crate::sources::{Compiled, compiler, one_error};

pub(super) fn fetch(source: &Source<'_>) -> Compiled<Map> {
    let job = source.job;
    let (parts, pillarenv) = (job.tree.parts().map_err(one_error)?, job.request.pillarenv.as_deref());
    let followed = pillarenv.or(job.saltenv).unwrap_or("base");
    if !is_served(source, &parts, followed).map_err(one_error)? {
        let error = Diagnostic::error(format!(
            "pillar: no repository of `git` in `ext_pillar` has the environment `{followed}`"
        ));
        return Err(vec![error.with_hint("push that branch, give another `pillarenv`, or set `git_pillar_fallback`")]);
    }
    let mut added = Map::new();
    for part in parts.into_iter().filter(|part| part.source == source.position) {
        let (remote, names) = (part.remote.clone(), part.environments.clone());
        let pillarenvs = match pillarenv {
            _ if part.follows_job => vec![Some(followed)],
            // The branch `main` has two names. Its top file is read under the second only if the first gives nothing.
            None if names.len() > 1 => names.iter().map(|name| Some(name.as_str())).collect(),
            _ => vec![pillarenv],
        };
        let render =
            templating::pillar_render_context(job.context, part.within(job.tree.clone())).map_err(one_error)?;
        let (mut own, nothing, compiler) = (Map::new(), Map::new(), compiler(job.context, &render, &Unwatched));
        source.trace.inspect(|trace| drop(trace.origin.replace(format!(" of {remote}"))));
        let compiled = pillarenvs.into_iter().try_for_each(|pillarenv| {
            let selection = Selection { pillarenv, overrides: &nothing, trace: source.trace };
            if own.is_empty() { compile_into(&mut own, &compiler, selection, ExternalPillar::NONE) } else { Ok(()) }
        });
        source.trace.inspect(|trace| drop(trace.origin.take()));
        compiled.map_err(|mut errors| {
            errors.iter_mut().for_each(|error| error.chain.push(format!("in {remote}")));
            errors
        })?;
        source.merge.apply(&mut added, own);
    }
    Ok(added)
}

/// States must not run with an empty pillar because its branch is missing.
fn is_served(source: &Source<'_>, parts: &[Part], environment: &str) -> Result<bool, TreeError> {
    let (tree, is_named) = (&source.job.tree, source.job.request.pillarenv.is_some());
    // Without a `pillarenv`, the job gets every environment of the other parts.
    let mut candidates = parts.iter().filter(|part| is_named || part.follows_job).peekable();
    if candidates.peek().is_none() || (is_named && tree.has_environment(environment)?) {
        return Ok(true);
    }
    candidates.try_fold(false, |found, part| Ok(found || tree.has_environment(&part.outer_name(environment))?))
}
