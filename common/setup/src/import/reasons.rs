//! Why one of Salt's settings is not carried over, and what to do instead.

use brine_proto::{Value, glob};

use super::survey::Verdict::{self, Attention, NotNeeded, WillNotRun};

/// The names of all the settings of Salt 3007 and 3008.
const SALT_SETTINGS: &str = include_str!("salt_settings.txt");

/// These ask for something unusual when they are off, and the others when they are on.
const ON_BY_DEFAULT: &str = "autoload_dynamic_modules fileserver_followsymlinks state_auto_order";

/// These only tune Salt's own daemons, their caches and their output.
const TUNING: &str = "acceptance_wait_time* api_* archive_jobs auth_* *_before_connect bootstrap_delay cache_jobs cache_sreqs \
    clean_dynamic_modules cluster_* color con_cache conf_file cython_enable disable_aes_with_tls enable_*_grains enable_lspci \
    enable_legacy_startup_events *encryption_algorithm event_match_type file_buffer_size fileserver_interval fileserver_verify_config \
    gather_job_timeout gpg_cache* grains_cache* grains_refresh_* http_* ipc_* job_cache_store_endtime key_cache *_interval \
    *_niceness *_hwm master_async_mworker master_failback master_mworker_* master_shuffle master_stats* master_tries \
    master_uri_format max_event_size max_open_files memcache_* mine_return_job minion_data_cache* minion_id_caching \
    minion_memory_* minion_restart_command *sign*_messages *signing_* modules_max_memory multiprocessing optimization_order \
    permissive_pki_access pillar_cache* pillar_safe_render_error ping_on_rotate preserve_minion_cache process_count_max pub_* \
    publish_* random_* reactor_worker_threads recon_* rejected_retry request_* resolve_dns_fallback restart_on_error retry_dns* \
    return_retry_* rotate_aes_key salt_cp_chunk_size saltpip_* serial show_timeout sock_pool_size state_compress_ids \
    strip_colors unique_jid verify_env winrepo_* worker_* hash_type";

