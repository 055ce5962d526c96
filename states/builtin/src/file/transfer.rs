//! Sending files to the master, and taking files that come with a job.

use std::path::{Component, Path};

use brine_api::arguments::AbsolutePath;
use brine_api::function::{Function, acts};
use brine_api::{Call, Context, Error, Plan, Result, WriteHandle, fail};
use brine_host::content::{Content, scratch_copy};
use brine_host::files::{Action, Attributes};
use brine_host::system;
use brine_proto::{Map, Value, glob};

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "cp.recv",
        "files, dest, modes=None",
        "What `salt-cp` calls. `files` has the contents by their relative paths, which lie below `dest` if that is a \
         folder or ends in `/`. Otherwise `dest` is the path of the one file. A file that exists keeps its owner, \
         and also its mode unless `modes` has a number for its path.",
        receive,
    ),
    acts(
        "cp.push",
        "path, keep_symlinks=False, upload_path=None, remove_source=False",
        "Sends a file to the master, if that has `file_recv` set. It is kept under its real path, under the path as \
         given with `keep_symlinks`, or under `upload_path`.",
        |context, call| push(context, call, &call.parsed::<AbsolutePath>("path")?, call.optional_text("upload_path")?),
    ),
    acts(
        "cp.push_dir",
        "path, glob=None, upload_path=None",
        "Does what `cp.push` does for each regular file below a folder, or for those whose name matches `glob`. \
         `upload_path` takes the place of the folder. It follows no link in the folder, and fails if there is no file.",
        push_folder,
    ),
];

fn push_folder(context: &Context, call: &Call) -> Result<Value> {
    let (host, given) = (WriteHandle::new(context), call.parsed::<AbsolutePath>("path")?);
    let (folder, pattern, upload_path) =
        (host.inspect(&given)?, call.optional_text("glob")?, call.optional_text("upload_path")?);
    if !folder.is_folder() {
        return push(context, call, &given, upload_path);
    }
    let mut files = Vec::new();
    host.walk(&folder.path, |found| {
        let name = found.path.file_name().unwrap_or_default().to_string_lossy();
        if found.entry.is_file() && pattern.as_ref().is_none_or(|pattern| glob::matches(pattern, &name)) {
            files.push(found.path.to_path_buf());
        }
        Ok(true)
    })?;
    if files.is_empty() {
        fail!("{given} holds no file{}", pattern.map(|pattern| format!(" that matches {pattern}")).unwrap_or_default());
    }
    files.sort();
    for file in files {
        let within = file.strip_prefix(&*folder.path).unwrap_or(&file).display();
        push(context, call, &file, upload_path.as_ref().map(|root| format!("{root}/{within}")))?;
    }
    Ok(true.into())
}

fn push(context: &Context, call: &Call, file: &Path, upload_path: Option<String>) -> Result<Value> {
    let (host, given) = (WriteHandle::new(context), file.display());
    let found = host.inspect(file)?;
    let before = found.existing()?;
    if !found.is_file() {
        fail!("{given} is not a regular file");
    }
    let keeps_links = call.flag("keep_symlinks", false);
    let own = if keeps_links { given.to_string() } else { found.path.text() };
    let path = upload_path.unwrap_or(own);
    let path: Vec<&str> = path.split('/').filter(|part| !["", "."].contains(part)).collect();

    let mut content = Content::Local(found.path.clone());
    // Files below /proc and /sys do not tell their size.
    if before.size <= 4096 {
        content = Content::Temporary(scratch_copy(&host, &content.load()?.into_owned().into(), None, "")?.into());
    }
    let length = content.open()?.1;
    let sent = context.job.services.push(&content.open_file()?, length, &path.join("/"));
    sent.map_err(|cause| Error::cannot("send", file, cause))?;
    if call.flag("remove_source", false) {
        let after = host.inspect(file)?.entry;
        if after
            .is_none_or(|after| (after.ino, after.size, after.modified()) != (before.ino, length, before.modified()))
        {
            fail!("{given} was sent, but has changed since, so it was not removed");
        }
        host.writer().remove(&if keeps_links { host.inspect_link(file)?.path } else { found.path })?;
    }
    Ok(true.into())
}

/// Makes the folders above the file that are missing.
pub(crate) fn write_with_folders(host: &WriteHandle, path: &Path, content: Vec<u8>, mode: Option<u32>) -> Result<()> {
    let missing: Vec<&Path> = path.ancestors().skip(1).take_while(|folder| !system::exists(folder)).collect();
    for folder in missing.into_iter().rev() {
        host.writer().make_folder(&host.inspect(folder)?.path, Attributes::default())?;
    }
    let change =
        host.inspect(path)?.path.change(Action::Write(content.into(), Attributes { mode, ..Attributes::default() }));
    Plan::new("", "").with(change, Map::new()).carry_out(host).map(drop)
}

fn receive(context: &Context, call: &Call) -> Result<Value> {
    let (files, destination) = (call.parsed::<Map>("files")?, call.parsed::<AbsolutePath>("dest")?);
    let is_folder = system::is_dir(&*destination) || call.text("dest")?.ends_with('/');
    if !is_folder && (files.len() != 1 || files.keys().any(|name| name.to_string().contains('/'))) {
        fail!(
            "{} is no folder, so it can take only one file\nhint: end it with `/` to make the folder",
            destination.display()
        );
    }
    let mut written = Map::new();
    for (name, content) in &files {
        let name = name.to_string();
        let is_below = Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)));
        let Some(content) = content.as_bytes().filter(|_| is_below) else {
            fail!("`{name}` must be a relative path with a file's content")
        };
        let path = if is_folder { destination.join(&name) } else { destination.to_path_buf() };
        let mode = call.get("modes").and_then(|modes| modes.get(&name)?.as_int()).map(|mode| mode as u32 & 0o777);
        write_with_folders(&WriteHandle::new(context), &path, content.to_vec(), mode)?;
        written.insert(path.display().to_string(), true);
    }
    Ok(written.into())
}
