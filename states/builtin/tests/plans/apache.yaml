host:
  programs: [a2enmod, a2dismod, a2ensite, a2dissite]
  files:
    /etc/apache2/mods-available/cgi.load: ""
    /etc/apache2/mods-available/cgid.load: ""
    /etc/apache2/sites-available/default.conf: ""
    /etc/apache2/sites-enabled/000-default.conf: {link: ../sites-available/000-default.conf}

cases:
  - title: cgi is itself unless the MPM is threaded
    state: apache_module.enabled
    arguments: {name: cgi}
    steps: [run /usr/bin/a2enmod -- cgi]
    changes: {old: null, new: cgi}

  - title: a site that is called default is not taken for Debian's
    state: apache_site.disabled
    arguments: {name: default}
    steps: []

  - title: a link that leads nowhere is not an enabled site
    state: apache_site.enabled
    arguments: {name: 000-default}
    error: /etc/apache2/sites-available/000-default.conf

  - title: with a threaded MPM, disabling cgi disables what enabling it gave
    state: apache_module.disabled
    host:
      files:
        /etc/apache2/mods-enabled/mpm_event.load: ""
        /etc/apache2/mods-enabled/cgid.load: {link: ../mods-available/cgid.load}
    arguments: {name: cgi}
    steps: [run /usr/bin/a2dismod -- cgid]

  - title: an essential module may be disabled already
    state: apache_module.disabled
    arguments: {name: autoindex}
    steps: []
