package web_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

func TestDrainServesTheBacklog(t *testing.T) {
	eachSite(t, func(s site) {
		address := make(chan string, 1)
		s.rt.Go(func(t *core.Task) error {
			ln, err := net.Listen(t, "tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			address <- ln.Addr().String() //percore:ok it has room
			_, err = core.Draining().Await(t)
			return errors.Join(err, (&web.Server{Handler: web.HandlerFunc(echoPath)}).Serve(t, ln))
		})
		at := receive(s.T, address)
		clients := []*line{s.dial(at).say(get), s.dial(at).say(get)}
		for _, client := range clients {
			require.NoError(s, client.CloseWrite())
		}
		s.shutDown()
		for _, client := range clients {
			client.expect(200, "/")
		}
	})
}

func TestEndlessAnswerToHEADYieldsAndEndsWithItsClient(t *testing.T) {
	eachSite(t, func(s site) {
		ended := make(chan error, 1)
		client := s.dial(s.serve(func(t *core.Task, w web.ResponseWriter, _ web.Request) (err error) {
			for err == nil {
				_, err = w.WriteString("more").Await(t)
			}
			ended <- err //percore:ok it has room
			return err
		})).say("HEAD / HTTP/1.1\nHost: a\n\n")
		client.head()
		require.NoError(s, client.Close())
		assert.Error(s, receive(s.T, ended))
	})
}

func TestProxyInATaskOfItsOwnSleepsWhileItWaits(t *testing.T) {
	eachSite(t, func(s site) {
		origin := s.puppet()
		proxy := &web.ReverseProxy{Upstream: s.upstream(nil, origin.address())}
		var polls atomic.Int64
		client := s.dial(s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			serving := core.Async(func(t *core.Task) (int, error) { return 0, proxy.Serve(t, w, r) })
			_, err := core.Spawn(t, future.Func(func(cx *future.Context, cancelled bool) future.Poll[int] {
				if cancelled {
					serving.Cancel()
				}
				polls.Add(1)
				return serving.Poll(cx)
			})).Join().Await(t)
			return err
		})).say(post + "Content-Length: 2\n\na")
		server := origin.accept()
		server.head()
		server.hear("a").say("HTTP/1.1 200 OK\nContent-Length: 2\n\no")
		client.head()
		time.Sleep(brief)
		client.hear("o").say("b")
		server.hear("b").say("k")
		client.hear("k")
		assert.Less(s, polls.Load(), int64(50))
	})
}

func TestProgressOneWayKeepsTheOtherFromTimingOut(t *testing.T) {
	eachSite(t, func(s site) {
		const pieces, limit = 15, 10 * brief
		origin := s.puppet()
		up := s.upstream(&web.Client{BodyTimeout: limit}, origin.address())
		client := s.dial(s.start(&web.Server{Handler: &web.ReverseProxy{Upstream: up}})).say(post + "Content-Length: 15\n\n")
		server := origin.accept()
		server.head()
		server.say("HTTP/1.1 200 OK\nContent-Length: 2\n\n")
		for range pieces {
			time.Sleep(brief)
			client.say("a")
			server.hear("a")
		}
		server.say("ok")
		client.expect(200, "ok")
	})
}

func TestUpgradeOfAClientThatHasEndedItsStreamMayTakeLong(t *testing.T) {
	eachSite(t, func(s site) {
		origin := s.puppet()
		client := s.dial(s.proxyTo(origin.address())).say("GET / HTTP/1.1\nHost: a\nConnection: upgrade\nUpgrade: x\n\nearly")
		require.NoError(s, client.CloseWrite())
		server := origin.accept()
		server.head()
		client.hear("HTTP/1.1 ") // the probe, which takes the place of a timeout
		server.say("HTTP/1.1 101 Yes\nConnection: upgrade\nUpgrade: x\n\nlate").hear("early").hearEnd()
		require.NoError(s, server.Close())
		client.hear("101 Yes\nUpgrade: x\nConnection: Upgrade\n\nlate").hearEnd()
	})
}

func TestCloseAfterAnUnreadBodyIsAnnounced(t *testing.T) {
	eachSite(t, func(s site) {
		assert.True(s, s.dial(s.serve(echoPath)).say(post+"Content-Length: 1000000\n\n").expect(200, "/").Close)
	})
}

func TestClientThatLeavesAFileIsNoFailureOfTheHandler(t *testing.T) {
	const size = 1 << 30
	file, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	require.NoError(t, file.Truncate(size))
	eachSite(t, func(s site) {
		ended := make(chan error, 1)
		address := s.start(&web.Server{
			Done: func(r web.Record) { ended <- r.Err }, //percore:ok it has room
			Handler: web.HandlerFunc(func(t *core.Task, w web.ResponseWriter, _ web.Request) error {
				_, err := w.SendFile(file, 0, size).Await(t)
				return err
			}),
		})
		for range 5 {
			client := s.dial(address).say(get)
			client.head()
			client.hear(strings.Repeat("\x00", 100)).reset()
			assert.ErrorIs(s, receive(s.T, ended), web.ErrClientGone)
		}
	})
}

func TestAbortedStandardHandlerLendsItsFieldsToNoError(t *testing.T) {
	eachSite(t, func(s site) {
		resp := s.dial(s.serveStandard(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Cache-Control", "max-age=86400")
			_, _ = io.WriteString(w, "part")
			panic(http.ErrAbortHandler)
		})).say(get).expect(500, "500 Internal Server Error\n")
		assert.Empty(s, resp.Header.Get("Cache-Control"))
	})
}

func TestStandardHandlerIsACloseNotifier(t *testing.T) {
	eachSite(t, func(s site) {
		ended := make(chan error, 1)
		client := s.dial(s.serveStandard(func(w http.ResponseWriter, r *http.Request) {
			gone := w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
			w.(http.Flusher).Flush()
			<-gone
			ended <- r.Context().Err()
		})).say(get)
		client.head()
		client.reset()
		assert.ErrorIs(s, receive(s.T, ended), context.Canceled)
	})
}
