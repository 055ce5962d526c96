include: [common]

database:
  test.configurable_test_state:
    - changes: False
    - result: False
    - comment: The database is gone
