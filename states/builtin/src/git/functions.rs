//! The `git` functions.

use brine_api::arguments::{AbsolutePath, Fields, Word};
use brine_api::function::{Function, acts, reads};
use brine_api::{Call, Context, ReadHandle, Result, WriteHandle, apply_state, fail};
use brine_host::download::shown;
use brine_host::program::Tool;
use brine_proto::{Map, Value, map};

use super::latest::references;
use super::{Cloned, Origin, config, git, is_repository, with_identity, within};

pub(super) const FUNCTIONS: &[Function] = &[
    reads("git.version", "", "The release of git.", |context, _| {
        let host = ReadHandle::new(context);
        Ok(host.query(git(&host, None)?.with(["--version"]))?.split_whitespace().nth(2).into())
    }),
    reads("git.revision", "cwd, rev='HEAD', short=False, user=None", "The hash of a commit.", |context, call| {
        let length = if call.flag("short", false) { "--short" } else { "--verify" };
        text(context, call, &["rev-parse", length, &rev(call)?])
    }),
    reads("git.current_branch", "cwd, user=None", "The branch that is checked out, or `HEAD`.", |context, call| {
        text(context, call, &["rev-parse", "--abbrev-ref", "HEAD"])
    }),
    reads("git.describe", "cwd, rev='HEAD', user=None", "A commit, named after the nearest tag.", |context, call| {
        text(context, call, &["describe", "--always", &rev(call)?])
    }),
    reads(
        "git.list_branches",
        "cwd, remote=False, user=None",
        "The local branches, or the remotes'.",
        |context, call| names(context, call, if call.flag("remote", false) { "refs/remotes/" } else { "refs/heads/" }),
    ),
    reads("git.list_tags", "cwd, user=None", "The tags.", |context, call| names(context, call, "refs/tags/")),
    reads(
        "git.remotes",
        "cwd, user=None",
        "The `fetch` and `push` addresses of each remote, without passwords.",
        |context, call| remotes(context, call).map(Value::Map),
    ),
    reads("git.remote_get", "cwd, remote='origin', user=None", "The same for one remote.", |context, call| {
        let name = call.optional_text("remote")?.unwrap_or_else(|| "origin".into());
        let Some(found) = remotes(context, call)?.remove(&name) else { fail!("the repository has no remote `{name}`") };
        Ok(found)
    }),
    reads("git.status", "cwd, user=None", "The files that are `modified`, `new`, `deleted` and `untracked`.", status),
    reads(
        "git.config_get",
        "key, cwd=None, user=None, *, global=False, all=False",
        "The last value of a key of git's configuration, or `all` of them. `None` if it is not set.",
        config_get,
    ),
    acts(
        "git.config_set",
        "key, value=None, multivar=None, cwd=None, user=None, *, global=False",
        "Does what the state `git.config_set` does, and returns the key's values.",
        |context, call| {
            apply_state::<config::Set>(context, call, &config::state_arguments(call)?)?;
            Ok(config::values(&ReadHandle::new(context), call)?.into())
        },
    ),
    acts(
        "git.ls_remote",
        "cwd=None, remote='origin', ref=None, *, user=None, identity=None, https_user=None, https_pass=None",
        "The hash of each reference of a remote, which may be an address.",
        ls_remote,
    ),
    acts(
        "git.clone",
        "cwd, url, name=None, *, user=None, identity=None, https_user=None, https_pass=None",
        "Does what `git.cloned` does, in `cwd` or in its folder `name`. It fails if another repository is there.",
        clone,
    ),
    acts(
        "git.checkout",
        "cwd, rev=None, force=False, opts='', *, user=None",
        "Runs `git checkout`, and returns what it prints. It needs `rev` or `opts`.",
        |context, call| {
            if call.get("rev").is_none() && call.optional_text("opts")?.is_none_or(|opts| opts.trim().is_empty()) {
                fail!("`git.checkout` needs `rev` or `opts`");
            }
            run(context, call, "checkout", "rev").map(Value::Str)
        },
    ),
    acts(
        "git.pull",
        "cwd, opts='', *, user=None, identity=None",
        "Runs `git pull`, and returns what it prints.",
        |context, call| run(context, call, "pull", "").map(Value::Str),
    ),
    acts(
        "git.fetch",
        "cwd, remote=None, force=False, *, opts='', user=None, identity=None",
        "Runs `git fetch`, and returns the `new branches`, `new tags`, `updated branches` and `updated tags`.",
        fetch,
    ),
];

fn repository(host: &ReadHandle, call: &Call) -> Result<Tool> {
    let (git, folder) = (
        git(host, call.parsed::<Option<Word>>("user")?.as_ref())?,
        host.inspect(&call.parsed::<AbsolutePath>("cwd")?)?,
    );
    folder.existing()?;
    Ok(with_identity(within(&git, &folder), &call.parsed::<Vec<AbsolutePath>>("identity")?))
}

fn rev(call: &Call) -> Result<String> {
    Ok(call.parsed::<Option<Word>>("rev")?.as_deref().unwrap_or("HEAD").to_owned())
}

fn query(context: &Context, call: &Call, arguments: &[&str]) -> Result<String> {
    let host = ReadHandle::new(context);
    host.query(repository(&host, call)?.with(arguments))
}

fn text(context: &Context, call: &Call, arguments: &[&str]) -> Result<Value> {
    Ok(query(context, call, arguments)?.trim_end().into())
}

