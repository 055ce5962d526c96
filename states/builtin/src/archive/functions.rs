//! The `archive` functions.

use std::path::Path;

use brine_api::arguments::{AbsolutePath, Word};
use brine_api::function::{Function, acts, in_environment};
use brine_api::source::{Hints, Source, Verification};
use brine_api::{Call, Context, ReadHandle, Result, WriteHandle, apply_state};
use brine_host::process::Command;
use brine_proto::{Value, map};

use super::members::{Archive, Format, Kind};
use super::options::Options;
use super::{Extracted, format_of};
use crate::file::{paths_or_itself, paths_within};

pub(super) const FUNCTIONS: &[Function] = &[
    acts(
        "archive.list",
        "name, archive_format=None, *, strip_components=None, saltenv=None, source_hash=None",
        "The members of an archive, sorted. The name of a folder ends in a slash.",
        list,
    ),
    acts(
        "archive.unzip",
        "zip_file, dest, *, password=None, extract_perms=True",
        "Unpacks a zip archive over what is there, as `archive.extracted` does. Returns its members.",
        |context, call| {
            let mut arguments = call.renamed(&[("zip_file", "source"), ("dest", "name")]);
            arguments.extend(map! {"archive_format" => "zip", "overwrite" => true, "enforce_toplevel" => false});
            Ok(apply_state::<Extracted>(context, call, &arguments)?
                .remove("extracted_files")
                .unwrap_or(Value::List(Vec::new())))
        },
    ),
    acts(
        "archive.tar",
        "options, tarfile, sources=None, dest=None, cwd=None, *, runas=None",
        "Runs `tar OPTIONS TARFILE -C DEST SOURCES`, and returns the lines that it prints. A source may be a glob, \
         or an option such as `--exclude=NAME`.",
        tar,
    ),
    acts("archive.gzip", "sourcefile, *, runas=None, options=None", "Runs `gzip` on a file.", |context, call| {
        run(context, call, "gzip", |gzip| Ok(gzip.arg(call.parsed::<AbsolutePath>("sourcefile")?.as_os_str())))
    }),
    acts("archive.gunzip", "gzipfile, *, runas=None, options=None", "Runs `gunzip` on a file.", |context, call| {
        run(context, call, "gunzip", |gunzip| Ok(gunzip.arg(call.parsed::<AbsolutePath>("gzipfile")?.as_os_str())))
    }),
];

fn list(context: &Context, call: &Call) -> Result<Value> {
    let context = in_environment(context, call)?;
    let (host, source) = (ReadHandle::new(&context), call.parsed::<Source>("name")?);
    let format = format_of(call.parsed::<Option<Format>>("archive_format")?, &source)?;
    let verification = Verification::by_hash(call.optional_text("source_hash")?.as_deref(), false)?;
    let content = verification.fetch(&host, std::slice::from_ref(&source), Hints::default())?.content;
    let strip = call.parsed::<Option<u32>>("strip_components")?.unwrap_or(0) as usize;
    let options = Options { strip, ..Options::parse("", format)? };
    let members = Archive { name: source.to_string(), content, format, options, password: None }.list(&host)?;
    let name = |(path, kind): &(std::path::PathBuf, Kind)| {
        format!("{}{}", path.display(), if *kind == Kind::Folder { "/" } else { "" })
    };
    let mut names: Vec<String> = members.iter().map(name).collect();
    names.sort();
    Ok(names.into())
}

/// Runs a program with the call's `options`, and then what `complete` adds.
fn run(
    context: &Context,
    call: &Call,
    program: &str,
    complete: impl FnOnce(Command) -> Result<Command>,
) -> Result<Value> {
    let host = WriteHandle::new(context);
    let options = crate::words::split(&call.optional_text("options")?.unwrap_or_default())?;
    let tool = host.tool(program)?.run_as(&host, call.parsed::<Option<Word>>("runas")?.as_deref())?;
    let output = host.writer().run(&complete(tool.with(options))?)?;
    Ok((output.stdout_text() + &output.stderr_text()).lines().collect())
}

fn tar(context: &Context, call: &Call) -> Result<Value> {
    let mut sources = call.parsed::<Vec<String>>("sources")?;
    if let Some(listed) = call.value("sources").as_str() {
        sources = listed.split(',').map(|source| source.trim().to_owned()).collect();
    }
    run(context, call, "tar", |mut tar| {
        tar.cwd = call.parsed::<Option<AbsolutePath>>("cwd")?.map(|folder| folder.to_path_buf()).or(tar.cwd);
        let (dest, options) = (call.optional_text("dest")?, call.optional_text("options")?.unwrap_or_default());
        let folder = tar.cwd.as_deref().unwrap_or(Path::new(".")).join(dest.as_deref().unwrap_or_default());
        let paths = |source: &String| match source.chars().next() {
            Some('/') => paths_or_itself(context, source),
            // A relative name is then that of a member, which the files on the host say nothing about.
            _ if source.starts_with('-') || reads_archive(&options) => vec![source.into()],
            _ => paths_within(context, &folder, source),
        };
        Ok(tar.arg(call.text("tarfile")?).option("-C", dest.as_ref()).args(sources.iter().flat_map(paths)))
    })
}

/// Whether these options of tar's extract, list or delete members. The first word needs no dash.
fn reads_archive(options: &str) -> bool {
    options.split_whitespace().enumerate().any(|(index, word)| match word.strip_prefix("--") {
        Some(long) => ["extract", "get", "list", "delete"].contains(&long),
        None => {
            (index == 0 || word.starts_with('-'))
                && word.split(['C', 'I', 'T', 'X']).next().is_some_and(|letters| letters.contains(['x', 't']))
        }
    })
}
