---
version: "1"
backend: EPOLL
cores: 02
no_spin: y
max_connections: +010
shutdown_delay: 0
drain_timeout: 1.5m
admin: {address: "unix:@admin", remote_debug: on}
access_log: {output: ./syslog, format: text}
listeners:
  - &first
    address: 127.0.0.1:8080
    name: cost$5 a$$b $NAME
    idle_timeout: 8760h
    upstreams: [&app {address: "App_1:81", weight: 1000}, {address: "unix:///run/a b,c.sock"}]
    health_check: &quiet {mode: off, timeout: 500µs}
  - <<: [*first, {send_proxy: v1, idle_timeout: 1s}]
    name: 123
    address: 127.0.0.2:8080
    upstreams: [{<<: *app, weight: 2}, {address: "127.0.0.1:8080"}]
---
