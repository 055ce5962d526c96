# What the orchestration makes, unless its `pillar=` says otherwise.
prefix: web
count: 10
