base:
  '*':
    - common
  'web*':
    - nginx
    - app
  'G@role:db':
    - db
