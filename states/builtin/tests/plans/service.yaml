# A host that runs systemd, where web.service is running and disabled.
host:
  programs: [systemctl]
  files:
    /run/systemd/system: {folder: true}
    /usr/lib/systemd/system/web.service: "[Install]\nWantedBy=multi-user.target\n"
  commands:
    "systemctl show * web*": "Id=web.service\nLoadState=loaded\nActiveState=active\n"
    "systemctl is-enabled -- web.service": "disabled\n"

cases:
  - title: a running service is left alone
    state: service.running
    arguments: {name: web}
    steps: []

  - title: a stopped service is started, then enabled
    state: service.running
    arguments: {name: web, enable: true}
    host: &stopped {commands: {"systemctl show * web*": "Id=web.service\nLoadState=loaded\nActiveState=inactive\n"}}
    steps: [systemctl start web, systemctl enable web.service]
    changes: {web: true}
    comment: would be started and enabled

  - title: a reaction restarts
    state: service.running
    arguments: {name: web}
    reacts: true
    steps: [systemctl restart web]

  - title: a reaction with `reload` reloads
    state: service.running
    arguments: {name: web, reload: true}
    reacts: true
    steps: [systemctl reload web]

  - title: a reaction with `reload` starts a stopped service
    state: service.running
    arguments: {name: web, reload: true}
    reacts: true
    host: *stopped
    steps: [systemctl start web]

  - title: changed unit files are read before a restart
    state: service.running
    arguments: {name: web}
    reacts: true
    host: {commands: {"systemctl show * web*": "Id=web.service\nActiveState=active\nNeedDaemonReload=yes\n"}}
    steps: [systemctl daemon-reload, systemctl restart web]

  - title: a masked service is not started unasked
    state: service.running
    arguments: {name: web}
    host: &masked
      commands:
        "systemctl show * web*": "Id=web.service\nLoadState=masked\nActiveState=inactive\n"
        "systemctl is-enabled -- web.service": "masked\n"
    error: the service web is masked

  - title: "`unmask` lifts the mask first"
    state: service.running
    arguments: {name: web, unmask: true}
    host: *masked
    steps: [systemctl unmask web, systemctl start web]

  - title: a one-shot service that has succeeded is not run again
    state: service.running
    arguments: {name: web}
    host:
      files: {/run/brine-one-shots/web.service: ""}
      commands: {"systemctl show * web*": "Id=web.service\nActiveState=inactive\nType=oneshot\nResult=success\n"}
    steps: []

  - title: in an image that is being built, only `enable` has an effect
    state: service.running
    arguments: {name: web, enable: true}
    host: {files: {/run/systemd/system: null}}
    steps: [systemctl enable web.service]

  - title: a missing service cannot run
    state: service.running
    arguments: {name: ghost}
    host: &missing {commands: {"systemctl show * ghost": "Id=ghost.service\nLoadState=not-found\nActiveState=inactive\n"}}
    error: the service ghost does not exist

  - title: a missing service counts as dead
    state: service.dead
    arguments: {name: ghost}
    host: *missing
    steps: []

  - title: a running service is stopped
    state: service.dead
    arguments: {name: web}
    steps: [systemctl stop web]

  - title: a static unit has nothing to enable
    state: service.enabled
    arguments: {name: web}
    host: {commands: {"systemctl is-enabled -- web.service": "static\n"}}
    steps: []

  - title: disabling also undoes `enable --runtime`
    state: service.disabled
    arguments: {name: web}
    host:
      files: {/run/systemd/system/multi-user.target.wants/web.service: {link: /usr/lib/systemd/system/web.service}}
      commands: {"systemctl is-enabled -- web.service": "enabled-runtime\n"}
    steps: [systemctl disable --runtime web.service]

  - title: a name cannot be a pattern
    state: service.dead
    arguments: {name: 'w*'}
    error: is not the name of a unit
