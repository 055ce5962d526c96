# Each state creates a machine, waits for it to join, and runs its highstate. They all run at once.
{% for number in range(1, pillar['count'] + 1) %}
{{ pillar['prefix'] }}{{ number }}:
  cloud.present:
    - cloud_provider: here
    - size: small
    - grains:
        role: {{ pillar['prefix'] | json }}
    - parallel: true
{% endfor %}
