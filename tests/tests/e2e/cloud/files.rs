//! Provider, profile and map files.

use serde_json::json;

use super::{cloud, fleet, machines};

#[test]
fn files_are_rendered_merged_and_extended_as_people_write_them() {
    let fleet = fleet("", &json!({"deploy": false}));
    fleet
        .write("pillar/provision.sls", "big: huge\ncloud: {profiles: {piled: {extends: web, image: from-pillar}}}")
        .write("master/cloud", "image: global")
        .write("master/cloud.providers.d/more.conf", "\u{feff}there:\r\n  - extends: here:local\r\n    location: north\r\n    profiles:\r\n      nested: {size: tiny}\r\n")
        .write("master/cloud.providers.d/more.conf.bak", "{{{")
        .write("master/cloud.profiles.d/a.conf", "base: {size: unused}\nlarge: {extends: medium, size: {{ pillar.big }}}\nmedium: {extends: web, image: own}")
        .write("maps/db.map", "nested: db1")
        .write("maps/site.map", "include: ['d*.map']\nlarge:\n{% for n in [1, 2] %}\n  - web{{ n }}\n{% endfor %}\n  - 007:\n      size: odd\npiled: {p1: }\nweb:\n");
    let plan = cloud(&fleet, "map maps/site.map --test").exits(0);
    plan.says("db1 would be created at there (profile nested, size tiny, image global, location north)")
        .says("web2 would be created at here (profile large, size huge, image own)")
        .says("size odd")
        .says("p1 would be created at here (profile piled, size small, image from-pillar)");
}

#[test]
fn a_mistake_stops_everything_before_any_machine_is_made() {
    let fleet = fleet("", &json!({}));
    fleet.write("master/cloud.profiles.d/a.conf", "later: {extends: web, requires: [db1]}");
    cloud(&fleet, "create web ok test=True -y").exits(2).says("--test");
    for (map, code, cause) in [
        ("web: [ok]\nwbe: [a]", 2, "there is no profile `wbe`"),
        ("web: [ok, ok]", 2, "ok more than once"),
        ("web: [ok: {requires: [gone]}]", 2, "gone, which is not in the map"),
        ("web: [ok, a: {requires: b}, b: {requires: a}]", 2, "cycle"),
        ("web:\n  - ok:\n    size: big", 2, "indent"),
        ("web: [ok, 'a b']", 2, "name"),
        ("include: [site.map]", 2, "nest"),
        ("- web", 2, "must hold a mapping"),
        ("web: [ok, a: {driver: nimbus}]", 1, "there is no driver `nimbus`"),
        ("web: [a: {minion: {id: same}}, b: {minion: {id: same}}]", 1, "would have the id same"),
        ("web: [ok, a: {grains: {big: {{ 'x' * 3000 }} }}]", 1, "limited to 2048 bytes"),
        ("later: [ok]", 2, "db1, which is not in the map"),
        ("web: [ok, a: {file_map: {a: b}}]", 1, "`file_map` needs SSH"),
        ("web: [ok, a: {userdata_file: gone.sh}]", 1, "gone.sh"),
        ("web: [ok, a: {userdata: /srv/first.sh}]", 1, "`userdata_file: /srv/first.sh`"),
        ("web: [ok, a: {userdata: 'salt://first'}]", 1, "`userdata_file: salt://first`"),
        ("web: [ok, a: {driver: libcloud, location: 'localhost:1/'}]", 1, "`location` must be a region"),
        ("web: [ok, a: {join_timeout: soon}]", 1, "`join_timeout` must be a number"),
        ("web: [ok, a: {minion: {master: 'a b'}}]", 1, "not an address"),
        ("web: [ok, a: {minion: {master: null}}]", 1, "needs its master's address"),
    ] {
        fleet.write("site.map", map);
        cloud(&fleet, "map site.map -y").exits(code).says(cause);
    }
    fleet.write("master/cloud.profiles.d/a.conf", "a: {extends: b}\nb: {extends: a}");
    cloud(&fleet, "list").exits(2).says("extends itself");
    fleet.write("master/cloud.profiles.d/a.conf", "a:\n  key: tiger-42\n   b: [");
    cloud(&fleet, "list").exits(2).says("a.conf:3").never_says("tiger-42");
    assert!(machines(&fleet).is_empty());
}
