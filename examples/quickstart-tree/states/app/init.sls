{% set shop = grains['root'] ~ '/srv/shop' %}

shop:
  file.directory:
    - name: {{ shop }}
    - makedirs: true

# Three builds of a second each, which together take one.
{% for part in ['scripts', 'styles', 'images'] %}
build-{{ part }}:
  cmd.run:
    - name: sleep 1 && touch {{ part }}
    - cwd: {{ shop }}
    - creates: {{ shop }}/{{ part }}
    - parallel: true
{% endfor %}

index:
  file.managed:
    - name: {{ shop }}/index.html
    - contents: <h1>Served by {{ grains['id'] }}</h1>
    - require:
      - cmd: build-*
