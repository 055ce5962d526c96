//! Checks a machine's settings for the drivers `libcloud` and `openstack`, whose requests the Python host makes.

use brine_api::{Context, Result, fail};
use brine_proto::Map;

use super::warn_of_unknown;
use crate::settings::{Settings, is_among};

const OF_ANY_PROVIDER: &str = "create_arguments image size";
const OF_OTHER_PROVIDERS: &str = "tag zone";
const OF_OPENSTACK: &str = "availability_zone block_device_mapping_v2 config_drive disk_config flavor key_name meta network nics \
                            scheduler_hints security_groups";
/// Salt's driver acts on these. Ignoring one would leave a server other than the one that was asked for.
const LACKING: [(&str, &str); 3] = [
    (
        "block_device_mapping boot_from_volume boot_volume root_volume terminate_volume volume_size volumes",
        "describe the disks in `block_device_mapping_v2`",
    ),
    ("auto_ip ip_pool ips nat_destination", "add the floating address with OpenStack's own command line"),
    ("admin_pass extra files group reservation_id", "use `userdata`, `scheduler_hints` or `create_arguments`"),
];

pub(super) fn check(context: &Context, settings: &Settings) -> Result<()> {
    settings.required("image").and(settings.required("size"))?;
    warn_of_unknown(context, "libcloud", settings, |key| {
        is_among(key, OF_ANY_PROVIDER) || is_among(key, OF_OTHER_PROVIDERS)
    });
    Ok(())
}

pub(super) fn check_openstack(context: &Context, settings: &Settings) -> Result<()> {
    for (keys, hint) in LACKING {
        if let Some(key) = keys.split(' ').find(|key| settings.is_set(key)) {
            fail!("the driver `openstack` cannot use the setting `{key}`\nhint: {hint}");
        }
    }
    match (settings.text("size")?, settings.text("flavor")?) {
        (None, None) => fail!("the setting `size` is missing"),
        (Some(size), Some(flavor)) if size != flavor => {
            fail!("`size` is {size}, but `flavor` is {flavor}\nhint: they mean the same, so use only one of the names")
        }
        _ => {}
    }
    if settings.list::<Map>("block_device_mapping_v2")?.is_empty() {
        settings.required("image")?;
    }
    for nic in settings.list::<Map>("nics")? {
        if let Some(key) = nic.keys().find(|key| !is_among(key, "net-id net-name")) {
            fail!("Libcloud cannot use `{key}` in `nics`\nhint: it takes net-id or net-name");
        }
    }
    warn_of_unknown(context, "openstack", settings, |key| {
        is_among(key, OF_ANY_PROVIDER)
            || is_among(key, OF_OPENSTACK)
            || LACKING.iter().any(|(keys, _)| is_among(key, keys))
    });
    Ok(())
}
