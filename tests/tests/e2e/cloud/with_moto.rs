//! The EC2 driver and Libcloud's, against the servers in tests/cloud. `tests/cloud.sh` runs these.

use std::process::Command;

use base64::Engine;
use brine_tests::{Background, Fleet, MASTER, wait_for, wait_until};
use serde_json::{Value, json};

use super::cloud;

mod openstack;

const SECRET: &str = "dummy-secret-tiger-42";

struct Provider {
    fleet: Fleet,
    url: String,
    _server: Background,
}

impl Provider {
    /// A master with the provider `aws`, the profile `web`, and `ten.map`.
    fn start(server: &str, settings: impl Fn(&str) -> Value) -> Self {
        let (fleet, python) = (Fleet::unstarted(), std::env::var("BRINE_TEST_CLOUD_PYTHON").unwrap());
        let mut command = fleet.own(Command::new(&python));
        command.arg(format!("{}/cloud/{server}.py", env!("CARGO_MANIFEST_DIR"))).arg(fleet.root());
        let server = Background::start(command);
        let url = wait_for("the provider", || server.stdout_so_far().strip_suffix('\n').map(str::to_owned));
        fleet
            .configure(MASTER, &format!("python: {python}"))
            .write("master/cloud", "{minion: {master: master.example.com}, wait: false}")
            .write("master/cloud.providers", &json!({"aws": settings(&url)}).to_string())
            .write("master/cloud.profiles", "web: {provider: aws, image: ami-12345678, size: t3.small}")
            .write("ten.map", "web:\n{% for n in range(10) %}\n  - web{{ n }}\n{% endfor %}");
        let provider = Self { fleet, url, _server: server };
        provider.start_master(&[]);
        provider
    }

    fn ec2(driver: &str) -> Self {
        Self::start(
            "ec2",
            |url| json!({"driver": driver, "libcloud": "ec2", "id": "AKIADUMMY", "key": SECRET, "location": "eu-central-1", "endpoint": url}),
        )
    }

    /// It has none of this machine's credentials, and asks no metadata service.
    fn start_master(&self, variables: &[(&str, &str)]) {
        let mut command = self.fleet.command(MASTER, MASTER, &["serve"]);
        std::env::vars()
            .filter(|(name, _)| name.starts_with("AWS_"))
            .for_each(|(name, _)| _ = command.env_remove(name));
        command.env("HOME", self.fleet.root()).env("AWS_EC2_METADATA_DISABLED", "true").envs(variables.iter().copied());
        self.fleet.start_as(MASTER, command);
        self.fleet.await_master(MASTER);
    }

    fn faults(&self, faults: &Value) {
        self.fleet.write("faults.json", &faults.to_string());
    }

    fn state(&self) -> Value {
        serde_json::from_str(&self.fleet.read("cloud.json")).unwrap()
    }

    /// The name of each running instance, sorted.
    fn running(&self) -> Vec<String> {
        let machines = self.state()["machines"].as_array().unwrap().clone();
        let mut names: Vec<_> = machines
            .iter()
            .filter(|it| it["state"] == "running")
            .map(|it| it["name"].as_str().unwrap().to_owned())
            .collect();
        names.sort();
        names
    }

    fn edit(&self, from: &str, to: &str) {
        self.fleet.write("master/cloud.providers", &self.fleet.read("master/cloud.providers").replace(from, to));
    }

    /// What boto3 prints for an expression with `ec2` in it.
    fn boto(&self, expression: &str) -> String {
        let client = format!(
            "boto3.client('ec2', 'eu-central-1', endpoint_url='{}', aws_access_key_id='AKIADUMMY', aws_secret_access_key='{SECRET}')",
            self.url
        );
        let mut command = self.fleet.own(Command::new(std::env::var("BRINE_TEST_CLOUD_PYTHON").unwrap()));
        command
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .args(["-c", &format!("import boto3; ec2 = {client}; print({expression})")]);
        Background::start(command).finish().exits(0).text().trim().to_owned()
    }
}

