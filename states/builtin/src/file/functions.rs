//! Files, for templates, `module.run` and operators.

use std::path::{Path, PathBuf};

use brine_api::arguments::{AbsolutePath, Fields};
use brine_api::function::{Function, acts, computes, in_environment, reads};
use brine_api::source::{Hints, Source, Variables, Verification};
use brine_api::text::regex_error;
use brine_api::{Call, Context, Error, Plan, ReadHandle, Result, WriteHandle, apply_state};
use brine_host::checksum::Checksum;
use brine_host::content::Content;
use brine_host::files::{Action, Attributes, Mode};
use brine_host::path::PathInfo;
use brine_host::stat::FileStat;
use brine_host::{accounts, system};
use brine_proto::{Map, Value, map};
use brine_render::python_regex::{Flags, Regex};

use super::find::kind_of;
use super::{Copy, Directory, Replace, Touch};

pub(super) const FUNCTIONS: &[Function] = &[
    computes("file.basename", "path", "What follows the last slash.", |_, call| {
        Ok(call.text("path")?.rsplit('/').next().into())
    }),
    computes("file.dirname", "path", "What precedes the last slash.", |_, call| {
        let path = call.text("path")?;
        let head = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
        Ok(Some(head.trim_end_matches('/')).filter(|head| !head.is_empty()).unwrap_or(head).into())
    }),
    computes("file.join", "*args", "Joins the parts of a path. An absolute part starts it afresh.", |_, call| {
        Ok(call.rest.iter().map(Value::to_string).collect::<PathBuf>().display().to_string().into())
    }),
    computes("file.normpath", "path", "The path without `.`, `..` and doubled slashes.", |_, call| {
        Ok(normalized(&call.text("path")?).into())
    }),
    reads("file.file_exists", "path", "Whether the path leads to a regular file.", |_, call| {
        Ok(system::is_file(loose(call)?).into())
    }),
    reads("file.directory_exists", "path", "Whether the path leads to a folder.", |_, call| {
        Ok(system::is_dir(loose(call)?).into())
    }),
    reads("file.is_link", "path", "Whether the path is a symbolic link.", |_, call| {
        Ok(system::link_stat(loose(call)?).is_ok_and(|found| found.is_symlink()).into())
    }),
    reads("file.readlink", "path, canonicalize=False", "The target of a link.", |context, call| {
        let (host, path) = (ReadHandle::new(context), absolute(call, "path")?);
        let target = if call.flag("canonicalize", false) {
            host.inspect(&path)?.path.to_path_buf()
        } else {
            host.link_target(&path)?
        };
        Ok(target.display().to_string().into())
    }),
    reads("file.readdir", "path", "The names in a folder, after `.` and `..`.", |context, call| {
        let paths = ReadHandle::new(context).list(existing(context, call)?.0.path)?;
        let names = paths.iter().filter_map(|path| path.file_name()).map(|name| name.display().to_string());
        Ok([".".to_owned(), "..".to_owned()].into_iter().chain(names).collect())
    }),
    reads("file.read", "path, binary=False", "The content of a file.", |context, call| {
        Ok(Value::from_bytes(Content::Local(existing(context, call)?.0.path).load()?.into_owned()))
    }),
    reads(
        "file.stats",
        "path, hash_type=None, follow_symlinks=True",
        "The type, owner, mode, size and times of a path.",
        stats,
    ),
    reads("file.get_mode", "path, follow_symlinks=True", "The mode of a path.", |context, call| {
        Ok(Mode(existing(context, call)?.1.mode & 0o7777).to_string().into())
    }),
    reads("file.get_user", "path, follow_symlinks=True", "The owner of a path.", |context, call| {
        Ok(accounts::user_name(existing(context, call)?.1.uid).into())
    }),
    reads("file.get_group", "path, follow_symlinks=True", "The group of a path.", |context, call| {
        Ok(accounts::group_name(existing(context, call)?.1.gid).into())
    }),
    reads("file.get_hash", "path, form='sha256'", "The digest of a file.", |context, call| {
        Ok(digest(context, call, &call.optional_text("form")?.unwrap_or_else(|| "sha256".into()))?.into())
    }),
    reads("file.check_hash", "path, file_hash", "Whether a file has the digest.", |context, call| {
        let wanted =
            Checksum::parse(&call.text("file_hash")?).ok_or_else(|| call.wrong_type("file_hash", "a digest"))?;
        Ok((digest(context, call, wanted.algorithm)? == wanted.hex).into())
    }),
    reads("file.contains", "path, text", "Whether a file exists and holds the text.", |context, call| {
        let file = ReadHandle::new(context).text_file(loose(call)?)?;
        Ok((file.exists() && file.text.contains(call.text("text")?.trim())).into())
    }),
    reads(
        "file.contains_regex",
        "path, regex, lchar=''",
        "Whether a line matches, after `lchar` is stripped from its start.",
        |context, call| {
            let (regex, strip) = (
                Regex::new(&call.text("regex")?, Flags::default()).map_err(regex_error)?,
                call.optional_text("lchar")?.unwrap_or_default(),
            );
            let text = ReadHandle::new(context).text_file(loose(call)?)?.text;
            let found = text
                .lines()
                .map(|line| regex.is_match(line.trim_start_matches(|c| strip.contains(c))))
                .find(|found| *found != Ok(false));
            Ok(found.transpose().map_err(regex_error)?.is_some().into())
        },
    ),
    reads(
        "file.search",
        "path, pattern, flags=8, bufsize=1, ignore_if_missing=False, multiline=False",
        "Whether a file matches a regular expression.",
        search,
    ),
    reads(
        "file.grep",
        "path, pattern, *opts",
        "Runs `grep` with the options `opts` on a path or a glob. Returns its `retcode`, `stdout` and `stderr`.",
        grep,
    ),
    reads(
        "file.find",
        "path, *args, **kwargs",
        "The paths at or below `path`, which may be a glob, that pass the tests `name`, `iname`, `regex`, \
         `iregex`, `type`, `owner`, `group`, `size`, `mtime`, `grep`, `mindepth` and `maxdepth`. `print` chooses \
         among `path`, `name`, `type`, `size`, `mode`, `user`, `group` and `mtime`.",
        super::find::find,
    ),
    acts(
        "file.touch",
        "name, atime=None, mtime=None",
        "Makes an empty file, or sets a path's times.",
        |context, call| apply_state::<Touch>(context, call, &call.named).map(|_| true.into()),
    ),
    acts(
        "file.mkdir",
        "dir_path, user=None, group=None, mode=None",
        "Makes a folder, and those above it.",
        |context, call| make_folder(context, call, &absolute(call, "dir_path")?),
    ),
    acts(
        "file.makedirs",
        "path, user=None, group=None, mode=None",
        "Makes the folders above a path.",
        |context, call| {
            let path = absolute(call, "path")?;
            make_folder(
                context,
                call,
                path.parent().filter(|_| !call.value("path").to_string().ends_with('/')).unwrap_or(&path),
            )
        },
    ),
    acts("file.write", "path, *args, **kwargs", "Replaces a file's content with the given lines.", |context, call| {
        write(context, call, false)
    }),
    acts("file.append", "path, *args, **kwargs", "Adds lines to the end of a file.", |context, call| {
        write(context, call, true)
    }),
    acts(
        "file.remove",
        "path, **kwargs",
        "Removes a file, a link or a folder. Returns whether it was there.",
        |context, call| {
            let host = WriteHandle::new(context);
            let path_info = host.inspect_link(&absolute(call, "path")?)?;
            Ok(path_info.entry.map(|_| host.writer().remove(&path_info.path)).transpose()?.is_some().into())
        },
    ),
    acts("file.rename", "src, dst", "Moves a file or a link, replacing another at `dst`.", |context, call| {
        let host = WriteHandle::new(context);
        let (from, to) = (host.inspect_link(&absolute(call, "src")?)?, host.inspect_link(&absolute(call, "dst")?)?);
        refuse_folder(&to)?;
        host.writer().rename(&from.path, &to.path).map(|()| true.into())
    }),
    acts(
        "file.copy",
        "src, dst, recurse=False, remove_existing=False",
        "Copies a file, or with `recurse` a folder.",
        |context, call| {
            let host = ReadHandle::new(context);
            if !call.flag("recurse", false) {
                refuse_folder(&host.inspect(&absolute(call, "src")?)?)?;
            }
            if !call.flag("remove_existing", false) {
                refuse_folder(&host.inspect(&absolute(call, "dst")?)?)?;
            }
            let arguments =
                map! {"name" => call.text("dst")?, "source" => call.text("src")?, "force" => true, "preserve" => true};
            apply_state::<Copy>(context, call, &arguments).map(|_| true.into())
        },
    ),
    acts("file.symlink", "src, path, force=False", "Makes `path` a link to `src`.", |context, call| {
        let host = WriteHandle::new(context);
        let path_info = host.inspect_link(&absolute(call, "path")?)?;
        if path_info.entry.is_some()
            && !call.flag("force", false)
            && host.link_target(&path_info.path).ok() != Some(call.text("src")?.into())
        {
            return Err(Error::cannot("make the link", &path_info.path, "it exists"));
        }
        host.writer().link(&path_info.path, Path::new(&call.text("src")?), Attributes::default()).map(|()| true.into())
    }),
    acts("file.chown", "path, user, group", "Sets the owner and the group of a path.", |context, call| {
        let host = WriteHandle::new(context);
        let owner = brine_api::files::Ownership::from_named(call.function, &call.named)?.look_up(&host)?;
        host.writer().set_attributes(&existing(context, call)?.0.path, owner.attributes).map(|()| Value::Null)
    }),
    acts("file.set_mode", "path, mode", "Sets the mode of a path.", |context, call| {
        let mode: Mode = call.parsed("mode")?;
        WriteHandle::new(context)
            .writer()
            .set_attributes(&existing(context, call)?.0.path, Attributes::default().with_mode(Some(mode)))?;
        Ok(mode.to_string().into())
    }),
    acts(
        "file.replace",
        "path, pattern, repl, **kwargs",
        "Does what the state `file.replace` does, and returns the difference.",
        |context, call| {
            let mut arguments = call.named.clone();
            let path = arguments.remove("path");
            arguments.insert("name", path);
            Ok(apply_state::<Replace>(context, call, &arguments)?.remove("diff").unwrap_or_else(|| "".into()))
        },
    ),
    acts(
        "cp.get_file",
        "path, dest, saltenv=None, makedirs=False, gzip=None",
        "Copies a source to the host, and returns where it is.",
        get_file,
    ),
    acts(
        "cp.cache_file",
        "path, saltenv=None, source_hash=None, verify_ssl=True, use_etag=False",
        "The path of a copy of a source in Brine's cache, or false if there is no such source.",
        cache_file,
    ),
    acts(
        "cp.get_url",
        "path, dest='', saltenv=None, makedirs=False, source_hash=None",
        "Like `cp.get_file`. With an empty `dest` it is `cp.cache_file`, and with `None` it returns the content.",
        get_url,
    ),
    acts(
        "cp.get_template",
        "path, dest, template='jinja', saltenv=None, makedirs=False, **kwargs",
        "Like `cp.get_file`, but renders the source with the other arguments as variables.",
        get_file,
    ),
];

