base:
  'web*': [web]
