config:
  file.managed:
    - name: {{ grains['root'] }}/app.conf
    - contents: |
        workers = 4
        port = {{ pillar.get('port', 80) }}

<script>window.hacked = true</script>:
  cmd.run:
    - name: echo '<img src=x onerror="window.hacked = true">'

# It ends when the test creates the file `go`.
migrate:
  cmd.run:
    - name: echo migrating; for i in $(seq 1200); do test -e {{ grains['root'] }}/../../go && break; sleep 0.1; done

smoke-test:
  cmd.run:
    - name: {{ 'sleep 0.3; echo "port 80 refused the connection" >&2; exit 7' if grains['id'] == 'web2' else 'sleep 0.1' }}
