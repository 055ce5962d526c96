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
