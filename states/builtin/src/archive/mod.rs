//! Unpacking tar and zip archives.

mod compression;
mod functions;
mod members;
mod options;
mod pax;
mod unpack;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use brine_api::arguments::AbsolutePath;
use brine_api::files::{Ownership, Wanted};
use brine_api::source::{Hints, Source, Verification};
use brine_api::state::{Documented, Prefetched};
use brine_api::{Declared, Plan, ReadHandle, Resource, Result, State, Subject, arguments, fail};
use brine_host::checksum::Checksum;
use brine_host::files::{Action, Attributes};
use brine_host::path::{PathInfo, RealPath};
use brine_proto::{Digest, Map, Value, map};

use self::members::{Archive, Format, Kind};
use self::options::Options;
use self::unpack::{Progress, Remember, Unpack};
use crate::file::refuse_foreign_hard_link;

pub(crate) const SUBJECT: Subject = Subject {
    states: &[STATES],
    functions: &[functions::FUNCTIONS],
    traits: &[(
        "archive",
        brine_api::Traits { may_download: brine_api::source::has_web_source, ..brine_api::Traits::NONE },
    )],
};

const STATES: &[&dyn Documented] = &[&Declared::<Extracted>::new(
    "archive.extracted",
    "name: /opt, source: 'https://example.com/app-1.2.tar.gz', source_hash: 'https://example.com/SHA256SUMS'",
)
.by_position("source source_hash source_hash_name source_hash_update skip_files_list_verify skip_verify")];

const TRIMMED_LENGTH: usize = 100;

fn format_of(stated: Option<Format>, source: &Source) -> Result<Format> {
    let Some(format) = stated.or_else(|| Format::of_name(source.file_name())) else {
        fail!("the name of {source} does not tell its kind\nhint: give `archive_format`");
    };
    Ok(format)
}

arguments! {
    /// Unpacks a zip or a tar archive, plain or compressed with gzip, bzip2, xz, lzma or zstd, unless every member
    /// is there already. An archive is refused whole if a member would land outside the folder, or is a device.
    /// After a failure or a kill, the next run unpacks again, whatever `if_missing` finds.
    struct Extracted {
        /// The folder to unpack into. It is made if it is missing.
        name: AbsolutePath,
        /// The archive. Of a list, the first that exists.
        source: Vec<Source>,
        /// Its kind, if its name does not tell.
        archive_format: Option<Format>,
        /// Options as for `tar` or `unzip`. Brine knows `--strip-components`, `--no-same-owner`,
        /// `--no-same-permissions`, `--numeric-owner` and `-j`; for any other it has the host's `tar` read the archive.
        options: Option<String>,
        /// The password of a zip archive.
        password: Option<String>,
        /// Do nothing if this path exists.
        if_missing: Option<AbsolutePath>,
        /// Unpack on every run.
        overwrite: bool,
        /// Unpack again when the archive's digest is not the one that was last unpacked here.
        source_hash_update: bool,
        /// If that digest is unchanged, do not look at the members.
        skip_files_list_verify: bool,
        /// Remove what is in a member's place but of another kind.
        force: bool,
        /// Before unpacking, remove the archive's top-level paths.
        clean: bool,
        /// Before unpacking, empty the whole folder.
        clean_parent: bool,
        /// Refuse an archive that does not hold exactly one folder at its top.
        enforce_toplevel: bool = true,
        /// Take modes from a zip archive.
        extract_perms: bool = true,
        ownership: Ownership,
        /// Give this path and what it holds to `user` and `group`, instead of the archive's top-level paths.
        enforce_ownership_on: Option<AbsolutePath>,
        /// List at most this many members in the result; `True` means 100.
        trim_output: Value,
        verification: Verification,
    }
}

struct Survey {
    root: PathInfo,
    archive: Archive,
    owner: Wanted,
    /// The paths that `user` and `group` apply to.
    owned: Vec<RealPath>,
    /// Empty if nothing is to be unpacked.
    members: Vec<PathBuf>,
    removals: Vec<RealPath>,
    misowned: Vec<RealPath>,
    record: Option<Remember>,
    note: Note,
}

