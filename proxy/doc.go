// Package proxy is a layer-4 proxy for TCP and Unix sockets.
//
// A [Config] lists listeners. Each [Listener] sends its connections to a [Pool]
// of upstreams: its own, or that of the [Route] which matches the TLS server
// name. Fill a Config in Go, where a zero field means the default, and check it
// with [Config.Validate]; or read one from a YAML file with [LoadConfig].
package proxy
