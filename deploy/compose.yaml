# The proxy on io_uring, in front of a web server that stands in for yours.
#
#   docker compose -f deploy/compose.yaml up --build
#   curl localhost:8080
name: percore

services:
  proxy:
    build: ..
    image: percore
    command: [proxy, "--listen=:8080", "--to=web:80", "--admin=:9090", --access-log=stdout]
    ports:
      - 127.0.0.1:8080:8080 # drop the address to serve other machines
      - 127.0.0.1:9090:9090 # /metrics, /healthz, /readyz
    security_opt:
      - seccomp=./seccomp.json # without it the proxy runs on epoll
      - no-new-privileges
    cap_drop: [ALL]
    read_only: true
    ulimits:
      nofile: 65536 # two for each connection
      memlock: 8388608 # bytes, for the rings
    stop_grace_period: 15s # longer than the drain timeout
    restart: unless-stopped
    depends_on: [web]

  web:
    image: docker.io/library/nginx:stable-alpine
