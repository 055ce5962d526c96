host:
  programs: [useradd, usermod, userdel, chpasswd, chage, groupadd, groupmod, groupdel, gpasswd]
  users: ["ann:x:1000:1000:Ann:/home/ann:/bin/sh"]
  groups: ["ann:x:1000:", "adm:x:4:ann", "docker:x:999:", "bob:x:1001:"]
  files:
    /home/ann: {folder: true, uid: 1000, gid: 1000}
    /etc/shadow: "ann:$6$salt$hash:19000:0:99999:7:::\n"

cases:
  - title: a new user
    state: user.present
    arguments: {name: deploy, uid: 1200, shell: /bin/bash, groups: [docker, adm]}
    steps: ["run /usr/bin/useradd --create-home --uid 1200 --groups adm,docker --shell /bin/bash -- deploy"]

  - title: a new user joins the existing group of that name
    state: user.present
    arguments: {name: bob}
    steps: [run /usr/bin/useradd --create-home --gid bob -- bob]

  - title: a user that is right is left alone
    state: user.present
    arguments: {name: ann, uid: 1000, groups: [adm], fullname: Ann, password: $6$salt$hash}
    steps: []

  - title: "`groups` takes the user out of the others"
    state: user.present
    arguments: {name: ann, groups: [docker]}
    steps: [run /usr/bin/usermod --groups docker -- ann]
    changes: {groups: [docker]}

  - title: without `remove_groups`, the others stay
    state: user.present
    arguments: {name: ann, groups: [docker], remove_groups: false}
    steps: ["run /usr/bin/usermod --groups adm,docker -- ann"]

  - title: a missing optional group is skipped
    state: user.present
    arguments: {name: ann, groups: [adm], optional_groups: [ghost]}
    steps: []

  - title: a missing required group is an error
    state: user.present
    arguments: {name: ann, groups: [ghost]}
    error: the group ghost does not exist

  - title: a user's number is not changed unasked
    state: user.present
    arguments: {name: ann, uid: 1500}
    error: the uid of ann is 1000, not 1500

  - title: a password reaches neither the command line nor the changes
    state: user.present
    arguments: {name: ann, password: $6$new$hash}
    steps: [run /usr/bin/chpasswd --encrypted]
    changes: {password: XXX-REDACTED-XXX}

  - title: an account without a password is never unlocked
    state: user.present
    arguments: {name: ann, password_lock: false}
    host: {files: {/etc/shadow: "ann:!:19000:0:99999:7:::\n"}}
    steps: []

  - title: only the ageing that differs is set
    state: user.present
    arguments: {name: ann, maxdays: 90, warndays: 7}
    steps: [run /usr/bin/chage --maxdays 90 -- ann]

  - title: a lost home folder is made again
    state: user.present
    arguments: {name: ann}
    host: {files: {/home/ann: null, /home: {folder: true}}}
    steps: [make folder /home/ann uid=1000 gid=1000 mode=0755]

  - title: "`purge` removes the home too"
    state: user.absent
    arguments: {name: ann, purge: true}
    steps: [run /usr/bin/userdel --remove -- ann]

  - title: a number does not remove the user who has it
    state: user.absent
    arguments: {name: '1000'}
    steps: []

  - title: a new group
    state: group.present
    arguments: {name: web, gid: 2000}
    steps: [run /usr/bin/groupadd --gid 2000 -- web]

  - title: a member who is there is not added again
    state: group.present
    arguments: {name: adm, addusers: [ann]}
    steps: []

  - title: a group is removed
    state: group.absent
    arguments: {name: docker}
    steps: [run /usr/bin/groupdel -- docker]
