base:
  '*':
    - artifacts
