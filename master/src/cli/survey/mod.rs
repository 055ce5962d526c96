//! What `master import-config` finds beyond the master's settings.

mod inventories;
mod names;
mod scan;
mod trees;

use brine_salt::SaltConfig;
use brine_setup::{Import, Verdict};

pub(super) fn survey(salt: &SaltConfig, import: &mut Import) {
    match SaltConfig::read(&salt.file.with_file_name("minion")) {
        Ok(minion) if minion.exists() => {
            import.survey.add_all("this host's minion: ", Import::of_minion_on_standby(&minion).survey)
        }
        Ok(_) => {}
        Err(cause) => import.survey.add(Verdict::Attention, "this host's minion", cause, ""),
    }
    let minions = inventories::minions(salt, &mut import.survey);
    let settings = import.text();
    if let Err(failure) = trees::survey(&settings, minions, &mut import.survey) {
        import.survey.add(Verdict::Attention, "the trees were not surveyed", failure.message, "");
    }
    inventories::roster(salt, &mut import.survey);
    inventories::clouds(salt, &mut import.survey);
}
