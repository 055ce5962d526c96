# An orchestration has the pillar of `_master`.
base:
  _master:
    - provision
