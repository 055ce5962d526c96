//! Packages.

use brine_api::arguments::{Argument, Fields, Word};
use brine_api::function::{Function, acts, reads};
use brine_api::{
    Call, Change, Context, Error, Reach, ReadHandle, Report, Result, State, WriteHandle, apply_state, fail,
    parse_strictly,
};
use brine_host::packages::{Candidate, Freshness, Settings};
use brine_proto::{Map, Value};

use super::options::ManagerOptions;
use super::{Held, Installed, Latest, Purged, Removed, Unheld, UpToDate};

const SELECTION: &str = "name=None, pkgs=None, **kwargs";

pub(super) const FUNCTIONS: &[Function] = &[
    reads(
        "pkg.version",
        "*names, **kwargs",
        "The installed version of a package, empty if there is none. For several, a mapping.",
        |context, call| {
            let (host, names) = (ReadHandle::new(context), names(call)?);
            let (inventory, own) = (host.packages()?, host.local_package_names(names.iter().map(|name| &**name))?);
            Ok(per_name(&names, own.iter().map(|name| inventory.versions(name).join(","))))
        },
    ),
    reads(
        "pkg.latest_version",
        "*names, **kwargs",
        "The version that an install would give, empty if it is installed. It takes arguments such as `fromrepo`, and \
         refreshes the lists only with `refresh=True`, or if the host has none or dnf's have expired.",
        latest_version,
    ),
    reads("pkg.available_version", "*names, **kwargs", "The same as `pkg.latest_version`.", latest_version),
    reads(
        "pkg.upgrade_available",
        "name, **kwargs",
        "Whether `pkg.latest_version` gives a version.",
        |context, call| Ok(latest_version(context, call)?.is_truthy().into()),
    ),
    reads(
        "pkg.version_cmp",
        "pkg1, pkg2, ignore_epoch=False",
        "-1, 0 or 1, as the first version is older than, equal to or newer than the second.",
        |context, call| {
            let version = |name| {
                let version = call.text(name)?;
                Ok::<_, Error>(
                    version
                        .split_once(':')
                        .filter(|_| call.flag("ignore_epoch", false))
                        .map_or(&*version, |(_, rest)| rest)
                        .to_owned(),
                )
            };
            Ok((ReadHandle::new(context).package_manager()?.compare(&version("pkg1")?, &version("pkg2")?) as i32)
                .into())
        },
    ),
    reads("pkg.list_pkgs", "versions_as_list=False", "Every installed package and its version.", |context, call| {
        let shape = |versions: &Vec<String>| {
            if call.flag("versions_as_list", false) { Value::from(versions.clone()) } else { versions.join(",").into() }
        };
        Ok(ReadHandle::new(context)
            .packages()?
            .installed
            .iter()
            .map(|(name, versions)| (name, shape(versions)))
            .collect::<Map>()
            .into())
    }),
    reads("pkg.list_holds", "", "The packages that are held.", |context, _| {
        let host = ReadHandle::new(context);
        Ok(host.package_manager()?.held(&host)?.into_iter().collect())
    }),
    acts(
        "pkg.list_upgrades",
        "refresh=True, dist_upgrade=True",
        "Every package that can be upgraded, and its new version.",
        |context, call| {
            let (host, settings) = (WriteHandle::new(context), ManagerOptions::from_named(call.function, &Map::new())?);
            refresh(context, needed_freshness(call.flag("refresh", true)), true, &settings)?;
            Ok(host
                .package_manager()?
                .upgrades(&host, &settings, call.flag("dist_upgrade", true))?
                .into_iter()
                .filter(|(_, version)| !version.is_empty())
                .collect::<Map>()
                .into())
        },
    ),
    acts(
        "pkg.refresh_db",
        "**kwargs",
        "Fetches the package lists, and fails if a repository cannot be reached.",
        |context, call| {
            let (host, settings) = (WriteHandle::new(context), parse_strictly::<ManagerOptions>(call, &call.named)?);
            if !host.package_manager()?.has_lists(&host, Freshness::Current, &settings)? {
                host.writer().refresh_lists(&settings, true)?.map_err(|failed| failed.error)?;
            }
            Ok(true.into())
        },
    ),
    acts(
        "pkg.install",
        SELECTION,
        "Installs or upgrades packages, and returns what changed. It takes the arguments of `pkg.installed`; \
         `name` may list several, with commas.",
        install,
    ),
    acts("pkg.remove", SELECTION, "Removes packages, and returns what changed.", change::<Removed>),
    acts(
        "pkg.purge",
        SELECTION,
        "Removes packages with their configuration, and returns what changed.",
        change::<Purged>,
    ),
    acts("pkg.hold", SELECTION, "Holds packages at their version.", change::<Held>),
    acts("pkg.unhold", SELECTION, "Releases held packages.", change::<Unheld>),
    acts(
        "pkg.upgrade",
        "refresh=True, dist_upgrade=False, **kwargs",
        "Upgrades every package, and returns what changed.",
        |context, call| {
            let mut arguments = call.named.clone();
            arguments.insert("refresh", call.flag("refresh", true));
            apply_state::<UpToDate>(context, call, &arguments).map(Into::into)
        },
    ),
];

