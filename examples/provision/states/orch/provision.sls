{% set machines = [] %}
{% for number in range(1, pillar['count'] + 1) %}
{% do machines.append(pillar['prefix'] ~ number) %}
{% endfor %}

# These run on the master, all at once.
{% for id in machines %}
create-{{ id }}:
  cmd.script:
    - source: salt://orch/create-machine
    - args: {{ id }}
    - env:
        FLEET: {{ pillar['fleet'] | json }}
        BIN: {{ pillar['bin'] | json }}
        MASTER: {{ pillar['master'] | json }}
        BOOT: {{ pillar['boot'] | json }}
    - creates: {{ (pillar['fleet'] ~ '/' ~ id ~ '/pid') | json }}
    - parallel: true
{% endfor %}

joined:
  salt.wait_for_minions:
    - id_list: {{ machines | json }}
    - timeout: 120
    - require:
      - cmd: create-*

configured:
  salt.state:
    - tgt: {{ machines | json }}
    - tgt_type: list
    - highstate: true
    - require:
      - salt: joined