/// What goes into the [`Progress`] note, and what was in it.
struct Note {
    path: PathBuf,
    made_earlier: BTreeSet<PathBuf>,
    new_folders: BTreeSet<PathBuf>,
}

enum Facts {
    Settled(String),
    Surveyed(Box<Survey>),
}

impl Extracted {
    fn record_path(&self, host: &ReadHandle, source: &Source) -> PathBuf {
        let key = Digest::of(format!("{}\0{}", self.name, source.url).as_bytes());
        host.context.job.settings.data_dir.join("extracted").join(key.to_string())
    }

    /// The members and the folders that they imply, with every check that needs no look at the target.
    fn layout(&self, host: &ReadHandle, archive: &Archive) -> Result<BTreeMap<PathBuf, Kind>> {
        let mut layout = BTreeMap::new();
        for (path, kind) in archive.list(host)? {
            for folder in path.ancestors().skip(1).filter(|folder| *folder != Path::new("")) {
                if *layout.entry(folder.to_owned()).or_insert(Kind::Folder) != Kind::Folder {
                    fail!("the member {} lies behind {}, which is not a folder", path.display(), folder.display());
                }
            }
            if let Kind::HardLink(original) = &kind
                && layout.get(original).is_none_or(|original| *original == Kind::Folder)
            {
                fail!("the member {} is a hard link to something that the archive does not hold", path.display());
            }
            if layout
                .insert(path.clone(), kind.clone())
                .is_some_and(|earlier| (earlier == Kind::Folder) != (kind == Kind::Folder))
            {
                fail!("the archive has {} both as a folder and as something else", path.display());
            }
        }
        let top: Vec<_> = layout.iter().filter(|(path, _)| path.components().count() == 1).collect();
        if self.enforce_toplevel && !matches!(top[..], [] | [(_, Kind::Folder)]) {
            fail!(
                "the archive does not hold exactly one folder at its top\nhint: `enforce_toplevel: False` allows that"
            );
        }
        Ok(layout)
    }

    /// Whether a member is missing, and what stands in a member's place.
    fn compare(host: &ReadHandle, root: &PathInfo, layout: &BTreeMap<PathBuf, Kind>) -> Result<(bool, Vec<RealPath>)> {
        let (mut incomplete, mut obstacles) = (false, Vec::<RealPath>::new());
        for (relative, kind) in layout {
            let path_info = host.inspect_below(root.path.below(relative))?;
            let fits = match kind {
                Kind::Folder => path_info.is_folder(),
                Kind::Link(_) => path_info.is_link(),
                Kind::File => path_info.is_file(),
                Kind::HardLink(_) | Kind::FileOrLink => path_info.is_file() || path_info.is_link(),
            };
            incomplete |= !fits;
            if !fits
                && path_info.entry.is_some()
                && !obstacles.last().is_some_and(|last| path_info.path.starts_with(last))
            {
                obstacles.push(path_info.path);
            }
        }
        Ok((incomplete, obstacles))
    }

    fn misowned(host: &ReadHandle, owner: &Wanted, owned: &[RealPath], removals: &[RealPath]) -> Result<Vec<RealPath>> {
        let mut misowned = Vec::new();
        let stays = |path: &RealPath| !removals.iter().any(|removed| path.starts_with(removed));
        for top in owned.iter().filter(|top| stays(top) && owner.attributes != Attributes::default()) {
            let path_info = host.inspect_below(top.clone())?;
            if path_info.entry.is_some() && !owner.differences(path_info.entry.as_ref()).is_empty() {
                misowned.push(top.clone());
            }
            if path_info.is_folder() {
                host.walk(top, |visited| {
                    if stays(visited.path) && !owner.differences(Some(visited.entry)).is_empty() {
                        refuse_foreign_hard_link(host, &visited)?;
                        misowned.push(visited.path.clone());
                    }
                    Ok(true)
                })?;
            }
        }
        Ok(misowned)
    }

    fn note_path(&self, host: &ReadHandle) -> PathBuf {
        let key = Digest::of(format!("{}\0{}", self.name, host.state_id()).as_bytes());
        host.context.job.settings.data_dir.join("extracted").join(format!("{key}.unfinished"))
    }

