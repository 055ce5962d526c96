//! Extensions that are asked for by their module's name: sources of pillar, runners and beacons.

use brine_api::hints::{self, Kind};
use brine_api::{Context, Found, Result, fail};
use brine_proto::{Arguments, Value};

use crate::catalog::{Folder, catalog};
use crate::interpreter::salt_python;
use crate::lookup::{Unavailable, describe};
use crate::provided::{Origin, Provided};
use crate::salt;

/// The tree's function `name` in one of these folders, or else why the files that might have had it do not.
pub(crate) fn find_in(context: &Context, folders: &[Folder], name: &str) -> Result<Found<Provided>> {
    let (catalog, (module, function), mut reasons) =
        (catalog(context), name.split_once('.').unwrap_or((name, "")), String::new());
    let providers = folders.iter().flat_map(|folder| catalog.providers(*folder));
    for provider in providers.filter(|provider| provider.is_named(module) || provider.computes_name) {
        match describe(context, &catalog, provider)? {
            Ok(description) if description.modules.iter().any(|known| known == module) => {
                let Some(signature) = description.functions.get(function).cloned() else {
                    return Ok(Err(format!("\n{} has no function `{function}`", provider.path)));
                };
                let (file, name) = (provider.path.clone(), name.to_owned());
                return Ok(Ok(Provided { file, name, signature, reacts: false, origin: Origin::Tree }));
            }
            Ok(_) => {}
            Err(Unavailable::Declined(cause) | Unavailable::Broken(cause)) => reasons += &format!("\n{cause}"),
        }
    }
    Ok(Err(reasons))
}

/// The tree's function, or else Salt's. `wanted` names the files that the tree would need.
pub(crate) fn find_or_ask_salt(
    context: &Context,
    (folders, kind): (&[Folder], Kind),
    name: &str,
    wanted: &str,
) -> Result<Provided> {
    let found = match find_in(context, folders, name)? {
        // A file of the tree that does not load must not be replaced by another that happens to have its name.
        Err(reasons) if reasons.is_empty() => salt::find(context, kind, name, false)?,
        found => found,
    };
    found.or_else(|reasons| {
        if !reasons.is_empty() {
            fail!("it is not available{reasons}");
        }
        let salt =
            salt_python(context).is_none().then(|| format!(". If it is Salt's, {}", hints::how_to_add_salt(true)));
        fail!("it is not available\nhint: the file roots need {wanted}{}", salt.unwrap_or_default())
    })
}

/// `Ok` if the tree has this runner. It is not called.
pub fn find_runner(context: &Context, name: &str) -> Result<Found<()>> {
    Ok(find_in(context, &[Folder::Runners], name)?.map(drop))
}

pub(crate) fn call_runner(context: &Context, name: &str, arguments: Arguments) -> Result<Found<Value>> {
    match find_in(context, &[Folder::Runners], name)? {
        Ok(runner) => runner.call(context, arguments).map(Ok),
        Err(reasons) => Ok(Err(reasons)),
    }
}

/// A beacon of the tree or of Salt.
pub struct PythonBeacon {
    beacon: Provided,
    options: Value,
}

impl PythonBeacon {
    /// Fails if the module's own `validate` refuses the options.
    pub fn find(context: &Context, module: &str, name: &str, mut options: Vec<Value>) -> Result<Self> {
        let wanted = format!("`_beacons/{module}.py`");
        let find = |function| {
            find_or_ask_salt(context, (&[Folder::Beacons], Kind::Beacon), &format!("{module}.{function}"), &wanted)
        };
        let beacon = find("beacon")?;
        if let Ok(validate) = find("validate") {
            let verdict = validate.call(context, Arguments::positional([options.clone()]))?;
            if let [is_valid, comment @ ..] = verdict.one_or_many()
                && !is_valid.is_truthy()
            {
                fail!("{}", comment.first().map_or("its options are invalid".to_owned(), Value::to_string));
            }
        }
        // Salt's beacons keep what they have seen under this name.
        options.push(brine_proto::map! {"_beacon_name" => name}.into());
        Ok(Self { beacon, options: options.into() })
    }

    /// The data of each event.
    pub fn look(&self, context: &Context) -> Result<Vec<Value>> {
        Ok(self.beacon.call(context, Arguments::positional([self.options.clone()]))?.one_or_many().to_vec())
    }
}
