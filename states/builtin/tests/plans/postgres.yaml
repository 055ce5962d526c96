host:
  programs: [psql, pg_lsclusters, pg_createcluster]
  users: ["postgres:x:110:110::/var/lib/postgresql:/bin/sh"]
  commands:
    "psql * < *pg_auth_members WHERE member*": >-
      [{"role": null, "hash": null, "expires_otherwise": false, "unknown_groups": [], "joined_groups": [],
      "password_encryption": "scram-sha-256"}]

cases:
  - title: a user and its groups are made in one transaction, and no step shows the hash
    state: postgres_user.present
    arguments: {name: a"b, password: secret, superuser: false, groups: "one, two"}
    steps: ['BEGIN; CREATE ROLE "a""b" NOSUPERUSER LOGIN PASSWORD ''...''; GRANT "one", "two" TO "a""b"; COMMIT']

  - title: a group cannot log in
    state: postgres_group.present
    arguments: {name: readers}
    steps: [CREATE ROLE "readers" NOLOGIN]

  - title: a hash that the server has is left alone, whatever `encrypted` says
    state: postgres_user.present
    arguments: {name: ann, password: md50123456789abcdef0123456789abcdef, encrypted: scram-sha-256}
    host: &has_md5
      commands:
        "psql * < *pg_auth_members WHERE member*": >-
          [{"role": {"rolcanlogin": false}, "hash": "md50123456789abcdef0123456789abcdef", "expires_otherwise": false,
          "unknown_groups": [], "joined_groups": [], "password_encryption": "md5"}]
    steps: []

  - title: a password that only starts like a hash is a password
    state: postgres_user.present
    arguments: {name: ann, password: md5-is-old, encrypted: false}
    host: *has_md5
    error: stores no plain passwords

  - title: a name that the server would cut short is refused
    state: postgres_database.absent
    arguments: {name: aaaaaaaaaabbbbbbbbbbccccccccccddddddddddeeeeeeeeeeffffffffffgggg}
    error: at most 63 bytes

  - title: a NUL cannot end a quoted name
    state: postgres_user.absent
    arguments: {name: "ann\0"}
    error: NUL

  - title: an argument wins over a grain, and a grain over the pillar
    state: postgres_user.absent
    arguments: {name: ann, db_port: 1}
    grains: {postgres.port: 2, postgres.host: db1}
    pillar: {postgres.host: db2, postgres.user: admin, postgres.pass: secret, postgres.maintenance_db: "a'b"}
    host:
      commands: {"psql --no-psqlrc * --host=db1 --port=1 --username=admin --dbname=dbname='a?'b'": "[{}]"}
    steps: [DROP ROLE "ann"]

  - title: a server that cannot be reached does not make a schema absent
    state: postgres_schema.absent
    arguments: {name: sales, dbname: shop}
    host: {commands: {"psql *": {status: 2, stderr: "psql: error: Connection refused"}}}
    error: "cannot connect to PostgreSQL: Connection refused"

  - title: before PostgreSQL 13 the sessions are ended first
    state: postgres_database.absent
    arguments: {name: shop}
    host: {commands: {"psql *": '[{"can_force": false}]'}}
    steps:
      - SET search_path = pg_catalog, pg_temp; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'shop' AND
        pid <> pg_backend_pid(); DROP DATABASE "shop"

  - title: a locale may be spelled either way
    state: postgres_database.present
    arguments: {name: shop, lc_collate: en_US.utf8}
    host:
      commands:
        "psql *": '[{"owner": "ann", "tablespace": "pg_default", "encoding": "UTF8", "lc_collate": "en_US.UTF-8", "lc_ctype": "C"}]'
    steps: []

  - title: version 1.10 of an extension is newer than 1.9
    state: postgres_extension.present
    arguments: {name: pg_stat_statements, ext_version: "1.10"}
    host: {commands: {"psql *": '[{"version": "1.9", "schema": "public", "relocatable": true, "missing": []}]'}}
    steps: [ALTER EXTENSION "pg_stat_statements" UPDATE TO '1.10']

  - title: only the tables that lack a privilege are granted it
    state: postgres_privileges.present
    arguments: {name: ann, object_type: table, object_name: all, privileges: [select, insert]}
    host:
      commands:
        "psql *": >-
          [{"grantee": "ann", "objects": [{"name": "public.a", "possible": [], "held": ["INSERT", "SELECT"], "grantable": []},
          {"name": "public.b", "possible": [], "held": ["SELECT"], "grantable": []}]}]
    steps: ["GRANT SELECT, INSERT ON TABLE public.b TO ann"]

  - title: a privilege must be one of its object's
    state: postgres_privileges.present
    arguments: {name: ann, object_type: schema, object_name: sales, privileges: [select]}
    error: a schema has no privilege SELECT

  - title: a cluster's arguments reach both tools
    state: postgres_cluster.present
    arguments: {name: main, version: 9.6, port: 5433, data_checksums: true}
    host:
      files: {/usr/lib/postgresql/9.6/bin/initdb: ""}
      commands: {"pg_lsclusters *": "15 main 5432 online postgres /var/lib/postgresql/15/main /var/log/main.log\n"}
    steps: [run /usr/bin/pg_createcluster --port 5433 9.6 main -- --data-checksums]
