# A Debian host with curl installed, vim held, and the configuration of exim4 left over.
host:
  programs: [apt-get, apt-cache, apt-mark]
  files:
    /var/lib/apt/lists/deb.example.com_main_Packages: ""
    /var/lib/dpkg/status: |
      Package: dpkg
      Status: install ok installed
      Architecture: amd64
      Version: 1.21

      Package: curl
      Status: install ok installed
      Architecture: amd64
      Version: 7.88.1-10
      Provides: http-client

      Package: vim
      Status: hold ok installed
      Architecture: amd64
      Version: 2:9.0-1

      Package: exim4
      Status: deinstall ok config-files
      Architecture: all
      Version: 4.96-15
  commands:
    "apt-cache * policy -- nginx": |
      nginx:
        Installed: (none)
        Candidate: 1.24.0-1
        Version table:
           1.24.0-1 500
           1.22.1-9 500
    "apt-cache * policy -- curl": |
      curl:
        Installed: 7.88.1-10
        Candidate: 8.5.0-2
        Version table:
           8.5.0-2 500
       *** 7.88.1-10 100
    "apt-cache * policy -- vim": |
      vim:
        Installed: 2:9.0-1
        Candidate: 2:9.1-1
        Version table:
           2:9.1-1 500

cases:
  - title: an installed package costs no refresh and no command
    state: pkg.installed
    arguments: {name: curl}
    host: {commands: {"apt-cache * policy -- curl": {status: 100, stderr: must not be asked}}}
    steps: []

  - title: a missing package is installed after a refresh
    state: pkg.installed
    arguments: {name: nginx}
    steps: [refresh the package lists, install packages nginx]
    changes: {nginx: {old: "", new: 1.24.0-1}}
    comment: The dry run did not refresh the package lists

  - title: only the missing ones of several are installed
    state: pkg.installed
    arguments: {name: web, pkgs: [curl, nginx], refresh: false}
    steps: [install packages nginx]

  - title: a condition picks the highest version that meets it
    state: pkg.installed
    arguments: {name: nginx, version: '<1.24', refresh: false}
    steps: [install packages nginx=1.22.1-9]

  - title: a version without an epoch ignores the installed one's
    state: pkg.installed
    arguments: {name: vim, version: 9.0-1}
    steps: []

  - title: a version that no repository has is an error that lists the others
    state: pkg.installed
    arguments: {name: nginx, version: '2.0', refresh: false}
    error: "no repository has nginx 2.0, only: 1.24.0-1, 1.22.1-9"

  - title: a name that an installed package provides counts as installed
    state: pkg.installed
    arguments: {name: http-client}
    host: {commands: {"apt-cache * policy -- http-client": "http-client:\n  Candidate: (none)\n"}}
    steps: []

  - title: a held package is not changed unasked
    state: pkg.installed
    arguments: {name: vim, version: '2:9.1-1', refresh: false}
    error: the package vim is held

  - title: "`update_holds` releases, installs and holds again"
    state: pkg.installed
    arguments: {name: vim, version: '2:9.1-1', update_holds: true, refresh: false}
    steps: [release packages vim, "install packages vim=2:9.1-1", hold packages vim]

  - title: a name cannot be an option or a pattern
    state: pkg.installed
    arguments: {name: 'lib*'}
    error: must name a package

  - title: an older package is upgraded
    state: pkg.latest
    arguments: {name: curl}
    steps: [refresh the package lists, install packages curl]
    changes: {curl: {old: 7.88.1-10, new: 8.5.0-2}}

  - title: an installed package is removed
    state: pkg.removed
    arguments: {name: curl}
    steps: [remove packages curl]

  - title: left-over configuration counts as removed
    state: pkg.removed
    arguments: {name: exim4}
    steps: []

  - title: left-over configuration does not count as purged
    state: pkg.purged
    arguments: {name: exim4}
    steps: [purge packages exim4]

  - title: a new apt repository makes the lists stale
    state: pkgrepo.managed
    arguments: {name: 'deb https://example.com/apt stable main', file: /etc/apt/sources.list.d/app.list}
    host:
      programs: [dpkg, apt-config]
      files: {/etc/apt/sources.list.d: {folder: true}}
      commands: {"apt-get * indextargets *": "", "apt-config *": "amd64\n", "dpkg --print*": "amd64\n"}
    steps: [write /etc/apt/sources.list.d/app.list mode=0644, mark the package lists as stale, Trial]

  - title: the `os_family` grain chooses dnf
    state: pkg.removed
    arguments: {name: httpd}
    grains: {os_family: RedHat}
    host:
      programs: [rpm, dnf]
      commands:
        "rpm --eval %{_dbpath}": "/var/lib/rpm\n"
        "rpm --query --all *": "rpm x86_64 0:4.16-1\nhttpd x86_64 0:2.4.57-5.el9\n"
    steps: [remove packages httpd]
    changes: {httpd: {old: 2.4.57-5.el9, new: ""}}