fn absolute(call: &Call, name: &str) -> Result<AbsolutePath> {
    call.parsed(name)
}

fn loose(call: &Call) -> Result<PathBuf> {
    Ok(accounts::expand_home(&call.optional_text("path")?.unwrap_or_default()))
}

fn existing(context: &Context, call: &Call) -> Result<(PathInfo, FileStat)> {
    let (host, path) = (ReadHandle::new(context), loose(call)?);
    let path_info = if call.flag("follow_symlinks", true) { host.inspect(&path) } else { host.inspect_link(&path) }?;
    let entry = path_info.existing()?.clone();
    Ok((path_info, entry))
}

fn refuse_folder(path_info: &PathInfo) -> Result<()> {
    if path_info.is_folder() { Err(Error::new(format!("{} is a folder", path_info.path.display()))) } else { Ok(()) }
}

fn normalized(path: &str) -> String {
    let (mut parts, is_absolute) = (Vec::new(), path.starts_with('/'));
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        if part == ".." && (is_absolute || parts.last().is_some_and(|last| *last != "..")) {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    Some(format!("{}{}", if is_absolute { "/" } else { "" }, parts.join("/")))
        .filter(|path| !path.is_empty())
        .unwrap_or_else(|| ".".into())
}

fn digest(context: &Context, call: &Call, algorithm: &str) -> Result<String> {
    let algorithm = Checksum::algorithm_named(algorithm)
        .ok_or_else(|| Error::new(format!("`{algorithm}` is not a known digest")))?;
    Ok(Checksum::of(&context.host, &Content::Local(existing(context, call)?.0.path), algorithm)?.hex)
}

fn stats(context: &Context, call: &Call) -> Result<Value> {
    let (path_info, entry) = existing(context, call)?;
    let mut stats = map! {
        "inode" => entry.ino, "uid" => entry.uid, "gid" => entry.gid,
        "user" => accounts::user_name(entry.uid), "group" => accounts::group_name(entry.gid),
        "atime" => entry.atime, "mtime" => entry.mtime, "ctime" => entry.ctime, "size" => entry.size,
        "mode" => Mode(entry.mode & 0o7777).to_string(), "type" => kind_of(&entry).1, "target" => path_info.path.text(),
    };
    if let Some(algorithm) = call.optional_text("hash_type")? {
        stats.insert("sum", digest(context, call, &algorithm)?);
    }
    Ok(stats.into())
}

fn search(context: &Context, call: &Call) -> Result<Value> {
    let file = ReadHandle::new(context).text_file(loose(call)?)?;
    if !call.flag("ignore_if_missing", false) {
        file.path_info.existing()?;
    }
    let mut flags = Flags::from_value(call.get("flags").unwrap_or(&"MULTILINE".into())).map_err(regex_error)?;
    flags.multiline |= call.flag("multiline", false);
    let search = |pattern: String| Regex::new(&pattern, flags)?.is_match(&file.text);
    Ok((file.exists() && search(call.text("pattern")?).map_err(regex_error)?).into())
}

fn grep(context: &Context, call: &Call) -> Result<Value> {
    let host = ReadHandle::new(context);
    let options = call.rest.iter().map(|option| option.to_string().trim().to_owned());
    let command = host.tool("grep")?.with(options).args(["-e", &call.text("pattern")?, "--"]).env("LC_ALL", "C.UTF-8");
    let output = host.probe(command.args(super::paths_or_itself(context, &loose(call)?.to_string_lossy())))?;
    if !output.succeeded() {
        context.mark_failed();
    }
    let (stdout, stderr) = (output.stdout_text(), output.stderr_text());
    Ok(map! {"pid" => output.pid, "retcode" => output.retcode(), "stdout" => stdout.trim_end(), "stderr" => stderr.trim_end()}.into())
}

fn make_folder(context: &Context, call: &Call, path: &Path) -> Result<Value> {
    if !system::is_dir(path) {
        let mut arguments = map! {"name" => path.display().to_string(), "makedirs" => true};
        arguments.extend(["user", "group", "mode"].map(|name| (name, call.value(name).clone())));
        apply_state::<Directory>(context, call, &arguments)?;
    }
    Ok(true.into())
}

fn write(context: &Context, call: &Call, appends: bool) -> Result<Value> {
    let host = WriteHandle::new(context);
    let given = call.get("args").map_or(&call.rest[..], Value::one_or_many);
    let path = absolute(call, "path")?;
    let change = if appends {
        let file = host.text_file(&*path)?;
        let mut lines = file.lines();
        lines.extend(given.iter().map(Value::to_string));
        file.write(&lines.text(), Attributes::default())?
    } else {
        let text: String = given.iter().map(|line| line.to_string() + "\n").collect();
        host.inspect(&path)?.path.change(Action::Write(text.into(), Attributes::default()))
    };
    Plan::new("", "").with(change, Map::new()).carry_out(&host)?;
    Ok(format!("Wrote {} lines to \"{path}\"", given.len()).into())
}

fn cache_file(context: &Context, call: &Call) -> Result<Value> {
    let context = &in_environment(context, call)?;
    let mut options = call.named.clone();
    options.insert("skip_verify", call.get("source_hash").is_none());
    let verification = Verification::from_named(call.function, &options)?;
    let copy = ReadHandle::new(context).cache_copy(&Source::new(&call.text("path")?)?, &verification)?;
    Ok(copy.map_or(false.into(), |path| path.display().to_string().into()))
}

fn get_url(context: &Context, call: &Call) -> Result<Value> {
    match call.given("dest") {
        Some(Value::Null) => {
            let host_context = &in_environment(context, call)?;
            let verification = Verification::by_hash(call.optional_text("source_hash")?.as_deref(), false)?;
            let found =
                verification.fetch_if_there(&ReadHandle::new(host_context), &Source::new(&call.text("path")?)?)?;
            found.map_or(Ok(false.into()), |content| Ok(Value::from_bytes(content.load()?.into_owned())))
        }
        Some(dest) if dest.is_truthy() => get_file(context, call),
        _ => cache_file(context, call),
    }
}

fn get_file(context: &Context, call: &Call) -> Result<Value> {
    let context = &in_environment(context, call)?;
    let (host, source, dest) = (WriteHandle::new(context), Source::new(&call.text("path")?)?, absolute(call, "dest")?);
    let engine = call.optional_text("template")?.unwrap_or_else(|| "jinja".into());
    let engine = Some(engine.as_str()).filter(|_| call.function == "cp.get_template");
    let variables = Variables::from_named(call.function, &call.named)?;
    let verification = Verification::by_hash(call.optional_text("source_hash")?.as_deref(), false)?;
    let content = verification.fetch(&host, std::slice::from_ref(&source), Hints::default())?.content;
    let content = variables.render_file(&host, engine, content, &source, call.named.clone())?;
    let into_folder = system::is_dir(&*dest) || call.text("dest")?.ends_with('/');
    let path_info = host.inspect(&if into_folder { dest.join(source.file_name()) } else { dest.to_path_buf() })?;
    let mut plan = Plan::new("", "");
    plan.make_parents(&path_info, call.flag("makedirs", false), Attributes::default())?;
    plan.with(path_info.path.change(Action::Write(content, Attributes::default())), Map::new()).carry_out(&host)?;
    Ok(path_info.path.text().into())
}
