# quiet, error, warning, info (the default), debug or trace.
#log_level: warning  # example

# Keys of your own, for `opts` and `config.get` in templates.
#options: {datacentre: ams}  # example

# Values under a pillar key that holds one of these words are hidden in jobs' output. A minion's list wins over the
# master's.
#secret_keys: [password, passwd, passphrase, secret, token, private_key, api_key]

# The keys of the `age` renderer, by default pki/age.key in data_dir, and of the `gpg` renderer.
#age_key_file: age.key  # example
#gpg_keydir: gpgkeys
# Keep what gpg has decrypted in memory, for so many seconds.
#gpg_cache: false
#gpg_cache_ttl: 86400

# Pillar keys to decrypt whatever the first line of their file says.
#decrypt_pillar: ["app:secrets", {"db:password": age}]  # example
#decrypt_pillar_default: gpg
#decrypt_pillar_delimiter: ":"

# Let package states share a transaction although other states stand between them.
#state_aggregate: false

# Salt's options for top files.
#state_top: top.sls
#state_top_saltenv: base  # example
#top_file_merging_strategy: merge
#default_top: base
#env_order: [base, dev]  # example

# Salt's options for Jinja.
#jinja_env: {trim_blocks: true}  # example
#jinja_sls_env: {trim_blocks: true}  # example
#jinja_trim_blocks: false
#jinja_lstrip_blocks: false
#allow_undefined: false

# Salt's options for pillar.
#pillar_source_merging_strategy: recurse
#pillar_merge_lists: false
#pillar_includes_override_sls: false
#pillar_raise_on_missing: false
#pillar_mask_output: true
#pillarenv_from_saltenv: false

# Sources of pillar in the file roots' _pillar or _extensions, each with its settings, and whether they come before the
# pillar files. A minion uses its own only without a master.
#ext_pillar: [{inventory: {url: "https://cmdb.example.com"}}]  # example
#ext_pillar_first: false

# The Python that runs a tree's own: a name in PATH, or an absolute path.
#python: python3

# The Python of an installed Salt, which serves what Brine lacks. It is used if it exists; false means never.
#salt_python: /opt/saltstack/salt/bin/python3
