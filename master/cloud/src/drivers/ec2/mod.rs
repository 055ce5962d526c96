//! The driver for Amazon EC2.

mod client;
mod credentials;
mod launch;

use brine_api::{Context, Result};
use brine_master_api::machines::Order;
use brine_proto::{Map, Value, map};

use self::client::{Client, items, text};
pub(crate) use self::credentials::INSTANCE_ROLE;
use super::{Answer, Driver, Fault, Features, Instance, Request};
use crate::settings::Settings;

pub(super) const CONNECTION: &str = "aws_profile endpoint id key location role_arn service_url sts_endpoint token";
const TAG: &str = "brine";

pub(super) struct Ec2(Client);

impl Ec2 {
    pub(super) fn new(context: &Context, settings: &Settings) -> Result<Self> {
        Client::new(context, settings).map(Self)
    }
}

/// The instances of a reservation, which is also the shape of the answer to `RunInstances`.
fn instances(reservation: &Value) -> impl Iterator<Item = Instance> {
    items(reservation, "instancesSet").iter().map(move |instance| {
        let tag = |key: &str| text(items(instance, "tagSet").iter().find(|tag| text(tag, "key").as_deref() == Some(key))?, "value");
        let mut details = instance.as_map().cloned().unwrap_or_default();
        details.extend(map! {
            "image" => text(instance, "imageId"), "size" => text(instance, "instanceType"),
            "private_ips" => Vec::from_iter(text(instance, "privateIpAddress")), "public_ips" => Vec::from_iter(text(instance, "ipAddress")),
        });
        Instance {
            id: text(instance, "instanceId").unwrap_or_default(),
            name: tag("Name").unwrap_or_default(),
            state: instance.get("instanceState").and_then(|state| text(state, "name")).unwrap_or_default(),
            tag: tag(TAG),
            account: text(reservation, "ownerId"),
            details,
        }
    })
}

impl Driver for Ec2 {
    fn check(&self, context: &Context, order: &Order) -> Result<()> {
        launch::check(context, order)
    }

    fn features(&self, _: &Context) -> Result<Features> {
        Ok(Features { idempotent: true })
    }

    fn account(&self, context: &Context) -> Result<Option<String>> {
        self.0.account(context)
    }

    fn list(&self, context: &Context) -> Result<Vec<Instance>> {
        let reservations =
            self.0.describe(context, "DescribeInstances", "reservationSet", map! {"MaxResults" => 1000})?;
        Ok(reservations.iter().flat_map(instances).collect())
    }

    fn catalog(&self, context: &Context, kind: &str) -> Result<Map> {
        let (action, set, key, parameters) = match kind {
            // Amazon has some hundred thousand public images.
            "images" => ("DescribeImages", "imagesSet", "imageId", map! {"Owner.1" => "self", "MaxResults" => 1000}),
            "locations" => ("DescribeRegions", "regionInfo", "regionName", Map::new()),
            _ => ("DescribeInstanceTypes", "instanceTypeSet", "instanceType", map! {"MaxResults" => 100}),
        };
        let shown = |item: Value| {
            match kind {
            "sizes" => map! {"cores" => item.traverse("vCpuInfo:defaultVCpus", ":").cloned(), "ram_mib" => item.traverse("memoryInfo:sizeInMiB", ":").cloned()}.into(),
            _ => item,
        }
        };
        Ok(self
            .0
            .describe(context, action, set, parameters)?
            .into_iter()
            .map(|item| (text(&item, key), shown(item)))
            .collect())
    }

    fn create(&self, context: &Context, request: &Request) -> Answer<Instance> {
        let answer = self.0.send(context, "RunInstances", &launch::parameters(context, &self.0, request)?)?;
        let created = instances(&answer).find(|instance| !instance.id.is_empty());
        created.ok_or_else(|| Fault::Unknown("EC2's answer names no instance".to_owned()))
    }

    fn act(&self, context: &Context, action: &str, id: &str) -> Answer<()> {
        let action = match action {
            "destroy" => "TerminateInstances",
            "reboot" => "RebootInstances",
            "start" => "StartInstances",
            _ => "StopInstances",
        };
        self.0.send(context, action, &map! {"InstanceId.1" => id}).map(drop)
    }
}
