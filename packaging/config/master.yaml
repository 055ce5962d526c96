# Brine's master. Files in master.d/ are read after this one, in name order. Relative paths count from this folder.
# Each setting is shown with its default, or with an example. After a change, run `master check-config`.

# The address for minions, by UDP and by TCP. :: takes IPv6 and IPv4.
#interface: 0.0.0.0
#port: 4507

# Keys, the store and snapshots. After changing it, run `master install-service`.
#data_dir: /var/lib/brine/master

# The database that several masters share. Without it, the store is a SQLite file in data_dir.
# With a password, keep it in a file in master.d/ that only root and the service can read.
#store: postgres://brine@db.example.com/brine  # example

# Each environment's folders. Every accepted minion can read all of file_roots.
# The service sees a folder under /home, /root or /tmp only after `master install-service`.
#file_roots: {base: [/srv/salt]}
#pillar_roots: {base: [/srv/pillar]}

# A job waits until both trees have been left alone for a moment, and is refused if they keep changing.
# Leave out the files that always change, with globs such as '*.log'.
#snapshot_quiet: 500ms
#snapshot_timeout: 20s
#file_ignore_glob: []

# Accept any key for an id that has none. Whoever reaches the port can then read the tree; prefer `master key token`.
#auto_accept: false

# How many keys may wait for an operator, and for how long once their minions have gone.
#max_pending_keys: 20000
#keep_pending_keys: 1d

# Who besides root may run which functions on which minions. A name that ends in % is a group.
#publisher_acl: {alice: [test.ping, {"web*": [state.apply]}], "ops%": ["*"]}  # example

# How long `master audit` remembers.
#keep_audit: 365d

# Names for compound targets, or for lists of ids.
#nodegroups: {web: "web* and G@os:Debian"}  # example

# For every minion that does not set its own.
#renderer: jinja|yaml
#failhard: false

# Let pillar templates run commands on the master. Minions' grains reach those templates.
#pillar_commands: false
# The limit on rendering one minion's pillar.
#pillar_timeout: 60s

# The limit on jobs without --time-limit.
#time_limit: 1h  # example
# How long a disconnected minion's job is waited for.
#lost_after: 30s

# Whether minions may send files with `cp.push`, the limit for one file in MiB, and the limit for each minion's files.
#file_recv: false
#file_recv_max_size: 100
#file_recv_quota: 1GiB

# Jobs that the master starts by itself, `every` so often or by `cron`.
#schedule: {drift: {cron: "0 * * * *", splay: 5m, target: "*", function: state.apply, test: true}}  # example
# Apply the highstate to each minion when it first connects.
#highstate_on_join: false

# The reaction files for the events whose tags match.
#reactor: [{"salt/minion/*/start": ["salt://reactor/start.sls"]}]  # example
# The limits on a chain of reactions, and on one minion's events in ten minutes: all of them, and the same one.
#reactor_max_chain: 10
#reactor_max_events: 10000
#reactor_max_repeats: 300
# Send the reactor the list of connected minions every minute.
#presence_events: false
# What a sender without a token signs its webhooks to /api/v1/hook/ with.
#webhook_secret: a-long-random-text  # example

# Which minions may run which functions on others, and which runners. These are regular expressions.
#peer: {"web.*": [network.ip_addrs]}  # example
#peer_run: {"lb.*": [manage.up]}  # example

# Past either, the oldest finished jobs are removed.
#keep_jobs: 30d
#max_store_size: 4GiB

# Files, webhooks and OTLP collectors that get each return. After adding a file, run `master install-service`.
#returners: [{webhook: "https://hooks.example.com/brine"}]  # example

# The HTTP API and the web page, which are off without this. An address that other hosts reach needs ssl_crt and ssl_key.
# After choosing a port below 1024, run `master install-service`.
#http: {listen: "127.0.0.1:4508"}  # example

