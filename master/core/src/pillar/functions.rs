//! The functions that only pillar templates on the master have. Whatever they read from Vault is a secret.

use brine_api::{Call, Context, Result, bind, fail};
use brine_proto::{Arguments, Value, map};

use super::keys::{Keys, RenderRequest};
use super::vault::VaultRequest;

type Run = fn(&Reader<'_>, &Call) -> Result<Value>;

/// Each has its name, its parameters and its documentation.
const FUNCTIONS: [(&str, &str, &str, Run); 3] = [
    (
        "vault.read_secret",
        "path, key=None, metadata=False, default=None, version=None",
        "A secret from Vault, or one key of it.",
        read_secret,
    ),
    ("vault.list_secrets", "path, default=None, keys_only=False", "The names below a path in Vault.", list_secrets),
    ("sdb.get", "uri, strict=False", "The value at an `sdb://` address whose profile has the driver `vault`.", sdb_get),
];

struct Reader<'a> {
    context: &'a Context,
    keys: &'a dyn Keys,
}

pub(super) fn documented() -> Vec<(&'static str, &'static str)> {
    FUNCTIONS.iter().map(|(name, _, doc, _)| (*name, *doc)).collect()
}

pub(super) fn call(context: &Context, keys: &dyn Keys, function: &str, arguments: Arguments) -> Option<Result<Value>> {
    let (name, parameters, _, run) = FUNCTIONS.into_iter().find(|(name, ..)| *name == function)?;
    Some(bind(name, parameters, arguments).and_then(|call| run(&Reader { context, keys }, &call)))
}

impl Reader<'_> {
    /// `None` if Vault has no such secret, or the secret has no such key.
    fn read(&self, path: &str, key: Option<&str>, with_metadata: bool, version: Option<u64>) -> Result<Option<Value>> {
        let request = VaultRequest::Read { path: path.to_owned(), key: key.map(str::to_owned), with_metadata, version };
        let secret = self.keys.answer(self.context, RenderRequest::Vault(request))?;
        let found = key.map_or(Some(&secret).filter(|secret| !secret.is_null()), |key| secret.get(key));
        let data = found.map(|found| {
            found.get("data").filter(|_| with_metadata && found.get("metadata").is_some()).unwrap_or(found)
        });
        data.inspect(|data| brine_render::each_scalar(data, &mut |text| self.context.job.secrets.add(text)));
        Ok(found.cloned())
    }
}

/// `default` stands in only for what Vault says that it does not have, never for an answer that did not come.
fn or_default(found: Option<Value>, call: &Call, what: &str) -> Result<Value> {
    let Some(value) = found.or_else(|| call.given("default").cloned()) else { fail!("Vault has no {what}") };
    Ok(value)
}

fn read_secret(reader: &Reader<'_>, call: &Call) -> Result<Value> {
    let (path, key) = (call.text("path")?, call.optional_text("key")?);
    let Ok(version) = call.optional_text("version")?.map(|text| text.parse()).transpose() else {
        fail!("`version` must be a whole number")
    };
    let found = reader.read(&path, key.as_deref(), key.is_none() && call.flag("metadata", false), version)?;
    or_default(found, call, &key.map_or_else(|| format!("secret `{path}`"), |key| format!("key `{key}` in `{path}`")))
}

fn list_secrets(reader: &Reader<'_>, call: &Call) -> Result<Value> {
    let path = call.text("path")?;
    let names = reader.keys.answer(reader.context, RenderRequest::Vault(VaultRequest::List { path: path.clone() }))?;
    let shaped = |names| if call.flag("keys_only", false) { names } else { map! {"keys" => names}.into() };
    or_default(Some(names).filter(|names| !names.is_null()).map(shaped), call, &format!("secrets below `{path}`"))
}

fn sdb_get(reader: &Reader<'_>, call: &Call) -> Result<Value> {
    let Some(address) = call.value("uri").as_str().and_then(|uri| uri.strip_prefix("sdb://")) else {
        if call.flag("strict", false) {
            fail!("the address does not begin with sdb://");
        }
        return Ok(call.value("uri").clone());
    };
    let Some((profile, whole)) = address.split_once('/') else {
        fail!("sdb://{address} has no path after its profile")
    };
    // The address itself must not end up as a password.
    match reader.context.opts.get(profile).and_then(|settings| settings.get("driver")).map(Value::to_string).as_deref()
    {
        Some("vault") => {}
        Some(other) => fail!("the profile `{profile}` has the driver `{other}`, and Brine has only `vault`"),
        None => fail!(
            "there is no sdb profile `{profile}`\nhint: add `{profile}: {{driver: vault}}` to `options` in master.yaml"
        ),
    }
    let Some((path, key)) = whole.split_once('?').or_else(|| whole.rsplit_once('/')) else {
        fail!("sdb://{address} names no key")
    };
    // The last name is a key of a secret, or else it belongs to the path of one.
    let of_key = if path.contains('/') { reader.read(path, Some(key), false, None)? } else { None };
    Ok(if of_key.is_some() || whole.contains('?') { of_key } else { reader.read(whole, None, false, None)? }
        .unwrap_or_default())
}