/// By the globs that a name matches. The first row that fits counts.
const REASONS: &[(&str, Verdict, &str)] = &[
    (
        "master_finger master_sign* verify_master* *pki_dir keysize",
        NotNeeded,
        "Brine has keys of its own; see `master enrol`",
    ),
    (
        "publish_port ret_port master_port *zmq* tcp_* transport ipv6",
        NotNeeded,
        "Brine uses one port, 4507 unless `port` is set",
    ),
    ("cachedir sock_dir pidfile root_dir", NotNeeded, "everything that Brine writes is in `data_dir`"),
    ("log_* *_logfile", NotNeeded, "Brine logs to standard error, and so to the journal"),
    ("user", NotNeeded, "the systemd unit chooses the user"),
    (
        "state_output* state_verbose state_tabular timeout show_jid cli_summary output",
        NotNeeded,
        "it is a flag of the command line",
    ),
    ("gpg_decrypt_must_succeed", NotNeeded, "a value that does not decrypt always stops the run"),
    ("state_queue", NotNeeded, "a state run always waits for the one in progress"),
    (
        "gitfs_* git_pillar* fileserver_backend svnfs_* hgfs_* minionfs_*",
        WillNotRun,
        "Brine reads folders, and its master also reads git; copy other files into one of those",
    ),
    (
        "master_tops",
        WillNotRun,
        "Brine has no external tops; write the assignments into top.sls, whose templates can read pillar",
    ),
    ("extension_modules *_dirs", WillNotRun, "put the code in `_modules`, `_pillar` and the like in `file_roots`"),
    ("autosign_* autoreject_* open_mode", WillNotRun, "admit minions with `master key token`"),
    (
        "publisher_acl_blacklist",
        WillNotRun,
        "Brine has no such list, so `publisher_acl` is left out too; write that with only what is allowed",
    ),
    ("rest_tornado rest_wsgi", WillNotRun, "use `rest_cherrypy`, which has the same routes but no websockets"),
    (
        "engines",
        WillNotRun,
        "run each as a service of its own, which can follow `master events` and send events through a webhook",
    ),
    (
        "event_return* ext_job_cache master_job_cache return",
        WillNotRun,
        "Brine has `returners` of its own, and can keep its store in PostgreSQL",
    ),
    (
        "syndic_master order_masters cluster_id cluster_peers",
        WillNotRun,
        "connect the minions directly, to several masters that share a store",
    ),
    ("thorium*", WillNotRun, "write the logic as reaction files"),
    ("schedule", WillNotRun, "write each entry in Brine's form, which starts a job or an orchestration"),
    ("reactor", WillNotRun, "a minion has no reactor; move the rules to the master"),
    (
        "ssh_use_home_key ssh_keepalive* ssh_merge_pillar *thin* min_extra_mods",
        NotNeeded,
        "`master ssh` uses your own SSH configuration, and sends one program",
    ),
    ("roster rosters", Attention, "Brine reads a flat roster or an Ansible inventory, from `roster_file`"),
    ("ssh_list_nodegroups", WillNotRun, "write those groups under `nodegroups`"),
    ("ssh_* enable_ssh_minions", WillNotRun, "hosts without a minion are reached only by `master ssh` and `salt-ssh`"),
    ("master_type", Attention, "a minion tries all the masters in its list, which must share a store"),
    ("client_acl", WillNotRun, "write it as `publisher_acl`"),
    ("mine_get", WillNotRun, "every minion can read the mine; limit each entry with `allow_tgt`"),
    ("backup_mode", WillNotRun, "give the states `backup: minion`"),
    ("providers", WillNotRun, "give the states that need it `provider`, or a module of the tree"),
    ("grains_deep_merge", WillNotRun, "a custom grain replaces a whole grain; merge it in the `_grains` module"),
    ("file_ignore_regex", WillNotRun, "those files would be served; list them in `file_ignore_glob`"),
    (
        "fileserver_followsymlinks fileserver_ignoresymlinks",
        WillNotRun,
        "links are always followed; list those that must not be served in `file_ignore_glob`",
    ),
    ("pillar_opts", WillNotRun, "put the values that states need into the pillar"),
    ("state_events", WillNotRun, "give the states `fire_event`, or follow a run with `master jobs show`"),
    (
        "state_auto_order",
        WillNotRun,
        "states run in the order in which they are written; `state.compare_salt` shows which move",
    ),
    ("snapper_states", WillNotRun, "call snapper from a first and a last state"),
    ("start_event_grains", WillNotRun, "read the grains in the reaction file with the runner `cache.grains`"),
    (
        "autoload_dynamic_modules extmod_* renderer_blacklist renderer_whitelist",
        WillNotRun,
        "every module and renderer of the tree is used; remove those that must not be",
    ),
    (
        "test disable_modules whitelist_* disabled_requisites global_state_conditions lock_saltenv module_executors sudo_user",
        WillNotRun,
        "Brine would not be restricted, so `cutover.to_brine` refuses this host without `force=True`; limit operators with `publisher_acl`",
    ),
];

pub(super) fn is_among(globs: &str, key: &str) -> bool {
    globs.split_whitespace().any(|pattern| glob::matches(pattern, key))
}

/// Any other key is the operator's own, or a module's.
pub(super) fn is_salts(key: &str) -> bool {
    SALT_SETTINGS.split_whitespace().any(|name| name == key)
}

pub(super) fn left_out(key: &str, value: &Value) -> (Verdict, &'static str) {
    let asks_for_nothing = value.is_truthy() == is_among(ON_BY_DEFAULT, key)
        || (key == "master_job_cache" && value.as_str() == Some("local_cache"));
    match REASONS.iter().find(|(globs, ..)| is_among(globs, key)) {
        Some((_, verdict, reason)) if *verdict == NotNeeded || !asks_for_nothing => (*verdict, reason),
        Some(_) => (NotNeeded, "it asks for nothing that Brine would not do"),
        None if is_among(TUNING, key) => (NotNeeded, "it tunes Salt's own daemons"),
        None => (Attention, "Brine has no such setting; check whether you rely on it"),
    }
}
