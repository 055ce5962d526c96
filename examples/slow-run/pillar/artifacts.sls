artifacts:
  - app
  - assets
  - models
