entries:
  load:
  - averages:
      1m:
      - 0
      - 9999
switches: {}
version: 1
