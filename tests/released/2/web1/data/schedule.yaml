entries:
  rare:
    days: 36500
    function: test.ping
switches: {}
version: 1