fn names(context: &Context, call: &Call, prefix: &str) -> Result<Value> {
    Ok(query(context, call, &["for-each-ref", "--format=%(refname:strip=2)", prefix])?.lines().collect())
}

fn remotes(context: &Context, call: &Call) -> Result<Map> {
    let mut remotes = Map::new();
    for (name, rest) in query(context, call, &["remote", "--verbose"])?.lines().filter_map(|line| line.split_once('\t'))
    {
        for purpose in ["fetch", "push"] {
            if let Some((address, _)) = rest.rsplit_once(&format!(" ({purpose})")) {
                remotes.merge(map! {name => map! {purpose => shown(address)}});
            }
        }
    }
    Ok(remotes)
}

fn append(lists: &mut Map, key: &str, item: &str) {
    let mut items = lists.get(key).map_or_else(Vec::new, |items| items.one_or_many().to_vec());
    items.push(item.into());
    lists.insert(key, items);
}

fn status(context: &Context, call: &Call) -> Result<Value> {
    let mut files = Map::new();
    let listing = query(context, call, &["status", "-z", "--porcelain", "--no-renames"])?;
    for (code, name) in listing.split('\0').filter_map(|entry| entry.split_at_checked(3)) {
        let kind = match code.trim() {
            "M" | "MM" => "modified",
            "A" | "AM" => "new",
            "D" => "deleted",
            "??" => "untracked",
            other => other,
        };
        append(&mut files, kind, name);
    }
    Ok(files.into())
}

fn config_get(context: &Context, call: &Call) -> Result<Value> {
    let mut values = config::values(&ReadHandle::new(context), call)?;
    Ok(if call.flag("all", false) && !values.is_empty() { values.into() } else { values.pop().into() })
}

fn clone(context: &Context, call: &Call) -> Result<Value> {
    let (host, mut target) = (ReadHandle::new(context), call.parsed::<AbsolutePath>("cwd")?.to_path_buf());
    target.extend(call.optional_text("name")?);
    let folder = host.inspect(&target)?;
    if is_repository(&host, &folder) {
        let git = within(&git(&host, call.parsed::<Option<Word>>("user")?.as_ref())?, &folder);
        let origin = host.probe(git.with(["config", "--get", "remote.origin.url"]))?.stdout_text();
        let (origin, wanted) = (shown(origin.trim()), shown(&call.text("url")?));
        let plain =
            |address: &str| address.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/').to_owned();
        if plain(&origin) != plain(&wanted) {
            let found = if origin.is_empty() {
                "a repository without an origin".into()
            } else {
                format!("a clone of {origin}")
            };
            fail!("cannot clone {wanted} into {}: it holds {found}", target.display());
        }
    }
    let mut arguments = call.renamed(&[("name", "target"), ("cwd", "target"), ("url", "name")]);
    arguments.insert("target", target.display().to_string());
    apply_state::<Cloned>(context, call, &arguments).map(|_| true.into())
}

fn ls_remote(context: &Context, call: &Call) -> Result<Value> {
    let (host, mut arguments) = (ReadHandle::new(context), call.named.clone());
    let folder =
        call.parsed::<Option<AbsolutePath>>("cwd")?.map_or_else(|| "/".to_owned(), |folder| folder.to_string());
    arguments.extend([("name", call.optional_text("remote")?.unwrap_or_else(|| "origin".into())), ("target", folder)]);
    let origin = Origin::from_named(call.function, &arguments)?;
    let git = within(&origin.git(&host)?, &host.inspect(&origin.target)?);
    let command = origin.address(git.with(["ls-remote"]), "ls-remote").args(call.optional_text("ref")?);
    Ok(Value::Map(references(&host.query(command)?).into_iter().collect()))
}

/// Runs `verb` with the call's `force` and `opts`, and then the argument that `operand` names.
fn run(context: &Context, call: &Call, verb: &str, operand: &str) -> Result<String> {
    let host = WriteHandle::new(context);
    let options = crate::words::split(&call.optional_text("opts")?.unwrap_or_default())?;
    let command = repository(&host, call)?.with([verb]).arg_if(call.flag("force", false), "--force").args(options);
    let output = host.writer().run(&command.args(call.parsed::<Option<Word>>(operand)?.as_deref()))?;
    Ok((output.stdout_text() + &output.stderr_text()).trim_end().to_owned())
}

fn fetch(context: &Context, call: &Call) -> Result<Value> {
    let listed = || {
        let listing =
            query(context, call, &["for-each-ref", "--format=%(objectname) %(refname)", "refs/remotes", "refs/tags"]);
        listing.map(|listing| references(&listing))
    };
    let (before, mut changes) = (listed()?, Map::new());
    run(context, call, "fetch", "remote")?;
    for (name, new) in listed()?.iter().filter(|(name, new)| before.get(*name) != Some(new) && !name.ends_with("/HEAD"))
    {
        let branch = name.splitn(4, '/').last().unwrap_or(name);
        match (name.strip_prefix("refs/tags/"), before.get(name)) {
            (Some(tag), old) => append(&mut changes, if old.is_some() { "updated tags" } else { "new tags" }, tag),
            (None, None) => append(&mut changes, "new branches", branch),
            (None, Some(old)) => {
                changes.merge(map! {"updated branches" => map! {branch => map! {"old" => old, "new" => new}}})
            }
        }
    }
    Ok(changes.into())
}
