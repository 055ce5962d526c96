# One host has a failing disk.
reindex:
  cmd.run:
    - name: sleep {{ 3.5 if grains['id'] == 'db2' else 0.2 }}
    - require:
      - cmd: unpack
