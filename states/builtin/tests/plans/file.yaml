# tests/builtin/plans.rs documents the keys of a case, and tests/builtin/fake_host.rs those of a host.
host:
  users: ["app:x:1000:1000::/home/app:/bin/sh"]
  groups: ["app:x:1000:"]
  files:
    /etc/app.conf: "port=80\nworkers=2\n"
    /srv: {folder: true}

cases:
  - title: a new file gets its owner and mode as it is written
    state: file.managed
    arguments: {name: /etc/new.conf, contents: hello, user: app, group: app, mode: '0640'}
    steps: [write /etc/new.conf uid=1000 gid=1000 mode=0640]

  - title: a file that is right is left alone
    state: file.managed
    arguments: {name: /etc/app.conf, contents: [port=80, workers=2], user: root, mode: '0644'}
    steps: []

  - title: a wrong mode does not rewrite the content
    state: file.managed
    arguments: {name: /etc/app.conf, contents: [port=80, workers=2], mode: '0600'}
    steps: [set attributes of /etc/app.conf mode=0600]
    changes: {mode: '0600'}

  - title: a template sees grains and pillar, and the diff shows the result
    state: file.managed
    arguments: {name: /etc/app.conf, source: 'salt://app/app.conf', template: jinja}
    tree: {app/app.conf: "port={{ pillar.port }}\nworkers={{ grains.num_cpus }}\n"}
    pillar: {port: 8080}
    grains: {num_cpus: 2}
    steps: [write /etc/app.conf]
    changes: {diff: "--- \n+++ \n@@ -1,2 +1,2 @@\n-port=80\n+port=8080\n workers=2\n"}

  - title: without `replace`, other content stays
    state: file.managed
    arguments: {name: /etc/app.conf, contents: other, replace: false}
    steps: []

  - title: "`makedirs` makes each missing folder, outermost first, so that the file's readers can enter"
    state: file.managed
    arguments: {name: /srv/a/b/file, contents: x, makedirs: true, mode: '0640'}
    steps: [make folder /srv/a mode=0750, make folder /srv/a/b mode=0750, write /srv/a/b/file mode=0640]

  - title: a dry run allows that an earlier state may make the folder
    state: file.managed
    arguments: {name: /srv/a/file, contents: x}
    steps: []
    comment: "Depends on an earlier change: the folder /srv/a does not exist"

  - title: a file cannot be a parent folder
    state: file.managed
    arguments: {name: /etc/app.conf/file, contents: x, makedirs: true}
    error: /etc/app.conf is not a folder

  - title: the owner must exist
    state: file.managed
    arguments: {name: /etc/app.conf, user: ghost}
    error: the user ghost does not exist

  - title: the source must be in the tree
    state: file.managed
    arguments: {name: /etc/app.conf, source: 'salt://app/missing'}
    error: salt://app/missing was not found in the environment base

  - title: the path must be absolute
    state: file.managed
    arguments: {name: app.conf, contents: x}
    error: must be an absolute path

  - title: root's link is followed
    state: file.managed
    arguments: {name: /etc/link.conf, contents: x}
    host: {files: {/etc/link.conf: {link: app.conf}}}
    steps: [write /etc/app.conf]

  - title: a user's link to root's file is refused
    state: file.managed
    arguments: {name: /home/app/conf, contents: x}
    host: {files: {/home/app: {folder: true, uid: 1000}, /home/app/conf: {link: /etc/app.conf, uid: 1000}}}
    error: "refusing to follow the link /home/app/conf: it belongs to app"

  - title: links that lead in a circle are an error
    state: file.managed
    arguments: {name: /etc/a, contents: x}
    host: {files: {/etc/a: {link: b}, /etc/b: {link: a}}}
    error: too many levels of symbolic links

  - title: a new folder
    state: file.directory
    arguments: {name: /srv/app, user: app, mode: '0750'}
    steps: [make folder /srv/app uid=1000 mode=0750]

  - title: "`recurse` corrects only what is wrong, and does not follow a link"
    state: file.directory
    arguments: {name: /srv/app, user: app, recurse: [user]}
    host:
      files:
        /srv/app: {folder: true, uid: 1000}
        /srv/app/etc: {link: /etc, uid: 1000}
        /srv/app/right: {uid: 1000}
        /srv/app/wrong: x
    steps: [set attributes of /srv/app/wrong uid=1000]

  - title: a file is not replaced by a folder unasked
    state: file.directory
    arguments: {name: /etc/app.conf}
    error: /etc/app.conf

  - title: removing a link leaves its target
    state: file.absent
    arguments: {name: /etc/link.conf}
    host: {files: {/etc/link.conf: {link: app.conf}}}
    steps: [remove /etc/link.conf]

  - title: what is absent needs no removal
    state: file.absent
    arguments: {name: /etc/app.conf}
    host: {files: {/etc/app.conf: null}}
    steps: []

  - title: a link with another target is replaced
    state: file.symlink
    arguments: {name: /srv/current, target: releases/2}
    host: {files: {/srv/current: {link: releases/1}}}
    steps: [link /srv/current to releases/2]

  - title: a replacement keeps a backup first
    state: file.replace
    arguments: {name: /etc/app.conf, pattern: '^port=.*', repl: port=443}
    steps: [write /etc/app.conf.bak uid=0 gid=0 mode=0644, write /etc/app.conf]

  - title: an appended line ends as the others do
    state: file.append
    arguments: {name: /etc/app.conf, text: debug=1}
    host: {files: {/etc/app.conf: "port=80\r\n"}}
    steps: [write /etc/app.conf]
    changes: {diff: "--- \n+++ \n@@ -1 +1,2 @@\n port=80\r\n+debug=1\r\n"}

  - title: a binary file is not edited
    state: file.append
    arguments: {name: /etc/app.conf, text: x}
    host: {files: {/etc/app.conf: "a\0b"}}
    error: it is a binary file
