package metrics_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/percore/percore/metrics"
)

func TestGuardAdmitsOnlyLoopbackClientsThatNameLoopback(t *testing.T) {
	for _, c := range []struct {
		name, client, host, header, refusal string
		unixSocket                          bool
	}{
		{name: "IPv4", client: "127.0.0.1:1", host: "127.0.0.1:9090"},
		{name: "IPv6", client: "[::1]:1", host: "[::1]:9090"},
		{name: "mapped IPv4", client: "[::ffff:127.0.0.2]:1", host: "[::1]"},
		{name: "by name", client: "127.0.0.1:1", host: "LocalHost"},
		{name: "Unix socket", client: "@", host: "localhost", unixSocket: true},
		{name: "remote", client: "192.0.2.1:1", host: "localhost", refusal: "loopback clients"},
		{name: "unknown client", host: "localhost", refusal: "loopback clients"},
		{name: "rebound name", client: "127.0.0.1:1", host: "example.com:9090", refusal: "host name"},
		{name: "name like localhost", client: "127.0.0.1:1", host: "localhost.example.com", refusal: "host name"},
		{name: "name like an address", client: "127.0.0.1:1", host: "127.0.0.1.example.com", refusal: "host name"},
		{name: "wildcard host", client: "127.0.0.1:1", host: "0.0.0.0:9090", refusal: "host name"},
		{name: "no host", client: "127.0.0.1:1", refusal: "host name"},
		{name: "forwarded", client: "127.0.0.1:1", host: "localhost", header: "Forwarded", refusal: "proxy"},
		{name: "forwarded for", client: "127.0.0.1:1", host: "localhost", header: "X-Forwarded-For", refusal: "proxy"},
	} {
		t.Run(c.name, func(t *testing.T) {
			ctx := t.Context()
			if c.unixSocket {
				ctx = context.WithValue(ctx, http.LocalAddrContextKey, &net.UnixAddr{})
			}
			request := httptest.NewRequestWithContext(ctx, "GET", "/", nil)
			request.RemoteAddr, request.Host = c.client, c.host
			if c.header != "" {
				request.Header.Set(c.header, "192.0.2.1")
			}
			serve := func(access metrics.Access) (reached bool, response *httptest.ResponseRecorder) {
				response = httptest.NewRecorder()
				next := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached = true })
				metrics.Guard(access, next).ServeHTTP(response, request)
				return reached, response
			}
			reached, response := serve(metrics.LoopbackOnly)
			assert.Equal(t, c.refusal == "", reached)
			if c.refusal != "" {
				assert.Equal(t, http.StatusForbidden, response.Code)
				assert.Contains(t, response.Body.String(), c.refusal)
			}
			reached, _ = serve(metrics.Anyone)
			assert.True(t, reached)
		})
	}
}
