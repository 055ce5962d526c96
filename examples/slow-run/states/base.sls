# A command in a template runs on every host, before any state does.
{% set release = salt['cmd.shell']('sleep 1; echo 2.4') %}

release-file:
  file.managed:
    - name: {{ grains['root'] }}/release
    - contents: "{{ release }}"

# The state never has anything to do, but its guard takes its time to say so.
certificate:
  cmd.run:
    - name: echo renewing
    - unless: sleep 1.2
