page:
  file.managed:
    - name: {{ (opts['config_dir'] ~ '/root/index.html') | json }}
    - contents: Served by {{ grains['id'] }}