fn ten() -> Vec<String> {
    (0..10).map(|number| format!("web{number}")).collect()
}

fn ten_are_made_once_through_throttling(driver: &str) -> Provider {
    let provider = Provider::ec2(driver);
    let fleet = &provider.fleet;
    provider.faults(&json!({"throttle": true}));
    cloud(fleet, "map ten.map -y").exits(0).never_says(SECRET);
    assert_eq!(provider.running(), ten());
    assert!(provider.state()["throttled"].as_u64() >= Some(10));
    provider.faults(&json!({}));
    cloud(fleet, "map ten.map -y").exits(0).never_says("would");
    assert_eq!(provider.state()["launches"].as_array().unwrap().len(), 10);
    let data =
        base64::engine::general_purpose::STANDARD.decode(provider.state()["launches"][0]["UserData"].as_str().unwrap());
    assert!(String::from_utf8(data.unwrap()).unwrap().contains("master.example.com:14507"));

    provider.boto("ec2.run_instances(ImageId='ami-12345678', MinCount=1, MaxCount=1, TagSpecifications=[{'ResourceType': 'instance', 'Tags': [{'Key': 'Name', 'Value': 'theirs'}]}])");
    cloud(fleet, "destroy theirs web0 -y").exits(1).says("Brine did not make it");
    provider.faults(&json!({"throttle": true}));
    cloud(fleet, "destroy --map ten.map -y").exits(0);
    assert_eq!(provider.running(), ["theirs"]);
    assert!(!fleet.stored().contains(SECRET) && !fleet.log(MASTER).contains(SECRET));
    provider
}

/// The provider makes all ten, but neither answers nor lists them before the master is back.
fn ten_are_made_once_through_a_kill(driver: &str) {
    let provider = Provider::ec2(driver);
    let fleet = &provider.fleet;
    provider.faults(&json!({"hold": true, "hide": true}));
    let _waiting = fleet.start_master_command(&["cloud", "map", "ten.map", "-y"]);
    wait_until("the requests", || provider.running().len() == 10);
    fleet.stop(MASTER, "KILL");
    provider.faults(&json!({"hide": true}));
    provider.start_master(&[]);
    cloud(fleet, "map ten.map -y").exits(0);
    assert!(provider.state()["repeats"].as_u64() >= Some(10));
    cloud(fleet, "map ten.map -y").exits(0).says("does not list it yet");
    provider.faults(&json!({}));
    cloud(fleet, "map ten.map -y").exits(0).says("exists, and is running").never_says("would");
    assert_eq!(provider.running(), ten());
}

#[test]
#[ignore = "needs moto"]
fn ec2_makes_ten_once_through_throttling_and_pages() {
    assert!(ten_are_made_once_through_throttling("ec2").state()["pages"].as_u64() > Some(0));
}

#[test]
#[ignore = "needs moto"]
fn libcloud_makes_ten_once_through_throttling() {
    ten_are_made_once_through_throttling("libcloud");
}

#[test]
#[ignore = "needs moto"]
fn ec2_makes_ten_once_through_a_kill() {
    ten_are_made_once_through_a_kill("ec2");
}

#[test]
#[ignore = "needs moto"]
fn libcloud_makes_ten_once_through_a_kill() {
    ten_are_made_once_through_a_kill("libcloud");
}

