base:
  '*':
    - base
    - artifacts
    - search
