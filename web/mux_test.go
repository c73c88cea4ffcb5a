package web_test

import (
	"fmt"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/web"
)

func TestMuxChoosesTheMostExactRoute(t *testing.T) {
	var mux web.Mux
	for _, pattern := range []string{
		"/{$}", "/public/", "/admin/", "GET /users/{id}", "DELETE /users/{id}", "/users/me", "POST /files/{id...}",
		"Example.com/public/", "*.example.com/",
	} {
		mux.HandleFunc(pattern, func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			_, err := w.WriteString(pattern + "=" + r.PathValue("id")).Await(t)
			return err
		})
	}
	eachSite(t, func(s site) {
		client := s.dial(s.start(&web.Server{Handler: &mux}))
		for _, c := range []struct{ host, request, want string }{
			{"a", "GET /", "/{$}="},
			{"a", "GET /other", "404 Not Found\n"},
			{"a", "GET /publicity", "404 Not Found\n"},
			{"a", "OPTIONS *", "404 Not Found\n"},
			{"a", "PUT /public/a/b", "/public/="},
			{"a", "GET /public/../admin/x", "/admin/="},
			{"a", "GET /public/%2e%2E%2fadmin/", "/admin/="},
			{"a", "GET //%61dmin//x", "/admin/="},
			{"a", "GET http://a/admin/?x", "/admin/="},
			{"a", "GET /users/a%20b", "GET /users/{id}=a b"},
			{"a", "GET /users/me", "/users/me="},
			{"a", "GET /users/", "404 Not Found\n"},
			{"a", "POST /files/a/b/", "POST /files/{id...}=a/b/"},
			{"EXAMPLE.com.:80", "GET /public/", "Example.com/public/="},
			{"example.com", "GET /admin/", "/admin/="},
			{"a.b.example.com", "GET /admin/", "*.example.com/="},
		} {
			_, got := client.say(fmt.Sprintf("%s HTTP/1.1\nHost: %s\n\n", c.request, c.host)).response()
			assert.Equal(s, c.want, got, c.request)
		}
		resp := client.say("PUT /users/7 HTTP/1.1\nHost: a\n\n").expect(405, "405 Method Not Allowed\n")
		assert.Equal(s, "DELETE, GET, HEAD", resp.Header.Get("Allow"))
		assert.Contains(s, client.say("HEAD /users/7 HTTP/1.1\nHost: a\n\n").head(), "200 OK")
	})
}

func TestMuxRefusesBadPatterns(t *testing.T) {
	var mux web.Mux
	mux.HandleFunc("GET /a/{x}", echoPath)
	for _, pattern := range []string{"", "a", "GET", "a:80/", "/a//b", "/a/../b", "/{x...}/b", "/a{x}", "/{}", "GET /a/{y}"} {
		assert.Panics(t, func() { mux.HandleFunc(pattern, echoPath) }, pattern)
	}
}

func request(t *testing.T, target string) web.Request {
	r, err := new(web.Client).NewRequest("GET", "http://a")
	require.NoError(t, err)
	require.NoError(t, r.SetTarget(target))
	return r
}

func TestPathIsTheUnescapedTargetCleaned(t *testing.T) {
	pieces := []string{"/", ".", "a", "%2e", "%2F", ".."}
	var try func(target string, depth int)
	try = func(target string, depth int) {
		plain, err := url.PathUnescape(target)
		require.NoError(t, err)
		want := path.Clean(plain)
		if last := plain[strings.LastIndex(plain, "/")+1:]; want != "/" && (last == "" || last == "." || last == "..") {
			want += "/"
		}
		require.Equal(t, want, request(t, target).Path(), target)
		for _, piece := range pieces[:len(pieces)*min(depth, 1)] {
			try(target+piece, depth-1)
		}
	}
	try("/", 5)
	assert.Equal(t, "/100%/%z1%2", request(t, "/100%/%z1%2?a").Path())
}

func TestStripPrefixCannotBeClimbedOutOf(t *testing.T) {
	for target, want := range map[string]string{
		"/api": "/", "/api?q": "/?q", "/api/a%2Fb//c?q=/..": "/a%2Fb//c?q=/..", "/%61pi/a%20b": "/a%20b",
		"/x/../api/y": "/y", "/api/../api/y": "/y", "/api/%2e%2e/api/y": "/y", "/apiary": "/apiary", "/api/../y": "/api/../y",
	} {
		r := request(t, target)
		assert.Equal(t, target != want, r.StripPrefix("/api/"), target)
		assert.Equal(t, want, r.Target())
	}
}
