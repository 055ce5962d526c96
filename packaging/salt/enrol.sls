{#- Written by `master enrol`, which replaces it. Delete this folder once every host has joined. -#}
{#- It installs Brine's minion on standby. Each file in tokens/ can be read only with that minion's own key. -#}
{%- set masters = @MASTERS@ %}
{%- set folder = 'salt://brine-enrol/' %}
{%- set binary = folder ~ 'minion-' ~ grains.get('cpuarch', '') %}
{%- set token = folder ~ 'tokens/' ~ opts['id'] %}
{%- set packaged = salt['file.file_exists']('/usr/lib/systemd/system/brine-minion.service') %}
{%- set program = '/usr/bin/minion' if packaged else '/usr/local/bin/minion' %}
{%- set installed = packaged or salt['file.file_exists']('/etc/systemd/system/brine-minion.service') %}

{%- if grains.get('kernel') != 'Linux' or grains.get('init') != 'systemd' %}
{%- set obstacle = 'This state needs Linux with systemd.' %}
{%- elif not packaged and not salt['cp.hash_file'](binary, saltenv) %}
{%- set obstacle = 'There is no minion for this architecture. Give one to `master enrol --minion-binary`.' %}
{%- elif not salt['cp.hash_file'](token, saltenv) %}
{%- set obstacle = 'There is no token for this minion. Run `master enrol` again.' %}
{%- endif %}

{%- if obstacle is defined %}

brine-enrol:
  test.configurable_test_state:
    - result: False
    - changes: False
    - comment: {{ obstacle | json }}

{%- else %}
{%- if not installed %}
{#- It is run from Salt's cache, and then installs itself, so that a program that cannot run here is not left in PATH. #}
{%- set program = opts['cachedir'] ~ '/brine-enrol/minion' %}

brine-program:
  file.managed:
    - name: {{ program | json }}
    - source: {{ binary | json }}
    - mode: '0700'
    - makedirs: True
    - show_changes: False
    - require_in:
      - cmd: brine-enrol

brine-program-removed:
  file.absent:
    - name: {{ (opts['cachedir'] ~ '/brine-enrol') | json }}
    - order: last
{%- endif %}

brine-enrol:
  cmd.run:
    - name: {{ ('"$PROGRAM" enrol --id="$ID" --token="$TOKEN" --salt-config-dir="$SALT" --salt-python="$PYTHON" ' ~ masters) | json }}
    - shell: /bin/sh
    - stateful: True
    - env:
      - PROGRAM: {{ program | json }}
      - ID: {{ opts['id'] | string | json }}
      - TOKEN: {{ (salt['cp.get_file_str'](token, saltenv) or '') | json }}
      - SALT: {{ salt['file.dirname'](opts['conf_file']) | json }}
      - PYTHON: {{ grains['pythonexecutable'] | json }}
{%- endif %}
