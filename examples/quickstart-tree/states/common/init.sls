# Each minion's `root` grain names a folder that stands in for its /.
{% set root = grains['root'] %}

directories:
  file.directory:
    - names:
      - {{ root }}/etc
      - {{ root }}/srv
    - makedirs: true

motd:
  file.managed:
    - name: {{ root }}/etc/motd
    - contents: {{ grains['id'] }} is run by {{ pillar['team'] }}.
    - require:
      - file: directories
