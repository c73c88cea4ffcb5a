# The config of ../compose.yaml. Reload it with: docker compose kill --signal HUP proxy
admin: ":9090"
access_log: stdout
listeners:
  - name: main
    address: ":8080"
    http: true
    routes:
      - path_prefix: /api
        strip_prefix: true
        rate_limit: 100/s
        upstreams: api:80
    upstreams: web:80 # every other request
