port: 8080
greeting: hello
site:
  aliases: [www, shop]
  limits: {requests: 100, burst: 1.5, strict: true, fallback: null}
  backends:
    - {host: app1, weight: 2}
    - {host: app2, weight: 10}
