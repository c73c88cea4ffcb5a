# A sample config for `percore proxy --config`. docs/proxy-config.md has every key.
# Relative paths start from this file's directory.
version: 1

backend: auto          # or io_uring, epoll, ...
cores: 0               # 0 leaves it to the runtime
max_connections: 10000 # over all listeners; 0 is no limit
shutdown_delay: 0s     # on SIGTERM, fail /readyz but keep accepting for this long,
drain_timeout: 8s      # then give open connections this long to finish

admin:
  address: 127.0.0.1:9090 # /metrics, /healthz, /readyz
  remote_debug: false     # true opens the inspector and pprof beyond loopback

access_log:
  output: stdout # or stderr, or a file
  format: json   # or text

listeners:
  # Plain TCP. The first upstream gets three connections in four.
  - name: web
    address: ":8080"
    idle_timeout: 1h
    connect_timeout: 5s
    balance: round_robin
    upstreams:
      - address: 127.0.0.1:8081
        weight: 3
      - address: localhost:8082
    resolve_interval: 30s # how often names are looked up again
    health_check:
      mode: both # active probes, and clients' failed connects
      interval: 2s
      down_after: 3
      up_after: 2

  # TLS, routed by server name and passed through still encrypted.
  - name: tls
    address: ":8443"
    handshake_timeout: 5s
    routes:
      - server_names: [api.example.com, "*.api.example.com"]
        balance: least_connections
        upstreams:
          - address: 127.0.0.1:9443
          - address: "[::1]:9444"
    upstreams: # every other name
      - address: 127.0.0.1:9445
    # To terminate TLS here and send the upstreams plain bytes:
    # certificates:
    #   - cert_file: tls/example.com.crt
    #     key_file: tls/example.com.key

  # Behind a load balancer that sends the PROXY protocol. The client's address
  # is handed on to an application on a Unix socket.
  - name: app
    address: ":8090"
    accept_proxy: true
    trusted_sources: [10.0.0.0/8, 127.0.0.1/32]
    send_proxy: v2
    upstreams:
      - address: unix:/run/app/app.sock

  # HTTP/1.1 and HTTP/2, routed for each request. docs/proxy-limits.md has the limits.
  - name: site
    address: ":8000"
    http: true
    max_connections_per_source: 200
    routes:
      - hosts: [api.example.com]
        rate_limit: 100/s # for each client; beyond it, 429
        upstreams:
          - address: 127.0.0.1:8001
      - path_prefix: /admin
        allow: [10.0.0.0/8, 127.0.0.1/32]
        upstreams:
          - address: 127.0.0.1:8002
    upstreams: # every other request
      - address: 127.0.0.1:8003

  # UDP. A session ends with its answer, as suits DNS.
  - name: dns
    address: ":8053"
    udp: true
    responses: 1
    upstreams:
      - address: 127.0.0.1:5353
