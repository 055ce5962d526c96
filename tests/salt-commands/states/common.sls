base-checked:
  test.configurable_test_state:
    - changes: False
    - comment: The base is in order
