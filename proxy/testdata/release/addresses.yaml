access_log: {output: syslog.log}
listeners:
  - address: "[::]:8080"
    upstreams: [{address: "fd:3"}, {address: "tcp:080"}, {address: "[::ffff:10.0.0.1]:1"}, {address: "[fe80::1%lo]:1"}]
  - address: unix:80
    accept_proxy: true
    routes:
      - server_names: [Example.COM., "*.example.com", _]
        send_proxy: ""
        upstreams: [{address: "unix:@off"}]
  - address: localhost:0
    name: "off"
    upstreams: [{address: "localhost:8080"}]
