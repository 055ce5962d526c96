//! The `archive` functions.

use brine_api::arguments::{AbsolutePath, Word};
use brine_api::function::{Function, acts, in_environment};
use brine_api::source::{Hints, Source, Verification};
use brine_api::{Call, Context, ReadHandle, Result, WriteHandle, apply_state};
use brine_host::process::Command;
use brine_proto::{Value, map};

use super::members::{Archive, Format, Kind};
use super::options::Options;
use super::{Extracted, format_of};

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
        "Runs `tar OPTIONS TARFILE -C DEST SOURCES`, and returns the lines that it prints. An absolute source may be a glob.",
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
        tar = tar.arg(call.text("tarfile")?).option("-C", call.optional_text("dest")?).arg("--");
        Ok(tar.args(sources.iter().flat_map(|source| crate::file::paths_or_itself(context, source))))
    })
}
