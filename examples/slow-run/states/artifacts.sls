# These three need nothing from each other, and still run one after another.
{% for artifact in pillar['artifacts'] %}
fetch-{{ artifact }}:
  cmd.run:
    - name: sleep 1
{% endfor %}

unpack:
  cmd.run:
    - name: sleep 0.1
    - require:
      - cmd: fetch-*
