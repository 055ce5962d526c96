site:
  test.configurable_test_state:
    - name: www.example.com
    - changes: True
    - comment: |-
        The site serves port {{ pillar.port }}
        and says {{ pillar.greeting }}
