//! The settings of one machine, once those of its provider, its profile and its own are merged.

use brine_api::arguments::Argument;
use brine_api::{Context, Error, Result};
use brine_proto::{Arguments, Map, Value};

/// What Brine itself reads, whatever the driver.
pub(crate) const GENERIC: &str = "deploy destroy_timeout driver enable_cloud_grains extends grains join_timeout minion name \
                                  profile profiles provider query.selection requires start_action userdata userdata_file \
                                  userdata_template visibility_timeout wait";

pub(crate) fn is_among(key: &Value, names: &str) -> bool {
    key.as_str().is_some_and(|key| names.split(' ').any(|name| name == key))
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Settings(pub(crate) Map);

impl Settings {
    /// Looks up each `sdb://` address, and notes the secrets.
    pub(crate) fn revealed(context: &Context, written: Map) -> Result<Self> {
        let mut settings = written;
        settings.entries_mut().values_mut().try_for_each(|value| look_up(context, value))?;
        note_secrets(context, &settings);
        Ok(Self(settings))
    }

    pub(crate) fn get<T: Argument>(&self, name: &str) -> Result<Option<T>> {
        let Some(value) = self.0.get(name).filter(|value| !value.is_null()) else { return Ok(None) };
        Option::<T>::parse(value).map_err(|reason| Error::new(format!("the setting `{name}` {reason}")))
    }

    /// Empty text counts as no value.
    pub(crate) fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.get::<String>(name)?.filter(|text| !text.is_empty()))
    }

    pub(crate) fn list<T: Argument>(&self, name: &str) -> Result<Vec<T>> {
        Ok(self.get(name)?.unwrap_or_default())
    }

    pub(crate) fn mapping(&self, name: &str) -> Result<Map> {
        Ok(self.get(name)?.unwrap_or_default())
    }

    pub(crate) fn required(&self, name: &str) -> Result<String> {
        self.text(name)?.ok_or_else(|| Error::new(format!("the setting `{name}` is missing")))
    }

    pub(crate) fn is_set(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(Value::is_truthy)
    }
}

pub(crate) fn note_secrets(context: &Context, settings: &Map) {
    let secrets = &context.job.secrets;
    secrets.add_from_pillar(settings, &context.opts);
    // Nothing in these names says that they are secrets. Libcloud's `id` is often the whole credential.
    let is_libcloud = settings.get("driver").and_then(Value::as_str) == Some("libcloud");
    let of_connection = settings.get("connection").and_then(|connection| connection.get("key"));
    let keys = [settings.get("key"), settings.get("id").filter(|_| is_libcloud), of_connection].into_iter().flatten();
    let keys = keys
        .filter_map(Value::as_str)
        .filter(|key| *key != crate::drivers::INSTANCE_ROLE && !key.starts_with("sdb://"));
    keys.for_each(|key| secrets.add(key.as_bytes()));
}

fn look_up(context: &Context, value: &mut Value) -> Result<()> {
    match value {
        Value::Map(entries) => entries.entries_mut().values_mut().try_for_each(|value| look_up(context, value)),
        Value::List(items) => items.iter_mut().try_for_each(|value| look_up(context, value)),
        Value::Str(address) if address.starts_with("sdb://") => {
            let found = context.call("sdb.get", Arguments::positional([address.as_str()]));
            let hint = "hint: put the value into the master's pillar, and write {{ pillar['…'] }} here";
            *value = match found {
                Err(error) => brine_api::fail!("cannot look up {address}: {error}\n{hint}"),
                Ok(found) if found.is_null() || found.as_str() == Some(address) => {
                    brine_api::fail!("{address} has no value\n{hint}")
                }
                Ok(found) => found,
            };
            Ok(())
        }
        _ => Ok(()),
    }
}