#[test]
#[ignore = "needs moto"]
fn a_lost_answer_is_told_from_a_refusal_and_another_account_from_an_absence() {
    let provider = Provider::ec2("ec2");
    let fleet = &provider.fleet;
    provider.faults(&json!({"lose_answers": true, "refuse": ["b"]}));
    cloud(fleet, "create web a b -y")
        .exits(1)
        .says("b was not created: InsufficientInstanceCapacity")
        .says("at aws) was created");
    assert_eq!(provider.running(), ["a"]);

    provider.faults(&json!({}));
    // A machine stays in its region when the provider moves on.
    provider.edit("\"eu-central-1\"", "\"us-east-2\",\"visibility_timeout\":0");
    cloud(fleet, "create web a -y").exits(0).says("exists, and is running");
    provider.edit("AKIADUMMY", "AKIAOTHER");
    cloud(fleet, "create web a -y").exits(1).says("was made in the account 123456789012");
    cloud(fleet, "destroy a -y").exits(1).says("210987654321");
    provider.edit("AKIAOTHER", "AKIADUMMY");
    provider.edit(SECRET, "wrong-secret");
    cloud(fleet, "create web a -y").exits(1).says("AuthFailure");
    provider.edit("wrong-secret", SECRET);

    fleet.master(&["runner", "cloud.action", "stop", "a"]).exits(0);
    cloud(fleet, "create web a -y").exits(0).says("is stopped");
    provider.boto(&format!("ec2.terminate_instances(InstanceIds=[{}])", provider.state()["machines"][0]["id"]));
    cloud(fleet, "create web a -y").exits(0).says("has gone");
    assert_eq!(provider.running(), ["a"]);
}

#[test]
#[ignore = "needs moto"]
fn credentials_come_from_a_state_the_environment_a_file_or_a_role() {
    let provider = Provider::start("ec2", |url| json!({"driver": "ec2", "endpoint": url}));
    let fleet = &provider.fleet;
    cloud(fleet, "list").exits(1).says("no usable credentials");
    fleet
        .write("pillar/top.sls", "base: {_master: [aws]}")
        .write("pillar/aws.sls", &format!("aws: {{id: AKIADUMMY, key: {SECRET}}}"));
    let inline = format!(
        "cloud_provider: own, driver: ec2, endpoint: '{}', id: {{{{ pillar.aws.id }}}}, key: {{{{ pillar.aws.key }}}}",
        provider.url
    );
    fleet.write("states/one.sls", &format!("one: {{cloud.present: [{inline}, image: ami-12345678, size: t3.nano]}}"));
    fleet.master(&["orchestrate", "one"]).exits(0).never_says(SECRET);
    assert!(provider.running() == ["one"] && !fleet.stored().contains(SECRET));

    // Neither a dry run nor credentials that do not show the machine replace those of its record.
    let with_id = |id: &str, test: &str| {
        fleet.master(&["orchestrate", "one", &format!("pillar={{aws: {{id: {id}}}}}"), test]).exits(0)
    };
    with_id("AKIAOTHER", "test=False");
    with_id("AKIANEWER", "test=True").says("would be recorded");
    with_id("AKIADUMMY", "test=True").never_says("would be recorded");
    with_id("AKIANEWER", "test=False");
    fleet.master(&["runner", "cloud.action", "reboot", "one"]).exits(0);
    assert_eq!(provider.state()["signer"], "AKIANEWER");

    let lists_it =
        || assert_eq!(cloud(fleet, "list aws --out json").exits(0).json()["aws"]["ec2"]["one"]["size"], "t3.nano");
    fleet.write(
        ".aws/credentials",
        &format!("[default]\naws_access_key_id = AKIADUMMY\naws_secret_access_key = {SECRET}\n"),
    );
    lists_it();
    std::fs::remove_file(fleet.path(".aws/credentials")).unwrap();
    fleet.stop(MASTER, "TERM");
    provider.start_master(&[("AWS_ACCESS_KEY_ID", "AKIADUMMY"), ("AWS_SECRET_ACCESS_KEY", SECRET)]);
    lists_it();
    provider.edit("\"driver\"", "\"role_arn\":\"arn:aws:iam::123456789012:role/deploy\",\"driver\"");
    lists_it();
    assert_eq!(provider.state()["signer"], "ASIAROLE0123456789AB");
    cloud(fleet, "destroy one -y").exits(0);
    assert!(provider.running().is_empty());
}

