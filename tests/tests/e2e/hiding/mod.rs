//! What is hidden because of where it stands, and what hiding must leave alone.

mod arguments;
mod data;
mod places;

use brine_tests::Fleet;

const HIDDEN: &str = "**********";

/// `web1` has this pillar, and logs all that it can.
fn fleet_with_pillar(pillar: &str) -> Fleet {
    let fleet = Fleet::of(&[]);
    fleet.join("web1", "log_level: debug");
    fleet.write("pillar/top.sls", "base: {web1: [app]}").write("pillar/app.sls", pillar);
    fleet
}