# salt-api's routes, which are off without the first setting, who may log in to them, with which clients, and for how long.
# After adding `pam`, run `master install-service`.
#rest_cherrypy: {host: 127.0.0.1, port: 8000}  # example
#external_auth: {pam: {alice: [test.*, "@jobs"]}}  # example
#netapi_enable_clients: [local, local_async]  # example
#token_expire: 12h

# Repositories that are served like file_roots. Where several sources have a path, the first backend wins.
#gitfs_remotes: ["git@git.example.com:ops/salt.git"]  # example
#fileserver_backend: [roots, gitfs]  # example
# The limit on one fetch, and the secret of the webhook /api/v1/hooks/git.
#git_timeout: 120s
#git_webhook_secret: a-long-random-text  # example

# What all of gitfs_remotes serve, unless a remote has an option of its own.
#gitfs_root: salt  # example
#gitfs_mountpoint: salt://vendor  # example
#gitfs_base: production  # example
#gitfs_fallback: production  # example
#gitfs_saltenv: [{dev: [{ref: develop}]}]  # example
#gitfs_saltenv_whitelist: [base, dev]  # example
#gitfs_saltenv_blacklist: ["wip-*"]  # example
#gitfs_disable_saltenv_mapping: true  # example
#gitfs_ref_types: [branch]  # example

# How they are fetched. Keep a password or a passphrase in a file in master.d/ that only root and the service can read.
#gitfs_update_interval: 5m  # example
#gitfs_refspecs: ["+refs/heads/*:refs/remotes/origin/*"]  # example
#gitfs_privkey: /etc/brine/deploy-key  # example
#gitfs_passphrase: of-that-key  # example
#gitfs_known_hosts: /etc/brine/known_hosts  # example
#gitfs_user: brine  # example
#gitfs_password: a-token  # example
#gitfs_ssl_verify: true  # example
#gitfs_insecure_auth: false  # example

# The same for the repositories of the `git` source in ext_pillar.
#git_pillar_root: pillar  # example
#git_pillar_base: production  # example
#git_pillar_branch: production  # example
#git_pillar_env: base  # example
#git_pillar_fallback: production  # example
#git_pillar_includes: false  # example
#git_pillar_update_interval: 5m  # example
#git_pillar_refspecs: ["+refs/heads/*:refs/remotes/origin/*"]  # example
#git_pillar_privkey: /etc/brine/deploy-key  # example
#git_pillar_passphrase: of-that-key  # example
#git_pillar_known_hosts: /etc/brine/known_hosts  # example
#git_pillar_user: brine  # example
#git_pillar_password: a-token  # example
#git_pillar_ssl_verify: true  # example
#git_pillar_insecure_auth: false  # example

# These settings of Salt's are accepted, and have no effect.
#gitfs_provider: pygit2  # example
#gitfs_pubkey: /etc/brine/deploy-key.pub  # example
#gitfs_global_lock: true  # example
#git_pillar_provider: pygit2  # example
#git_pillar_pubkey: /etc/brine/deploy-key.pub  # example
#git_pillar_global_lock: true  # example
#git_pillar_verify_config: true  # example

# The Vault that pillar reads secrets from.
#vault: {server: {url: "https://vault.example.com:8200"}, auth: {token: a-token}}  # example

# A folder of extensions, such as modules/ and pillar/, that only the master runs.
#extension_modules: /srv/modules  # example

# The folder of the files `cloud`, `cloud.providers` and `cloud.profiles`, and of their .d folders.
#cloud_dir: .

# The hosts of `master ssh`: a flat roster or an Ansible inventory, and what an entry says unless it says otherwise.
#roster_file: roster
#roster_defaults: {user: deploy, sudo: true}  # example
# What minion.yaml would say on those hosts.
#ssh_minion_opts: {failhard: true}  # example
# The minion's program for other architectures, for `master ssh`, `master upgrade` and `master enrol`.
#minion_binaries: [/usr/local/lib/brine/minion-aarch64]  # example
