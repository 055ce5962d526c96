host:
  programs: [crontab]
  files:
    /etc/hosts: "127.0.0.1 localhost\n10.0.0.5 db\n"
    /etc/app.ini: "[main]\nport = 80\n"
    /root: {folder: true}

cases:
  - title: a name that is in the hosts file is left alone
    state: host.present
    arguments: {name: db, ip: 10.0.0.5}
    steps: []

  - title: a new name is written to the hosts file
    state: host.present
    arguments: {name: cache, ip: 10.0.0.6}
    steps: [write /etc/hosts]

  - title: an address must be one
    state: host.present
    arguments: {name: db, ip: 10.0.0}
    error: must be an IP address

  - title: an ini option is compared as text
    state: ini.options_present
    arguments: {name: /etc/app.ini, sections: {main: {port: 80}}}
    steps: []

  - title: a user without a crontab gets one
    state: cron.present
    arguments: {name: backup, minute: 5}
    host: {commands: {"crontab *-l*": {status: 1, stderr: no crontab for root}}}
    steps: [run /usr/bin/crontab -u root -]

  - title: a command is planned but not run
    state: cmd.run
    arguments: {name: touch /tmp/x}
    steps: [Execution]

  - title: a command needs its user
    state: cmd.run
    arguments: {name: id, runas: ghost}
    error: the user ghost does not exist

  - title: a command that waits does nothing by itself
    state: cmd.wait
    arguments: {name: newaliases}
    steps: []

  - title: a list grain gets only the missing values
    state: grains.list_present
    arguments: {name: roles, value: [web, cache]}
    grains: {roles: [web]}
    steps: [Store]
    changes: {new: {roles: [web, cache]}}
