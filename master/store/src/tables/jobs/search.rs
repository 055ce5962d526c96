//! Lists the jobs that match a filter.

use std::collections::HashMap;

use brine_master_api::{JobFilter, JobSummary};
use brine_proto::job::{JobSpec, Status};
use brine_proto::{JobId, MinionId};

use crate::error::Result;
use crate::sql::cell::{Cell, IntoCell, without_nul};
use crate::sql::{Access, Sql};
use crate::store::Store;

/// Collects the parameters of a statement that is put together from conditions.
#[derive(Default)]
struct Parameters<'a>(Vec<Cell<'a>>);

impl<'a> Parameters<'a> {
    fn next_name(&self) -> String {
        format!("${}", self.0.len() + 1)
    }

    fn add(&mut self, value: Cell<'a>) -> String {
        let name = self.next_name();
        self.0.push(value);
        name
    }

    fn matches_glob(&mut self, db: &dyn Sql, column: &str, glob: &str) -> String {
        let (condition, pattern) = db.matches_glob(column, &self.next_name(), &without_nul(glob));
        self.0.push(Cell::Text(Some(pattern.into())));
        condition
    }

    fn minion_is_among(&mut self, db: &dyn Sql, minions: &[MinionId]) -> String {
        db.is_in_list("minion", &self.add(Cell::List(minions.iter().map(MinionId::to_string).collect())))
    }
}

fn matching_specs(db: &mut dyn Sql, filter: &JobFilter) -> Result<Vec<JobSpec>> {
    let (mut parameters, mut of_job, mut of_target) = (Parameters::default(), vec!["1 = 1".to_owned()], Vec::new());
    for (comparison, value) in [
        ("jid <", filter.before.as_ref().map(IntoCell::into_cell)),
        ("jid >", filter.after.as_ref().map(IntoCell::into_cell)),
        ("jid =", filter.jid.as_ref().map(IntoCell::into_cell)),
        ("actor =", filter.user.as_ref().map(IntoCell::into_cell)),
        ("created_us >=", filter.since_us.map(IntoCell::into_cell)),
    ] {
        of_job.extend(value.map(|value| format!("{comparison} {}", parameters.add(value))));
    }
    for globs in filter.function.iter().map(std::slice::from_ref).chain(filter.functions.as_deref()) {
        let mut any = vec!["1 = 0".to_owned()];
        any.extend(globs.iter().map(|glob| parameters.matches_glob(db, "function", glob)));
        of_job.push(format!("({})", any.join(" OR ")));
    }
    of_target.extend(filter.within.as_ref().map(|minions| parameters.minion_is_among(db, minions)));
    of_target.extend(filter.minion.as_ref().map(|glob| parameters.matches_glob(db, "minion", glob)));
    of_target.extend(filter.status.map(|status| format!("status = {}", parameters.add(status.name().into_cell()))));
    of_target.extend(
        filter
            .may_have_changed
            .then(|| "(changed <> 0 OR function NOT LIKE 'state.%' OR function LIKE '%,%')".to_owned()),
    );
    if !of_target.is_empty() {
        let conditions = of_target.join(" AND ");
        of_job.push(format!("(SELECT 1 FROM targets WHERE targets.jid = jobs.jid AND {conditions} LIMIT 1) = 1"));
    }
    let (conditions, limit) = (of_job.join(" AND "), parameters.add(filter.limit.into_cell()));
    let sql = format!("SELECT spec FROM jobs WHERE {conditions} ORDER BY jid DESC LIMIT {limit}");
    db.rows(&sql, &parameters.0, |row| row.decoded("spec"))
}

impl Store {
    /// The newest job comes first.
    pub fn jobs(&self, filter: &JobFilter) -> Result<Vec<JobSummary>> {
        self.transact(Access::Read, |db| {
            let (specs, mut parameters) = (matching_specs(db, filter)?, Parameters::default());
            let among =
                filter.within.as_ref().map(|minions| format!("AND {}", parameters.minion_is_among(db, minions)));
            let among = among.unwrap_or_default();
            let sql = |jid: &str| {
                format!(
                    "SELECT jid, status, count(*) AS minions, max(wall_us) AS wall_us,
                            CAST(sum(changed) AS BIGINT) AS changed
                     FROM targets WHERE jid = {jid} {among} GROUP BY jid, status"
                )
            };
            let mut totals: HashMap<JobId, (Vec<_>, Option<u64>, i64)> = HashMap::new();
            let jids: Vec<&str> = specs.iter().map(|spec| spec.jid.as_str()).collect();
            db.each_of(&sql, &parameters.0, &jids, &mut |row| {
                let (counts, wall_us, changed) = totals.entry(row.get("jid")?).or_default();
                counts.push((row.get::<Status>("status")?, row.get::<u64>("minions")? as usize));
                *wall_us = (*wall_us).max(row.get("wall_us")?);
                *changed += row.get::<i64>("changed")?;
                Ok(())
            })?;
            let summary = |spec: JobSpec| {
                let (mut counts, wall_us, changed) = totals.remove(&spec.jid).unwrap_or_default();
                counts.sort_by_key(|(status, _)| status.name());
                JobSummary { spec, counts, wall_us, changed: changed.try_into().ok() }
            };
            Ok(specs.into_iter().map(summary).collect())
        })
    }
}
