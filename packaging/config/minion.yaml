# Brine's minion. Files in minion.d/ are read after this one, in name order. Relative paths count from this folder.
# Each setting is shown with its default, or with an example. After a change, run `systemctl reload brine-minion`.

# `minion join MASTER --token TOKEN` sets these two. Without master_finger, the first key seen is pinned.
#master: master.example.com:4507  # example
#master_finger: 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef  # example

# Without it, the host's name.
#id: web1  # example

# Its key, journals and cache. A change needs a restart.
#data_dir: /var/lib/brine/minion

# Laid over the detected grains.
#grains: {role: web}  # example

# For `minion call --local`. With `file_client: local`, every call is local.
#file_client: remote
#file_roots: {base: [/srv/salt]}
#pillar_roots: {base: [/srv/pillar]}
#nodegroups: {web: "web*"}  # example

# The defaults for state runs. The master's renderer and failhard apply unless they are set here.
#saltenv: base  # example
#pillarenv: base  # example
#renderer: jinja|yaml
#failhard: false

# Make a state's unknown argument an error, and stop a run that has a missing state before it changes anything.
#strict: false
# States that may run at once in one run.
#max_parallel: 256

# The limits on jobs and states that come without one.
#time_limit: 1h  # example
#state_timeout: 15m  # example
# What is kept of each of a command's two streams.
#max_output_size: 4MiB

# auto uses UDP, and TCP on the same port while UDP does not get through. The others are udp and tcp.
#transport: auto

# The proxy for downloads, http.query and TCP to the master.
# Without it, http_proxy, https_proxy and no_proxy in the environment apply.
#proxy_host: proxy.example.com  # example
#proxy_port: 3128  # example
# Keep a password in a file in minion.d/ that only root can read.
#proxy_username: brine  # example
#proxy_password: PASSWORD  # example
# Hosts, domains and networks that are reached directly.
#no_proxy: [localhost, example.com, 10.0.0.0/8]  # example

# What this minion tells the others through the mine. Every minion can read it, unless `allow_tgt` says who.
#mine_functions: {network.ip_addrs: []}  # example
# How often that is refreshed. Without this, hourly if mine_functions is set here, and after each state run.
#mine_interval: 10m  # example

# What to do when a state of the last highstate no longer holds: report, repair or off.
#drift: report

# Jobs that this minion starts by itself. Its pillar can have these two settings as well.
#schedule: {highstate: {function: state.apply, minutes: 30, splay: 300}}  # example
# What it watches and sends events about.
#beacons: {diskusage: [{/: 90%}, {interval: 60}]}  # example
# What runs each time the daemon starts: highstate, or sls for the files in sls_list. It waits for up to startup_splay.
#startup_states: sls  # example
#sls_list: [base]  # example
#startup_splay: 5m  # example

# The configuration of this host's Salt minion. A state run waits for that Salt's, and `state.compare_salt` uses it.
#salt_config_dir: /etc/salt

# Past either, the oldest journals that the master has confirmed are removed.
#keep_jobs: 7d
#max_journal_size: 64MiB
