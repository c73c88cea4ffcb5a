# The proxy on io_uring, routing HTTP to two servers that stand in for yours.
#
#   docker compose -f deploy/compose.yaml up --build
#   curl localhost:8080 localhost:8080/api/
name: percore

services:
  proxy:
    build: ..
    image: percore
    command: [proxy, --config, /etc/percore/percore.yaml]
    volumes:
      - ./compose:/etc/percore:ro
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
    depends_on: [web, api]

  web:
    image: docker.io/library/nginx:stable-alpine

  api:
    image: docker.io/library/httpd:alpine
