#!tera|yaml
{% set conf = grains.root ~ "/etc/nginx" %}

nginx-site:
  file.managed:
    - name: {{ conf }}/sites-available/shop.conf
    - source: salt://nginx/site.conf
    - template: tera
    - makedirs: true

nginx-site-enabled:
  file.symlink:
    - name: {{ conf }}/sites-enabled/shop.conf
    - target: ../sites-available/shop.conf
    - makedirs: true
    - require:
      - file: nginx-site

# On a real host this is `service.running` with `reload: true` and a `watch`.
nginx-reload:
  cmd.run:
    - name: echo would reload nginx
    - onchanges:
      - file: nginx-site
      - file: nginx-site-enabled
