package web_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/sim"
	"github.com/percore/percore/web"
)

// A request's memory is reused by any core, so it must leave no timer behind when
// its task is unwound.
func TestAForwardedRequestThatIsUnwoundLeavesNoTimer(t *testing.T) {
	serving := func(handler func() web.Handler) func(context.Context) error {
		return func(ctx context.Context) error {
			return core.Run(ctx, core.Config{}, func(task *core.Task) error { return web.Serve(task, ":80", handler()) })
		}
	}
	sim.Run(t, sim.Config{Seeds: 5}, func(s *sim.Sim) {
		s.Host("silent", 1).Serve(serving(func() web.Handler {
			return web.HandlerFunc(func(task *core.Task, _ web.ResponseWriter, _ web.Request) error {
				_, _ = core.Sleep(time.Hour).Await(task)
				return nil
			})
		}))
		front := s.Host("front", 1)
		front.Serve(serving(func() web.Handler {
			upstream, err := new(web.Client).Upstream("silent:80")
			require.NoError(s, err)
			return &web.ReverseProxy{Upstream: upstream}
		}))
		browser, status := s.Host("browser", 1), 0
		get := func(ctx context.Context) error {
			s.Sleep(time.Second)
			return core.Run(ctx, core.Config{}, func(task *core.Task) error {
				client := &web.Client{ResponseTimeout: -1}
				defer client.Close()
				if response, err := client.Get("http://front/").Await(task); err == nil {
					status = response.Status()
					response.Close()
				}
				return nil
			})
		}
		browser.Start(get)
		s.Sleep(2 * time.Second)
		front.Crash()
		front.Restart()
		require.NoError(s, browser.Start(get).Wait())
		require.Equal(s, 504, status)
	})
}
