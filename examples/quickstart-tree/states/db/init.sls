{% set data = grains['root'] ~ '/srv/db' %}

db-initialised:
  cmd.run:
    - name: sleep 0.5 && mkdir {{ data }}
    - creates: {{ data }}

db-settings:
  file.managed:
    - name: {{ data }}/settings.conf
    - mode: '0600'
    - contents: max_connections = {{ pillar['db']['connections'] }}
    - require:
      - cmd: db-initialised
