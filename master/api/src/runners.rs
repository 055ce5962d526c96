//! The runners that the master has itself. docs/reference/runners.md is made from this table.

/// What a runner does, which decides who may call it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Templates and read-only callers may call it too.
    Reads,
    /// It renders pillar, or templates that may.
    Renders,
    Acts,
}

pub struct Runner {
    /// Its name, and then its aliases, with spaces between them.
    pub names: &'static str,
    /// As Python would write them.
    pub parameters: &'static str,
    pub effect: Effect,
    pub doc: &'static str,
}

const fn runner(effect: Effect, names: &'static str, parameters: &'static str, doc: &'static str) -> Runner {
    Runner { names, parameters, effect, doc }
}

use Effect::{Acts, Reads, Renders};

const TARGET: &str = "tgt='*', tgt_type='glob'";
const PINGED: &str = "tgt='*', tgt_type='glob', timeout=None, gather_job_timeout=None";
const JOB: &str = "tgt, fun, arg=(), timeout=None, tgt_type='glob', kwarg=None";
const SEARCH: &str = "search_function=None, search_target=None, user=None, limit=1000";

#[rustfmt::skip]
pub const RUNNERS: &[Runner] = &[
    runner(Reads, "cache.grains", TARGET, "The stored grains of each matching minion."),
    runner(Reads, "cache.mine", TARGET, "All that each matching minion has in the mine."),
    runner(Renders, "cache.pillar", TARGET, "Each matching minion's pillar, rendered from its stored grains."),
    runner(Acts, "cache.clear_mine cache.clear_all", "tgt, tgt_type='glob'", "Takes the matching minions out of the mine."),
    runner(Acts, "cache.clear_mine_func", "tgt, tgt_type='glob', clear_mine_func_flag=None", "Takes one name of theirs out of the mine."),
    runner(Reads, "cache.clear_pillar cache.clear_grains pillar.clear_pillar_cache fileserver.clear_cache fileserver.clear_file_list_cache \
                   saltutil.sync_all saltutil.sync_grains saltutil.sync_modules saltutil.sync_runners saltutil.sync_pillar saltutil.sync_states saltutil.sync_utils",
           "*args, **kwargs", "Succeeds, since Brine has nothing stale to clear or to copy."),
    runner(Acts, "cloud.action", "func, instances=None, instance=None, provider=None, cloudmap=None, path=None, map_data=None, test=False",
           "Does `show_instance`, `start`, `stop` or `reboot` for some machines, or for those of a map."),
    runner(Acts, "cloud.create", "provider, instances, vm_overrides=None, test=False, max_parallel=None, **kwargs",
           "Creates machines at a provider, from the settings given."),
    runner(Acts, "cloud.destroy", "instances=None, path=None, map_data=None, test=False, max_parallel=None",
           "Destroys machines that Brine made, or those of a map, and deletes their keys."),
    runner(Acts, "cloud.forget", "instances, test=False", "Makes machines no longer Brine's. They and their keys stay."),
    runner(Renders, "cloud.full_query", "provider=None, path=None, map_data=None", "All that each provider says of its machines."),
    runner(Renders, "cloud.list_images", "provider='all'", "The images of each provider."),
    runner(Renders, "cloud.list_locations", "provider='all'", "The locations of each provider."),
    runner(Renders, "cloud.list_profiles", "provider='all'", "The profiles of each provider."),
    runner(Renders, "cloud.list_providers", "", "The providers, with their drivers."),
    runner(Renders, "cloud.list_sizes", "provider='all'", "The sizes of each provider."),
    runner(Acts, "cloud.map_run", "path=None, map_data=None, map_pillar=None, instances=None, vm_overrides=None, test=False, max_parallel=None, parallel=True",
           "Creates the machines of a map, or those of them that `instances` names."),
    runner(Acts, "cloud.profile", "prof=None, instances=None, vm_overrides=None, test=False, max_parallel=None, **kwargs",
           "Creates machines from a profile."),
    runner(Renders, "cloud.query", "query_type='list_nodes', provider=None, path=None, map_data=None", "The machines of each provider, or those of a map."),
    runner(Renders, "cloud.select_query", "provider=None, path=None, map_data=None", "The same, with the fields that `query.selection` lists."),
    runner(Reads, "config.values", "", "The master's nodegroups, reactor rules and roots, and the keys under `options` that begin with `saltgui_`."),
    runner(Reads, "doc.runner", "", "What each of these runners does."),
    runner(Acts, "event.send", "tag, data=None", "Sends an event in the master's name."),
    runner(Reads, "fileserver.envs", "backend=None, sources=False", "The environments of the state tree."),
    runner(Reads, "fileserver.file_list", "saltenv='base', backend=None", "The files of an environment."),
    runner(Reads, "fileserver.dir_list", "saltenv='base', backend=None", "The folders of an environment."),
    runner(Reads, "fileserver.remotes", "", "The git remotes with their commits, and when each was fetched."),
    runner(Acts, "fileserver.update", "backend=None, remotes=None", "Fetches the git remotes of both trees."),
    runner(Acts, "git_pillar.update", "branch=None, repo=None", "Fetches the git remotes of the pillar."),
    runner(Reads, "jobs.active", "display_progress=False", "The jobs that have not ended, with the minions that are at work on each."),
    runner(Reads, "jobs.list_jobs", SEARCH, "The latest jobs."),
    runner(Reads, "jobs.last_run", "function=None, target=None", "The latest job, with its returns."),
    runner(Reads, "jobs.list_job", "jid", "A job with its returns."),
    runner(Reads, "jobs.print_job", "jid", "The same, under the job's id."),
    runner(Reads, "jobs.lookup_jid", "jid, returned=True, missing=False", "Each minion's return."),
    runner(Reads, "jobs.exit_success", "jid", "Whether each minion succeeded."),
    runner(Reads, "key.list_all", "", "The ids that have a key in each state."),
    runner(Reads, "key.list", "match", "The same for one state: `accepted`, `pre`, `rejected`, `denied` or `all`."),
    runner(Reads, "key.name_match", "match", "The same for the ids that match a glob."),
    runner(Reads, "key.finger", "match, hash_type=None", "Their fingerprints."),
    runner(Acts, "key.accept", "match, include_rejected=False, include_denied=False", "Accepts the pending keys whose ids match a glob. A denied key can only be deleted."),
    runner(Acts, "key.reject", "match, include_accepted=False, include_denied=False", "Rejects them."),
    runner(Acts, "key.delete", "match", "Deletes the keys whose ids match a glob."),
    runner(Acts, "key.accept_dict", "match, include_rejected=False, include_denied=False", "Accepts the keys that are listed as `key.list_all` lists them."),
    runner(Acts, "key.reject_dict", "match, include_accepted=False, include_denied=False", "Rejects them."),
    runner(Acts, "key.delete_dict", "match", "Deletes them."),
    runner(Reads, "manage.up", PINGED, "The matching minions that are connected."),
    runner(Reads, "manage.down", "removekeys=False, tgt='*', tgt_type='glob', timeout=None, gather_job_timeout=None",
           "Those that are not. `removekeys` deletes their keys."),
    runner(Reads, "manage.status", "output=True, tgt='*', tgt_type='glob', timeout=None, gather_job_timeout=None", "Both, under `up` and `down`."),
    runner(Reads, "manage.present manage.alived manage.joined manage.allowed manage.list_state minions.connected", "subset=None, show_ip=False",
           "The connected minions, or with `show_ip` the address of each."),
    runner(Reads, "manage.not_present manage.not_alived manage.list_not_state", "subset=None, show_ip=False", "The accepted minions that are not connected."),
    runner(Reads, "manage.versions", "", "Each minion's release, by whether it is the master's."),
    runner(Reads, "mine.get", "tgt, fun, tgt_type='glob'", "What each matching minion has in the mine under `fun`, whatever its `allow_tgt`."),
    runner(Acts, "mine.update", "tgt, tgt_type='glob', clear=False, mine_functions=None", "Runs `mine.update` on the matching minions, and waits."),
    runner(Renders, "pillar.show_pillar", "minion, saltenv=None, pillarenv=None", "A minion's pillar, rendered from its stored grains."),
    runner(Reads, "reactor.list", "", "The reactor's rules."),
    runner(Reads, "reactor.history", "limit=20", "The latest jobs of reactions with their causes, and the reactions that failed or were stopped."),
    runner(Renders, "reactor.show", "tag=None, data=None, minion=None, event=None",
           "What an event would start, which is a stored one if `event` has its id. It starts nothing."),
    runner(Acts, "salt.execute", JOB, "Runs a function on minions, and gives their returns."),
    runner(Acts, "salt.execute_async", JOB, "Starts that job, and gives its id."),
    runner(Renders, "state.event", "tagmatch='*', count=-1, after=None, timeout=5, pretty=False, quiet=False",
           "The next events, with the tags and the data that reaction files see. On the command line it follows them."),
    runner(Acts, "state.orchestrate state.orch state.sls", "mods, saltenv=None, test=None, exclude=None, pillar=None, pillarenv=None",
           "Runs an orchestration, and waits for it."),
    runner(Reads, "test.arg", "*args, **kwargs", "Gives its arguments back."),
    runner(Acts, "test.sleep", "s_time=10", "Waits that many seconds."),
];

impl Runner {
    pub fn named(name: &str) -> Option<&'static Self> {
        RUNNERS.iter().find(|runner| runner.names.split(' ').any(|known| known == name))
    }

    /// Whether Salt has the name as a wheel function, which its access lists keep apart from the runners.
    pub fn is_wheel(name: &str) -> bool {
        ["key.", "config.", "minions."].iter().any(|module| name.starts_with(module))
    }

    /// Its first name.
    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }
}