    /// `unfinished` has the folders that an interrupted attempt made.
    fn survey(&self, host: &ReadHandle, unfinished: Option<&BTreeSet<PathBuf>>, trust_cache: bool) -> Result<Facts> {
        let (root, owner) = (host.inspect(&self.name)?, self.ownership.look_up(host)?);
        if root.entry.is_some() && !root.is_folder() {
            fail!("{} is not a folder", self.name);
        }
        let recorded = |source| {
            Ok::<_, brine_api::Error>(
                host.read_system_file(self.record_path(host, source))?.as_deref().and_then(Checksum::parse),
            )
        };
        if self.skip_files_list_verify && root.is_folder() && !self.overwrite && unfinished.is_none() {
            let stated = self.verification.checksum(host, &self.source[0], None)?;
            if stated.is_some() && stated == recorded(&self.source[0])? {
                return Ok(Facts::Settled(format!("{} was already unpacked into {}", self.source[0], self.name)));
            }
        }
        let fetched = self.verification.fetch(host, &self.source, Hints { destination: None, trust_cache })?;
        let format = format_of(self.archive_format, &fetched.source)?;
        let mut record = None;
        if self.source_hash_update || self.skip_files_list_verify {
            let checksum = match self.verification.checksum(host, &fetched.source, None)? {
                Some(stated) => stated,
                None => Checksum::of(host, &fetched.content, "sha256")?,
            };
            let outdated = recorded(&fetched.source)?.as_ref() != Some(&checksum);
            record = outdated.then(|| Remember { path: self.record_path(host, &fetched.source), checksum });
        }
        let mut options = Options::parse(self.options.as_deref().unwrap_or_default(), format)?;
        options.takes_modes = format == Format::Tar || self.extract_perms;
        let archive = Archive {
            name: fetched.source.to_string(),
            content: fetched.content,
            format,
            options,
            password: self.password.clone(),
        };
        let layout = self.layout(host, &archive)?;
        let top: BTreeSet<_> =
            layout.keys().filter_map(|path| path.components().next()).map(|top| root.path.below(top)).collect();
        let (incomplete, mut removals) = Self::compare(host, &root, &layout)?;
        let unpacks =
            incomplete || unfinished.is_some() || self.overwrite || (self.source_hash_update && record.is_some());
        let made_earlier = unfinished.cloned().unwrap_or_default();
        let mut new_folders = made_earlier.clone();
        if unpacks {
            archive.verify(host)?;
            let folders = layout.iter().filter(|(_, kind)| **kind == Kind::Folder).map(|(path, _)| path);
            let is_cleaned = self.clean || self.clean_parent;
            new_folders.extend(folders.filter(|path| is_cleaned || !host.exists(root.path.below(path))).cloned());
        }
        if unpacks && (self.clean || self.clean_parent) {
            let present =
                host.list(&root.path)?.into_iter().filter_map(|path| Some(root.path.below(path.file_name()?)));
            removals = present.filter(|path| self.clean_parent || top.contains(path)).collect();
        } else if let Some(obstacle) = removals.first().filter(|_| !self.force) {
            fail!("{} is in the way of a member of another kind\nhint: `force` removes it", obstacle.display());
        }
        if let Some(path) =
            archive.content.path().filter(|path| removals.iter().any(|removed| path.starts_with(removed)))
        {
            fail!("cleaning would remove the archive {} itself", path.display());
        }
        let owned = match &self.enforce_ownership_on {
            Some(path) => vec![root.path.below(path.strip_prefix(&*self.name).unwrap_or(path))],
            None => top.into_iter().collect(),
        };
        let misowned = Self::misowned(host, &owner, &owned, &removals)?;
        let members = if unpacks { layout.into_keys().collect() } else { Vec::new() };
        let note = Note { path: self.note_path(host), made_earlier, new_folders };
        Ok(Facts::Surveyed(Box::new(Survey { root, archive, owner, owned, members, removals, misowned, record, note })))
    }

