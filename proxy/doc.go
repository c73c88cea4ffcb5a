// Package proxy is a layer-4 proxy for TCP and Unix sockets.
//
// A [Config] lists listeners. Each [Listener] sends its connections to a [Pool]
// of upstreams: its own, or that of the [Route] which matches the TLS server
// name. Fill a Config in Go, where a zero field means the default, or read one
// from a YAML file with [LoadConfig]. [New] binds it and [Proxy.Run] serves it.
// A [Router] and a [Balancer] plug in choices of your own.
//
// A connection stays on the core that accepted it. A coroutine sets it up and
// ends, leaving a small state machine to relay it. Whatever may block runs on
// ordinary goroutines: look-ups, health probes, logs and the admin endpoint.
package proxy