pub(super) fn names(call: &Call) -> Result<Vec<Word>> {
    let given = call.rest.iter().chain(call.get("name"));
    given
        .map(|name| Word::parse(name).map_err(|complaint| Error::new(format!("the name of a package {complaint}"))))
        .collect()
}

fn per_name(names: &[Word], mut answers: impl Iterator<Item = String>) -> Value {
    match names {
        [_] => answers.next().into(),
        _ => names.iter().map(|name| &**name).zip(answers).collect::<Map>().into(),
    }
}

fn needed_freshness(refresh: bool) -> Freshness {
    if refresh { Freshness::Current } else { Freshness::Present }
}

fn refresh(context: &Context, freshness: Freshness, required: bool, settings: &Settings) -> Result<()> {
    let host = WriteHandle::new(context);
    let owed = host.pending_refresh(freshness, required, settings)?;
    owed.map_or(Ok(()), |refresh| refresh.apply(&host, &mut Report::default()))
}

fn latest_version(context: &Context, call: &Call) -> Result<Value> {
    let (host, names, settings) =
        (ReadHandle::new(context), names(call)?, ManagerOptions::from_named(call.function, &call.named)?);
    // A pillar is rendered on the master, where nothing may be changed.
    if context.job.settings.reach == Reach::Acts {
        refresh(context, needed_freshness(call.flag("refresh", false)), true, &settings)?;
    }
    let (manager, inventory) = (host.package_manager()?, host.packages()?);
    let own = host.package_names(names.iter().map(|name| &**name), |_| true)?;
    let candidates = manager.candidates(&host, &own.iter().map(String::as_str).collect::<Vec<_>>(), &settings)?;
    if let Some(name) = own.iter().find(|name| !candidates.contains_key(*name))
        && host.pending_refresh(Freshness::Present, false, &settings)?.is_some()
    {
        fail!("cannot look {name} up without fetching the package lists, which is not allowed here");
    }
    let newer = |name: &String| match candidates.get(name) {
        Some(Candidate::Version(newest))
            if inventory.versions(name).iter().all(|version| manager.compare(version, newest).is_lt()) =>
        {
            newest.clone()
        }
        _ => String::new(),
    };
    Ok(per_name(&names, own.iter().map(newer)))
}

/// The call's arguments as the states take them.
fn state_arguments(call: &Call) -> Result<Map> {
    let mut arguments = call.named.clone();
    if let Some(names) = call.optional_text("name")?.filter(|names| names.contains(',') && call.get("pkgs").is_none()) {
        arguments.insert("pkgs", names.split(',').collect::<Value>());
    }
    Ok(arguments)
}

fn install(context: &Context, call: &Call) -> Result<Value> {
    let mut arguments = state_arguments(call)?;
    let requests = arguments.get("pkgs").or(arguments.get("name")).map_or(&[][..], Value::one_or_many);
    let is_exact = |request: &Value| request.as_map().is_some() || request.to_string().starts_with('@');
    if requests.iter().any(is_exact) || ["version", "sources", "reinstall"].iter().any(|name| call.get(name).is_some())
    {
        return change::<Installed>(context, call);
    }
    if call.get("refresh").is_none() {
        // Unlike `pkg.latest`, an install can still succeed when one mirror is dead.
        refresh(context, Freshness::Current, false, &*ManagerOptions::from_named(call.function, &arguments)?)?;
        arguments.insert("refresh", false);
    }
    apply_state::<Latest>(context, call, &arguments).map(Into::into)
}

fn change<S: State>(context: &Context, call: &Call) -> Result<Value> {
    apply_state::<S>(context, call, &state_arguments(call)?).map(Into::into)
}
