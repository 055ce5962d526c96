//! Turns the settings of Salt's EC2 profiles into the parameters of `RunInstances`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brine_api::{Context, Error, Result, fail};
use brine_master_api::machines::Order;
use brine_proto::{Map, Value, map};

use super::TAG;
use super::client::{Client, text};
use crate::drivers::{Request, warn_of_unknown};
use crate::settings::{Settings, is_among};

const MAX_USER_DATA_BYTES: usize = 16 << 10;
/// The settings that become one parameter each.
const PLAIN: [(&str, &str); 5] = [
    ("size", "InstanceType"),
    ("keyname", "KeyName"),
    ("availability_zone", "Placement.AvailabilityZone"),
    ("tenancy", "Placement.Tenancy"),
    ("placementgroup", "Placement.GroupName"),
];
const FLAGS: [(&str, &str); 2] =
    [("ebs_optimized", "EbsOptimized"), ("termination_protection", "DisableApiTermination")];
const OTHERS: &str = "block_device_mappings create_arguments del_all_vols_on_destroy del_root_vol_on_destroy iam_profile image \
                      network_interfaces owner securitygroup securitygroupid securitygroupname spot_config subnetid subnetname tag volumes";
const VOLUME: [(&str, &str); 7] = [
    ("size", "VolumeSize"),
    ("type", "VolumeType"),
    ("iops", "Iops"),
    ("throughput", "Throughput"),
    ("snapshot", "SnapshotId"),
    ("encrypted", "Encrypted"),
    ("kms_key_id", "KmsKeyId"),
];

pub(super) fn check(context: &Context, order: &Order) -> Result<()> {
    let settings = Settings(order.settings.clone());
    settings.required("image").and(settings.required("size"))?;
    if order.user_data.len() > MAX_USER_DATA_BYTES {
        fail!(
            "the user data has {} bytes with Brine's own, and EC2 takes {MAX_USER_DATA_BYTES}",
            order.user_data.len()
        );
    }
    for interface in settings.list::<Map>("network_interfaces")?.into_iter().map(Settings) {
        if let Some(key) =
            ["allocate_new_eip", "allocate_new_eips", "associate_eip"].into_iter().find(|key| interface.is_set(key))
        {
            fail!(
                "Brine does not manage Elastic IP addresses, which `{key}` asks for\nhint: `AssociatePublicIpAddress: True` gives an ordinary one"
            );
        }
    }
    volumes(&settings)?;
    plain_parameters(&settings).and(settings.mapping("tag")).and(settings.list::<Map>("block_device_mappings"))?;
    for name in ["owner", "securitygroup", "securitygroupid", "securitygroupname", "subnetid", "subnetname"] {
        settings.list::<String>(name)?;
    }
    warn_of_unknown(context, "ec2", &settings, |key| {
        PLAIN.iter().chain(&FLAGS).any(|(setting, _)| key.as_str() == Some(setting)) || is_among(key, OTHERS)
    });
    Ok(())
}

/// Adds a value as the API spells it: `Name.1.Field` for a list of mappings.
fn flatten(parameters: &mut Map, name: &str, value: &Value) {
    match value {
        Value::Null => {}
        Value::List(items) => {
            items.iter().zip(1..).for_each(|(item, number)| flatten(parameters, &format!("{name}.{number}"), item))
        }
        Value::Map(fields) => fields
            .iter()
            .for_each(|(field, value)| flatten(parameters, format!("{name}.{field}").trim_start_matches('.'), value)),
        scalar => drop(parameters.insert(name, scalar.clone())),
    }
}

/// `volumes` are made with the instance, and outlive it unless `del_all_vols_on_destroy` is set.
fn volumes(settings: &Settings) -> Result<Vec<Map>> {
    let is_deleted = settings.get("del_all_vols_on_destroy")?.unwrap_or(false);
    let mapping = |volume: Map| {
        let is_known =
            |key: &Value| key.as_str() == Some("device") || VOLUME.iter().any(|(name, _)| key.as_str() == Some(name));
        if let Some(key) = volume.keys().find(|key| !is_known(key)) {
            fail!(
                "Brine cannot use `{key}` in `volumes`\nhint: it takes device, {}",
                VOLUME.map(|(name, _)| name).join(", ")
            );
        }
        let mut mapping = map! {"DeviceName" => Settings(volume.clone()).required("device")?, "Ebs.DeleteOnTermination" => is_deleted};
        mapping.extend(
            VOLUME.iter().filter_map(|(name, field)| Some((format!("Ebs.{field}"), volume.get(name)?.clone()))),
        );
        Ok(mapping)
    };
    settings.list("volumes")?.into_iter().map(mapping).collect()
}

