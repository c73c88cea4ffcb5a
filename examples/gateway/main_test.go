package main

import (
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

func TestOnlyKnownUsersPassAndOnlySoOften(t *testing.T) {
	services := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch credentials := r.Header.Get("Authorization"); {
		case r.URL.Path != "/whoami":
			_, _ = io.WriteString(w, "hello "+r.Header.Get("X-User")+credentials)
		case credentials == "Bearer good":
			w.Header().Set("X-User", "alice")
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer services.Close()
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		g := &gateway{authURL: services.URL + "/whoami", rate: 2, second: math.MaxInt64, counts: map[string]int{}}
		defer g.client.Close()
		proxy, err := g.proxyTo(services.URL)
		require.NoError(t, err)
		ln, err := net.Listen(task, "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer ln.Close()
		task.Go(func(task *core.Task) error { return (&web.Server{Handler: proxy}).Serve(task, ln) })

		ask := func(credentials string) string {
			r, err := g.client.NewRequest("GET", "http://"+ln.Addr().String())
			require.NoError(t, err)
			r.Header().Set("Authorization", credentials)
			r.Header().Set("X-User", "root")
			resp, err := g.client.Do(r).Await(task)
			require.NoError(t, err)
			defer resp.Close()
			body, err := resp.ReadAll(100).Await(task)
			require.NoError(t, err)
			return string(body)
		}
		assert.Equal(t, "401 Unauthorized\n", ask("Bearer bad"))
		assert.Equal(t, "hello alice", ask("Bearer good"))
		assert.Equal(t, "hello alice", ask("Bearer good"))
		assert.Equal(t, "429 Too Many Requests\n", ask("Bearer good"))
	})
}
