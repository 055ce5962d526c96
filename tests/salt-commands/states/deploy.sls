deploy:
  cmd.run:
    - name: echo deployed