/// Looks up what the settings give by name.
struct Lookup<'a> {
    context: &'a Context,
    client: &'a Client,
}

impl Lookup<'_> {
    fn matching(&self, action: &str, set: &str, filters: &[(&str, &str)], others: Map) -> Result<Vec<Value>> {
        let filters: Vec<_> =
            filters.iter().map(|(name, value)| map! {"Name" => *name, "Value" => vec![*value]}).collect();
        let mut parameters = Map::new();
        flatten(&mut parameters, "Filter", &filters.into());
        flatten(&mut parameters, "", &others.into());
        self.client.describe(self.context, action, set, parameters)
    }

    fn only(&self, action: &str, set: &str, filters: &[(&str, &str)], noun: &str) -> Result<Value> {
        let mut found = self.matching(action, set, filters, Map::new())?;
        match (found.pop(), found.len()) {
            (Some(only), 0) => Ok(only),
            (found, _) => {
                fail!("EC2 has {} {noun} `{}`", if found.is_some() { "more than one" } else { "no" }, filters[0].1)
            }
        }
    }

    /// Anyone may publish an image under any name, so a name counts only among the images of trusted owners.
    fn image_id(&self, settings: &Settings) -> Result<String> {
        let image = settings.required("image")?;
        if image.starts_with("ami-") || image.starts_with("resolve:ssm:") {
            return Ok(image);
        }
        let owners =
            settings.get::<Vec<String>>("owner")?.unwrap_or_else(|| vec!["self".to_owned(), "amazon".to_owned()]);
        let found =
            self.matching("DescribeImages", "imagesSet", &[("name", &image)], map! {"Owner" => owners.clone()})?;
        let newest =
            found.iter().max_by_key(|image| text(image, "creationDate")).and_then(|image| text(image, "imageId"));
        newest.ok_or_else(|| {
            Error::new(format!(
                "EC2 has no image `{image}` of the owners {}\nhint: `owner` names others",
                owners.join(", ")
            ))
        })
    }

    fn subnet_id(&self, id: Option<String>, name: Option<String>) -> Result<Option<String>> {
        let Some(name) = name.filter(|_| id.is_none()) else { return Ok(id) };
        Ok(text(&self.only("DescribeSubnets", "subnetSet", &[("tag:Name", &name)], "subnet")?, "subnetId"))
    }

    /// A group's name is unique only within a network, which the subnet decides.
    fn group_ids(&self, names: &[String], subnet: Option<&str>) -> Result<Vec<String>> {
        let network = match subnet.filter(|_| !names.is_empty()) {
            Some(id) => text(&self.only("DescribeSubnets", "subnetSet", &[("subnet-id", id)], "subnet")?, "vpcId"),
            None => None,
        };
        let id_of = |name: &String| {
            let filters: Vec<_> = [("group-name", name.as_str())]
                .into_iter()
                .chain(network.as_deref().map(|id| ("vpc-id", id)))
                .collect();
            Ok(text(&self.only("DescribeSecurityGroups", "securityGroupInfo", &filters, "security group")?, "groupId")
                .unwrap_or_default())
        };
        names.iter().map(id_of).collect()
    }

    fn interface(&self, written: Map) -> Result<Map> {
        let settings = Settings(written);
        let subnet = self.subnet_id(settings.text("SubnetId")?, settings.text("SubnetName")?)?;
        let mut groups = settings.list::<String>("SecurityGroupId")?;
        groups.extend(settings.list("Groups")?);
        groups.extend(self.group_ids(&settings.list("securitygroupname")?, subnet.as_deref())?);
        let mut interface = settings.0;
        interface.entries_mut().retain(|key, _| {
            !is_among(key, "Groups SubnetName allocate_new_eip allocate_new_eips associate_eip securitygroupname")
        });
        interface.extend(map! {"SubnetId" => subnet, "SecurityGroupId" => groups});
        Ok(interface)
    }

    fn network(&self, settings: &Settings) -> Result<Map> {
        let subnet = self.subnet_id(settings.text("subnetid")?, settings.text("subnetname")?)?;
        let mut interfaces: Vec<Map> =
            settings.list("network_interfaces")?.into_iter().map(|it| self.interface(it)).collect::<Result<_>>()?;
        let home = subnet.clone().or_else(|| Some(interfaces.first()?.get("SubnetId")?.as_str()?.to_owned()));
        let (mut ids, mut names) =
            (settings.list::<String>("securitygroupid")?, settings.list::<String>("securitygroup")?);
        names.extend(settings.list("securitygroupname")?);
        // The API takes names only for the default network.
        if home.is_some() {
            ids.extend(self.group_ids(&std::mem::take(&mut names), home.as_deref())?);
        }
        let Some(first) = interfaces.first_mut() else {
            return Ok(map! {"SubnetId" => subnet, "SecurityGroupId" => ids, "SecurityGroup" => names});
        };
        // With interfaces, the API takes a subnet and groups only within them.
        for (key, value) in map! {"SubnetId" => subnet, "SecurityGroupId" => ids} {
            if !first.entries().get(&key).is_some_and(Value::is_truthy) {
                first.insert(key, value);
            }
        }
        Ok(map! {"NetworkInterface" => interfaces, "SecurityGroup" => names})
    }

    fn devices(&self, settings: &Settings, image: &str) -> Result<Vec<Map>> {
        let mut devices: Vec<Map> = settings.list("block_device_mappings")?;
        let deletes_all = settings.get::<bool>("del_all_vols_on_destroy")?.filter(|all| *all);
        if let Some(is_deleted) = settings.get::<bool>("del_root_vol_on_destroy")?.or(deletes_all) {
            let root =
                text(&self.only("DescribeImages", "imagesSet", &[("image-id", image)], "image")?, "rootDeviceName")
                    .into();
            let listed = devices.iter().position(|device| device.get("DeviceName") == Some(&root));
            let index = listed.unwrap_or_else(|| {
                devices.push(map! {"DeviceName" => root});
                devices.len() - 1
            });
            devices[index].insert("Ebs.DeleteOnTermination", is_deleted);
        }
        devices.extend(volumes(settings)?);
        Ok(devices)
    }
}

