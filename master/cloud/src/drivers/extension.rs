//! A driver that runs as an extension: Apache Libcloud in the Python host, or an executable of the tree.

use brine_api::{Context, Error, Result, fail};
use brine_master_api::machines::Order;
use brine_proto::{Map, Value, map};

use super::{Answer, Driver, Fault, Features, Instance, Request, libcloud, read};
use crate::settings::Settings;

pub(super) struct Extension {
    pub(super) name: String,
    pub(super) settings: Map,
}

fn instance(answer: &Value) -> Result<Instance> {
    let text = |key| answer.get(key).filter(|value| !value.is_null()).map(Value::to_string);
    let (Some(id), Some(details)) = (text("id").filter(|id| !id.is_empty()), answer.as_map()) else {
        fail!("the driver has described a machine without an `id`")
    };
    Ok(Instance {
        id,
        name: text("name").unwrap_or_default(),
        state: text("state").unwrap_or_else(|| "running".to_owned()),
        tag: text("tag"),
        account: text("account"),
        details: details.clone(),
    })
}

impl Extension {
    /// `None` if an executable lacks the function.
    fn try_call(&self, context: &Context, function: &str, named: Map) -> Answer<Option<Value>> {
        let mut arguments = map! {"settings" => self.settings.clone()};
        arguments.merge(named);
        let name = &self.name;
        let answer = match name.as_str() {
            "libcloud" | "openstack" => brine_extensions::call_libcloud(context, function, arguments),
            _ => match brine_extensions::call_cloud_driver(context, name, function, arguments) {
                Ok(Err(reasons)) if reasons.is_empty() => {
                    return Err(Fault::Refused(format!(
                        "there is no driver `{name}`\nhint: Brine has `ec2`, `openstack` and `libcloud`, and runs the tree's _extensions/{name}"
                    )));
                }
                Ok(Err(_)) if !["act", "create", "list"].contains(&function) => return Ok(None),
                Ok(Err(reasons)) => return Err(Fault::Refused(reasons)),
                Ok(Ok(answer)) => Ok(answer),
                Err(error) => Err(error),
            },
        };
        // A driver that has crashed may have sent its request first.
        let answer = answer.map_err(|error| Fault::Unknown(error.to_string()))?;
        let faults =
            [("throttled", Fault::Throttled as fn(_) -> _), ("refused", Fault::Refused), ("unknown", Fault::Unknown)];
        match faults.into_iter().find_map(|(key, fault)| Some(fault(answer.get(key)?.as_str()?.to_owned()))) {
            Some(fault) => Err(fault),
            None => Ok(Some(answer)),
        }
    }

    fn ask(&self, context: &Context, function: &str, named: &Map) -> Result<Value> {
        Ok(read(context, || self.try_call(context, function, named.clone()))?.unwrap_or_default())
    }
}

impl Driver for Extension {
    fn check(&self, context: &Context, order: &Order) -> Result<()> {
        let settings = Settings(order.settings.clone());
        match (self.name.as_str(), self.settings.get("libcloud").and_then(Value::as_str)) {
            ("openstack", _) | ("libcloud", Some("openstack")) => libcloud::check_openstack(context, &settings),
            ("libcloud", _) => libcloud::check(context, &settings),
            _ => Ok(()),
        }
    }

    fn features(&self, context: &Context) -> Result<Features> {
        Ok(Features { idempotent: self.ask(context, "features", &Map::new())?.get("idempotent") == Some(&true.into()) })
    }

    fn account(&self, context: &Context) -> Result<Option<String>> {
        Ok(Some(self.ask(context, "account", &Map::new())?).filter(Value::is_truthy).map(|account| account.to_string()))
    }

    fn list(&self, context: &Context) -> Result<Vec<Instance>> {
        match self.ask(context, "list", &Map::new())? {
            Value::List(instances) => instances.iter().map(instance).collect(),
            // Taking this for an empty list would make every machine again.
            other => fail!("the driver's `list` must return a list, not {}", other.kind()),
        }
    }

    fn look_up(&self, context: &Context, id: &str) -> Result<Option<Instance>> {
        let answer = self.ask(context, "look_up", &map! {"id" => id})?;
        (!answer.is_null()).then(|| instance(&answer)).transpose()
    }

    fn catalog(&self, context: &Context, kind: &str) -> Result<Map> {
        let answer = self.ask(context, "catalog", &map! {"kind" => kind})?;
        answer
            .as_map()
            .cloned()
            .ok_or_else(|| Error::new(format!("the driver `{}` does not list its {kind}", self.name)))
    }

    fn create(&self, context: &Context, Request { name, token, tag, order }: &Request) -> Answer<Instance> {
        let named = map! {
            "settings" => order.settings.clone(), "name" => name.as_str(), "request" => *token, "tag" => *tag,
            "user_data" => Value::from_bytes(order.user_data.clone()), "join" => order.join.clone(),
        };
        instance(&self.try_call(context, "create", named)?.unwrap_or_default())
            .map_err(|error| Fault::Unknown(error.to_string()))
    }

    fn act(&self, context: &Context, action: &str, id: &str) -> Answer<()> {
        self.try_call(context, "act", map! {"action" => action, "id" => id}).map(drop)
    }
}