#[test]
#[ignore = "needs moto"]
fn the_settings_of_salts_ec2_profiles_reach_the_request() {
    let provider = Provider::ec2("ec2");
    let subnet = provider.boto("ec2.create_subnet(VpcId=ec2.describe_vpcs()['Vpcs'][0]['VpcId'], CidrBlock='172.31.200.0/24', TagSpecifications=[{'ResourceType': 'subnet', 'Tags': [{'Key': 'Name', 'Value': 'back'}]}])['Subnet']['SubnetId']");
    let group = provider.boto("ec2.create_security_group(GroupName='www', Description='x', VpcId=ec2.describe_vpcs()['Vpcs'][0]['VpcId'])['GroupId']");
    let image = provider.boto("ec2.register_image(Name='golden')['ImageId']");
    provider.fleet.write(
        "master/cloud.profiles",
        "web: {provider: aws, image: golden, size: t3.small, subnetname: back, securitygroupname: www, ebs_optimized: true, ssh_username: admin,
               del_root_vol_on_destroy: true, block_device_mappings: [{DeviceName: /dev/sda1, Ebs.VolumeSize: 30}],
               volumes: [{size: 10, device: /dev/sdf, type: gp3}], tag: {team: 'a&b=c'}, colour: red,
               create_arguments: {MetadataOptions: {HttpTokens: required}, MaxCount: 5,
                                  TagSpecification: [{ResourceType: volume, Tag: [{Key: a, Value: b}]}], Action: TerminateInstances}}",
    );
    cloud(&provider.fleet, "create web a -y").exits(0).says("no setting `colour`").never_says("ssh_username");
    let expected = json!({
        "ImageId": image, "SubnetId": subnet, "SecurityGroupId.1": group, "EbsOptimized": "true", "MaxCount": "1",
        "BlockDeviceMapping.1.Ebs.DeleteOnTermination": "true", "BlockDeviceMapping.2.Ebs.VolumeSize": "10",
        "BlockDeviceMapping.2.Ebs.DeleteOnTermination": "false", "TagSpecification.1.ResourceType": "volume", "TagSpecification.2.Tag.1.Value": "a&b=c", "MetadataOptions.HttpTokens": "required",
    });
    let sent = &provider.state()["launches"][0];
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&sent[name], value, "{name} in {sent}"));
    cloud(&provider.fleet, "create web b tag=[a] --test").exits(1).says("`tag` must be a mapping");
    provider.fleet.write("master/big", &"#".repeat(16 << 10));
    cloud(&provider.fleet, "create web b userdata_file=big -y").exits(1).says("EC2 takes 16384");
    cloud(&provider.fleet, "create web b location=evil.example/ -y").exits(1).says("must be a region");
    provider.fleet.master(&["runner", "cloud.list_images"]).exits(0).says("golden");
    provider.fleet.master(&["runner", "cloud.list_locations", "aws"]).exits(0).says("eu-central-1");
}

#[test]
#[ignore = "needs moto"]
fn a_provider_that_creates_by_get_is_asked_once_and_its_errors_show_no_query() {
    let settings = |url: &str| json!({"driver": "libcloud", "libcloud": "cloudstack", "id": "tiger-id", "key": SECRET, "endpoint": url, "connection": {"path": "/api"}});
    let provider = Provider::start("cloudstack", settings);
    let fleet = &provider.fleet;
    fleet.write("master/cloud.profiles", "web: {provider: aws, image: debian, size: small}");
    provider.faults(&json!({"throttle_polls": true}));
    cloud(fleet, "create web a -y").exits(1).says("it is not known whether a");
    provider.faults(&json!({"echo_address": true}));
    cloud(fleet, "create web b -y").exits(1).never_says("tiger-").never_says("userdata");
    provider.faults(&json!({}));
    cloud(fleet, "create web c -y").exits(0);
    assert_eq!(provider.running(), ["a", "c"]);
    // Libcloud calls this state `terminated`.
    provider.faults(&json!({"state": "Error"}));
    cloud(fleet, "destroy c -y").exits(0).says("was destroyed");
    assert_eq!(provider.running(), ["a"]);
}