/// The parameters for which nothing has to be looked up.
fn plain_parameters(settings: &Settings) -> Result<Map> {
    let mut nested = Map::new();
    for (setting, parameter) in PLAIN {
        nested.insert(parameter, settings.text(setting)?);
    }
    for (setting, parameter) in FLAGS {
        nested.insert(parameter, settings.get::<bool>(setting)?);
    }
    if let Some(profile) = settings.text("iam_profile")? {
        nested.insert(
            if profile.starts_with("arn:") { "IamInstanceProfile.Arn" } else { "IamInstanceProfile.Name" },
            profile,
        );
    }
    if let Some(spot) = settings.get::<Map>("spot_config")? {
        nested.insert(
            "InstanceMarketOptions",
            map! {"MarketType" => "spot", "SpotOptions.MaxPrice" => spot.get("spot_price").cloned()},
        );
    }
    nested.extend(settings.mapping("create_arguments")?);
    Ok(nested)
}

/// Adds the instance's tags to whatever specifications `create_arguments` has given.
fn add_tags(parameters: &mut Map, tags: Map) {
    let mut specification = 1;
    let kind = |number| format!("TagSpecification.{number}.ResourceType");
    while parameters.get(&kind(specification)).is_some_and(|kind| kind.as_str() != Some("instance")) {
        specification += 1;
    }
    parameters.insert(kind(specification), "instance");
    for (key, value) in tags {
        let (key, mut number) = (key.to_string(), 1);
        let field = |number, name| format!("TagSpecification.{specification}.Tag.{number}.{name}");
        while parameters.get(&field(number, "Key")).is_some_and(|other| other.to_string() != key) {
            number += 1;
        }
        parameters.extend([(field(number, "Key"), key), (field(number, "Value"), value.to_string())]);
    }
}

pub(super) fn parameters(
    context: &Context,
    client: &Client,
    Request { name, token, tag, order }: &Request,
) -> Result<Map> {
    let (settings, lookup) = (Settings(order.settings.clone()), Lookup { context, client });
    let image = lookup.image_id(&settings)?;
    let mut nested = map! {"BlockDeviceMapping" => lookup.devices(&settings, &image)?, "ImageId" => image};
    nested.extend(lookup.network(&settings)?);
    let mut parameters = Map::new();
    flatten(&mut parameters, "", &nested.into());
    flatten(&mut parameters, "", &plain_parameters(&settings)?.into());

    // These come last, since no setting may change them. The tags are set in the same step as the launch.
    let mut tags = settings.mapping("tag")?;
    tags.extend(map! {"Name" => name.as_str(), TAG => *tag});
    add_tags(&mut parameters, tags);
    parameters.extend(map! {"ClientToken" => *token, "MinCount" => 1, "MaxCount" => 1});
    parameters.extend((!order.user_data.is_empty()).then(|| ("UserData", STANDARD.encode(&order.user_data))));
    parameters.entries_mut().retain(|name, _| !is_among(name, "Action Version"));
    Ok(parameters)
}
