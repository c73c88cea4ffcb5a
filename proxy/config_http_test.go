package proxy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func loadListener(t *testing.T, keys string) (Config, error) {
	name := filepath.Join(t.TempDir(), "p.yaml")
	require.NoError(t, os.WriteFile(name, []byte("listeners:\n- {address: 8080, "+keys+"}\n"), 0o600))
	return LoadConfig(name)
}

func TestHTTPKeysAreReadAsPeopleTypeThem(t *testing.T) {
	config, err := loadListener(t, `HTTP: yes, upstream: "HTTPS://a.test/", max-body-size: 1.5MB, max_head_size: 8k,
    request_headers: {set: {<<: {X-A: merged, X-B: 2}, X-A: 1}, remove: "A, B"}, routes: {old: {host: a.test, redirect: HTTPS}}`)
	require.NoError(t, err)
	l := config.Listeners[0]
	assert.Equal(t, HTTPLimits{MaxBodySize: 3 << 19, MaxHeadSize: 8 << 10}, l.HTTPLimits)
	assert.Equal(t, HeaderChanges{Set: map[string]string{"X-A": "1", "X-B": "2"}, Remove: []string{"A", "B"}}, l.RequestHeaders)
	assert.Equal(t, "https", l.Upstreams[0].scheme(l.UpstreamTLS))
	assert.Equal(t, endpoint{host: "a.test", port: 443}, l.Upstreams[0].endpoint())
	assert.Equal(t, Redirect{To: "https"}, l.Routes[0].Redirect)

	config, err = loadListener(t, `http: true, upstreams: "a:1", max_body_size: 0`)
	require.NoError(t, err)
	assert.EqualValues(t, -1, config.Listeners[0].MaxBodySize)
}

func TestWrongHTTPKeysAreNamed(t *testing.T) {
	const http = `http: true, upstreams: "a:1", `
	for keys, want := range map[string]string{
		`upstreams: "http://a:1"`:                                   "needs http: true",
		`upstreams: "a:1", mode: http`:                              `write "http: true"`,
		`upstreams: "a:1", head_timeout: 1s`:                        "head_timeout: has no effect unless",
		`routes: [{path_prefix: /a, upstreams: "a:1"}]`:             "path_prefix: has no effect unless",
		`http: true, upstreams: "http://a:1/base"`:                  "only a scheme, a host and a port",
		`http: true, upstreams: "grpc://a:1"`:                       "h2c://",
		http + `send_proxy: v2`:                                     "X-Forwarded-For",
		http + `max_body_size: big`:                                 "want a size",
		http + `redirect: https`:                                    "no upstreams beside it",
		`http: true, redirect: "https://$host$request_uri"`:         "no variables",
		`http: true, redirect: {to: https, status: 200}`:            "want 301",
		http + `request_headers: {set: {A: "1\r\nB: 2"}}`:           "control character",
		http + `request_headers: {set: {A: 1, a: 2}}`:               "repeats",
		http + `request_headers: {set: {A: $remote_addr}}`:          "would be sent as it is",
		http + `response_headers: {remove: content-length}`:         "belongs to the protocol",
		http + `routes: [{upstreams: "a:1"}]`:                       "needs hosts or a path_prefix",
		http + `routes: [{path_prefix: /, upstreams: "a:1"}]`:       "repeats the listener's own",
		http + `routes: [{path_prefix: "/a/*", upstreams: "a:1"}]`:  "no wildcard",
		http + `routes: [{path_prefix: /a/../b, upstreams: "a:1"}]`: "no empty or dot segment",
		http + `routes: [{path_prefix: api, upstreams: "a:1"}]`:     "begins with /",
		http + `routes: [{hosts: "a:80", upstreams: "a:1"}]`:        "no port",
		http + `routes: [{hosts: a, path_prefix: /b, redirect: /}, {server_names: A, path_prefix: /b/, redirect: /}]`: "repeats",
	} {
		_, err := loadListener(t, keys)
		assert.ErrorContains(t, err, want, keys)
		assert.ErrorContains(t, err, "p.yaml:2:", keys)
	}
}
