listeners:
  - address: ":8080"
    idle_timout: 10m
    connect_timeout: 5
    upstreams:
      - address: 127.0.0.1:8081