    fn listed(&self, members: &[PathBuf]) -> Vec<String> {
        let limit = match self.trim_output {
            Value::Bool(true) => TRIMMED_LENGTH,
            Value::Int(limit @ 1..) => limit as usize,
            _ => usize::MAX,
        };
        let mut listed: Vec<_> = members.iter().take(limit).map(|path| path.display().to_string()).collect();
        listed.extend((members.len() > limit).then(|| format!("and {} more", members.len() - limit)));
        listed
    }
}

impl State for Extracted {
    type Facts = Facts;
    const INERT: &[&str] = &["list_options", "use_cmd_unzip"];

    fn validate(&self, _: &[String]) -> Result<()> {
        match () {
            () if self.source.is_empty() => fail!("`archive.extracted` needs the argument `source`"),
            () if self.clean && self.clean_parent => fail!("only one of `clean` and `clean_parent` may be on"),
            () if self.clean_parent && self.name.parent().is_none() => fail!("refusing to clean /"),
            () if self.enforce_ownership_on.as_ref().is_some_and(|path| !path.starts_with(&*self.name)) => {
                fail!("`enforce_ownership_on` must lie within {}", self.name)
            }
            () => Ok(()),
        }
    }

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check_inputs(&self, host: &ReadHandle) -> Vec<Result<()>> {
        vec![host.fetch_from_tree(&self.source).map(drop)]
    }

    fn prefetch(&self, host: &ReadHandle) -> Result<Prefetched> {
        let is_settled = self.if_missing.as_ref().is_some_and(|path| host.exists(&**path))
            || (self.skip_files_list_verify && host.exists(&*self.name));
        if is_settled { Ok(Prefetched::Done) } else { self.verification.prefetch(host, &self.source, None) }
    }

    fn check(&self, host: &ReadHandle) -> Result<Facts> {
        let unfinished = Progress::unfinished(host, &self.note_path(host))?;
        if let Some(marker) = self.if_missing.as_ref().filter(|marker| unfinished.is_none() && host.exists(&***marker))
        {
            return Ok(Facts::Settled(format!("{marker} exists")));
        }
        // Without a digest, an earlier download may be out of date or damaged. It is used only to show that no member
        // is missing.
        if self.verification.skip_verify
            && !(self.verification.use_etag || self.source_hash_update || self.overwrite)
            && self.source.iter().any(|source| host.has_cached(&source.url))
            && let Ok(facts) = self.survey(host, unfinished.as_ref(), true)
            && !matches!(&facts, Facts::Surveyed(survey) if !survey.members.is_empty())
        {
            return Ok(facts);
        }
        self.survey(host, unfinished.as_ref(), false)
    }

    fn plan(&self, facts: Facts) -> Result<Plan> {
        let Survey { root, archive, owner, owned, members, removals, misowned, record, note } = match facts {
            Facts::Settled(reason) => return Ok(Plan::nothing(reason)),
            Facts::Surveyed(survey) => *survey,
        };
        let mut plan = Plan::new(format_args!("The content of {} in {}", archive.name, self.name), "updated");
        if !members.is_empty() {
            plan.add(Progress::Begin(note.path.clone(), note.new_folders), Map::new());
        }
        for path in removals {
            plan.add(path.change(Action::Remove), map! {"removed" => vec![path.text()]});
        }
        for path in misowned {
            plan.add(path.change(Action::SetAttributes(owner.attributes)), map! {"updated ownership" => true});
        }
        if root.entry.is_none() {
            plan.make_parents(&root, true, Attributes::default())?;
            plan.add(
                root.path.change(Action::MakeFolder(owner.attributes)),
                map! {"directories_created" => vec![root.path.text()]},
            );
        }
        if !members.is_empty() {
            let changes = map! {"extracted_files" => self.listed(&members)};
            plan.add(
                Unpack { archive, root: root.path, owner: owner.attributes, owned, made_earlier: note.made_earlier },
                changes,
            );
            if let Some(record) = record {
                plan.add(record, Map::new());
            }
            plan.add(Progress::End(note.path), Map::new());
        }
        Ok(plan.acting_every_time(self.overwrite))
    }
}
