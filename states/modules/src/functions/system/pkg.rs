//! Packages.

use brine_proto::{Map, Value};

use super::{acts, apply_state, parse_strictly, reads};
use crate::function::{Call, Function};
use crate::host::packages::{Refresh, Settings};
use crate::host::{Host, Writer};
use crate::states::pkg::{Held, Installed, Latest, Purged, Removed, Unheld, UpToDate};
use crate::typed::{Argument, Change, Fields, Report, State, Word};
use crate::{Context, Error, Result};

const SELECTION: &str = "name=None, pkgs=None, **kwargs";

pub(super) const FUNCTIONS: &[Function] = &[
    reads(
        "pkg.version",
        "*names, **kwargs",
        "The installed version of a package, empty if there is none. For several, a mapping.",
        |context, call| {
            let inventory = Host::new(context).packages()?;
            Ok(per_name(&names(call)?, |name| inventory.versions(name).join(",")))
        },
    ),
    reads(
        "pkg.latest_version",
        "*names, **kwargs",
        "The version that an install would give, empty if it is installed. It does not refresh the lists.",
        |context, call| {
            let (host, names) = (Host::new(context), names(call)?);
            let (manager, inventory) = (host.package_manager()?, host.packages()?);
            let names_as_text: Vec<&str> = names.iter().map(|name| &**name).collect();
            let offers = if names.is_empty() {
                [].into()
            } else {
                manager.offers(&host, &names_as_text, &Settings::from_named(call.function, &Map::new())?)?
            };
            Ok(per_name(&names, |name| {
                let candidate = offers.get(name).and_then(|offer| offer.candidate.clone());
                candidate
                    .filter(|newest| {
                        inventory.versions(name).iter().all(|version| manager.compare(version, newest).is_lt())
                    })
                    .unwrap_or_default()
            }))
        },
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
            Ok((Host::new(context).package_manager()?.compare(&version("pkg1")?, &version("pkg2")?) as i32).into())
        },
    ),
    reads("pkg.list_pkgs", "versions_as_list=False", "Every installed package and its version.", |context, call| {
        let shape = |versions: &Vec<String>| {
            if call.flag("versions_as_list", false) { Value::from(versions.clone()) } else { versions.join(",").into() }
        };
        Ok(Host::new(context)
            .packages()?
            .installed
            .iter()
            .map(|(name, versions)| (name, shape(versions)))
            .collect::<Map>()
            .into())
    }),
    reads("pkg.list_holds", "", "The packages that are held.", |context, _| {
        let host = Host::new(context);
        Ok(host.package_manager()?.held(&host)?.into_iter().collect())
    }),
    acts(
        "pkg.list_upgrades",
        "refresh=True, dist_upgrade=True",
        "Every package that can be upgraded, and its new version.",
        |context, call| {
            let (host, settings) = (Writer::new(context), Settings::from_named(call.function, &Map::new())?);
            if let Some(refresh) = host.owed_refresh(Some(call.flag("refresh", true)), &settings)? {
                refresh.apply(&host, &mut Report::default())?;
            }
            Ok(host
                .package_manager()?
                .upgrades(&host, &settings, call.flag("dist_upgrade", true))?
                .into_iter()
                .collect::<Map>()
                .into())
        },
    ),
    acts("pkg.refresh_db", "**kwargs", "Fetches the package lists.", |context, call| {
        let refresh = Refresh { settings: parse_strictly(call, &call.named)?, forced: true, required: true };
        refresh.apply(&Writer::new(context), &mut Report::default()).map(|()| true.into())
    }),
    acts(
        "pkg.install",
        SELECTION,
        "Installs or upgrades packages, and returns what changed. It takes the arguments of `pkg.installed`; \
         `name` may list several, with commas.",
        |context, call| {
            let has_versions = call.value("pkgs").one_or_many().iter().any(|request| request.as_map().is_some());
            let exact = has_versions || ["version", "sources", "reinstall"].iter().any(|name| call.get(name).is_some());
            if exact { change::<Installed>(context, call) } else { change::<Latest>(context, call) }
        },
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

fn names(call: &Call) -> Result<Vec<Word>> {
    let given = call.rest.iter().chain(call.get("name"));
    given
        .map(|name| Word::parse(name).map_err(|complaint| Error::new(format!("the name of a package {complaint}"))))
        .collect()
}

fn per_name(names: &[Word], answer: impl Fn(&str) -> String) -> Value {
    match names {
        [only] => answer(only).into(),
        _ => names.iter().map(|name| (&**name, answer(name))).collect::<Map>().into(),
    }
}

fn change<S: State>(context: &Context, call: &Call) -> Result<Value> {
    let mut arguments = call.named.clone();
    if let Some(names) = call.optional_text("name")?.filter(|names| names.contains(',') && call.get("pkgs").is_none()) {
        arguments.insert("pkgs", names.split(',').collect::<Value>());
    }
    apply_state::<S>(context, call, &arguments).map(Into::into)
}
