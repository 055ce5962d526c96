//! The driver `openstack`, against the imitation in tests/cloud.

use std::process::Command;

use brine_tests::Background;
use serde_json::json;

use super::{Provider, SECRET, cloud};

fn start() -> Provider {
    let auth = |url: &str| json!({"auth_url": format!("{url}/v3"), "username": "ann", "password": SECRET, "project_name": "site"});
    let provider = Provider::start(
        "openstack",
        |url| json!({"driver": "openstack", "region_name": "RegionOne", "auth": auth(url), "visibility_timeout": 0}),
    );
    provider.fleet.write(
        "master/cloud.profiles",
        "web: {provider: aws, image: debian-12, size: m1.small, network: private, security_groups: [www]}\nbare: {provider: aws}",
    );
    provider
}

#[test]
#[ignore = "needs moto"]
fn machines_are_made_once_and_destroyed() {
    let provider = start();
    let fleet = &provider.fleet;
    for _ in 0..2 {
        cloud(fleet, "create web a b c d e -y").exits(0).never_says(SECRET);
        assert_eq!(provider.running(), ["a", "b", "c", "d", "e"]);
    }
    let server = &provider.state()["machines"][0];
    assert_eq!(
        (&server["networks"], &server["security_groups"]),
        (&json!([{"uuid": "net-1"}]), &json!([{"name": "www"}]))
    );
    assert!(server["user_data"].is_string());
    cloud(fleet, "create web f size=m1.huge -y").exits(1).says("f was not created: the provider has no size `m1.huge`");
    provider.faults(&json!({"lost_markers": 3}));
    cloud(fleet, "destroy a -y").exits(0).says("was destroyed");
    // One of these listings is the driver's own, just before it asks for the change.
    for listing in 1..=4 {
        provider.faults(&json!({"dropped_listing": listing}));
        cloud(fleet, &format!("destroy {} -y", ["b", "c", "d", "e"][listing - 1])).exits(0).says("was destroyed");
    }
    provider.faults(&json!({}));
    cloud(fleet, "create web g h i j k -y").exits(0);
    cloud(fleet, "destroy g h i j k -y").exits(0);
    assert!(provider.running().is_empty());
}

#[test]
#[ignore = "needs moto"]
fn a_server_that_the_list_leaves_out_is_asked_for_by_its_id() {
    let provider = start();
    let fleet = &provider.fleet;
    cloud(fleet, "create web a b c -y").exits(0);
    provider.faults(&json!({"hide": true, "by_id": 500}));
    for command in ["create web a -y", "destroy a -y"] {
        cloud(fleet, command).exits(1).says("the provider cannot say whether it exists");
    }
    provider.faults(&json!({"hide": true}));
    cloud(fleet, "create web a -y").exits(0).says("exists, and is running");
    cloud(fleet, "destroy b -y").exits(0).says("was destroyed");
    assert_eq!(provider.running(), ["a", "c"]);

    // One that the provider has denied outright shows again when it is back.
    provider.faults(&json!({"hide": true, "by_id": 404}));
    cloud(fleet, "destroy c -y").exits(0).says("had gone already");
    provider.edit("\"site\"", "\"site\",\"project_domain_id\":\"other\"");
    cloud(fleet, "create web a -y").exits(1).says("was made in the account");
    provider.edit(",\"project_domain_id\":\"other\"", "");
    provider.faults(&json!({}));
    assert_eq!(cloud(fleet, "list --out json").json()["aws"]["openstack"]["c"]["state"], "running");
    cloud(fleet, "create web c -y").exits(0);
    assert_eq!(provider.running(), ["a", "c"]);
}

#[test]
#[ignore = "needs moto"]
fn salts_settings_are_sent_or_refused_and_others_give_a_warning() {
    let provider = start();
    let fleet = &provider.fleet;
    for (settings, cause) in [
        ("boot_from_volume: true", "cannot use the setting `boot_from_volume`"),
        ("ip_pool: public", "floating address"),
        ("nics: [port-id: p]", "`port-id` in `nics`"),
        ("flavor: m1.huge", "`size` is m1.small, but `flavor` is m1.huge"),
        ("size: null", "`size` is missing"),
    ] {
        fleet.write("site.map", &format!("web: [a: {{{settings}}}]"));
        cloud(fleet, "map site.map --test").exits(1).says(cause);
    }
    let disks = json!([{"boot_index": 0, "source_type": "image", "uuid": "image-1", "destination_type": "volume"}]);
    let settings = json!({
        "flavor": "m1.small", "nics": [{"net-name": "private"}], "block_device_mapping_v2": disks,
        "scheduler_hints": {"group": "g"}, "security_group": "www", "auto_ip": false, "ssh_username": "debian",
    });
    fleet.write("site.map", &json!({"bare": {"a": settings}}).to_string());
    cloud(fleet, "map site.map -y").exits(0).says("no setting `security_group`").never_says("no setting `ssh_");
    let server = &provider.state()["machines"][0];
    assert_eq!(
        json!(["flavorRef", "imageRef", "networks", "block_device_mapping_v2", "hints"].map(|key| &server[key])),
        json!(["2", "", [{"uuid": "net-1"}], disks, {"group": "g"}])
    );
}

#[test]
#[ignore = "needs moto"]
fn user_data_keeps_its_parts_whether_it_is_gzipped_or_mime() {
    const SCRIPT: &str = "#!/bin/sh\necho é €\n";
    // As cloud-init does, this unpacks only the outermost gzip.
    const FIRST_PART: &str = "import base64, email, gzip, sys
data = base64.b64decode(sys.argv[1])
message = email.message_from_bytes(gzip.decompress(data) if data[0] == 0x1f else data)
own, join = [part for part in message.walk() if not part.is_multipart()]
sys.stdout.buffer.write(own.get_payload(decode=True))";
    let provider = start();
    let fleet = &provider.fleet;
    let mime = format!(
        "From nobody Fri Jan  1 00:00:00 2027\nContent-Type: multipart/mixed; boundary=x\nMIME-Version: 1.0\n\n\
         --x\nContent-Type: text/x-shellscript\n\n{SCRIPT}\n--x--\n"
    );
    fleet.write("master/script", SCRIPT).write("master/mime", &mime);
    assert!(
        Command::new("gzip")
            .args(["-k", "script", "mime"])
            .current_dir(fleet.path("master"))
            .status()
            .unwrap()
            .success()
    );
    for (number, file) in ["script", "script.gz", "mime", "mime.gz"].into_iter().enumerate() {
        cloud(fleet, &format!("create web m{number} userdata_file={file} -y")).exits(0);
        let mut python = fleet.own(Command::new("python3"));
        python.args(["-c", FIRST_PART, provider.state()["machines"][number]["user_data"].as_str().unwrap()]);
        assert_eq!(Background::start(python).finish().exits(0).text(), SCRIPT, "{file}");
    }
    std::fs::write(fleet.path("master/cut.gz"), &std::fs::read(fleet.path("master/mime.gz")).unwrap()[..40]).unwrap();
    cloud(fleet, "create web cut userdata_file=cut.gz -y").exits(1).says("cannot unpack the user data");
}
