package bridge_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	stdnet "net"
	"net/http"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/bridge"
)

func eachRuntime(t *testing.T, test func(*testing.T, *core.Runtime)) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		rt, err := core.Start(core.Config{Cores: 2, Backend: backend, Placement: core.Unpinned(), Spin: -1, StallThreshold: -1})
		require.NoError(t, err)
		t.Cleanup(func() { abort(t, rt) })
		test(t, rt)
	})
}

func abort(t *testing.T, rt *core.Runtime) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	assert.NoError(t, rt.Shutdown(ctx))
}

func listen(t *testing.T, rt *core.Runtime, network, address string) stdnet.Listener {
	ln, err := bridge.Listen(rt, network, address)
	require.NoError(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln
}

func connect(rt *core.Runtime, ln stdnet.Listener) (client, server stdnet.Conn, err error) {
	client, err = bridge.Dialer{Runtime: rt}.DialContext(context.Background(), ln.Addr().Network(), ln.Addr().String())
	if err == nil {
		server, err = ln.Accept()
	}
	return client, server, err
}

func TestConnConforms(t *testing.T) {
	eachRuntime(t, func(t *testing.T, rt *core.Runtime) {
		ln := listen(t, rt, "tcp", "127.0.0.1:0")
		nettest.TestConn(t, func() (client, server stdnet.Conn, stop func(), err error) {
			client, server, err = connect(rt, ln)
			return client, server, func() { client.Close(); server.Close() }, err
		})
	})
}

func TestConcurrentWritesStayWholeUpToCloseWrite(t *testing.T) {
	const writers, size = 4, 300_000
	eachRuntime(t, func(t *testing.T, rt *core.Runtime) {
		client, server, err := connect(rt, listen(t, rt, "unix", filepath.Join(t.TempDir(), "s")))
		require.NoError(t, err)
		go func() {
			var wg sync.WaitGroup
			for i := range byte(writers) {
				wg.Go(func() { _, _ = client.Write(bytes.Repeat([]byte{i}, size)) })
			}
			wg.Wait()
			_ = client.(*bridge.Conn).CloseWrite()
		}()
		got, err := io.ReadAll(server)
		require.NoError(t, err)
		require.Equal(t, writers*size, len(got))
		for ; len(got) > 0; got = got[size:] {
			assert.Equal(t, size, bytes.Count(got[:size], got[:1]))
		}
		_, _ = io.WriteString(server, "done")
		require.NoError(t, server.Close())
		got, err = io.ReadAll(client)
		require.NoError(t, err)
		assert.Equal(t, "done", string(got))
	})
}

func TestHTTPServesAndFetches(t *testing.T) {
	cert := testcert.New()
	body := bytes.Repeat([]byte("0123456789"), 20_000)
	eachRuntime(t, func(t *testing.T, rt *core.Runtime) {
		for scheme, proto := range map[string]string{"http": "HTTP/1.1", "https": "HTTP/2.0"} {
			ln := listen(t, rt, "tcp", "127.0.0.1:0")
			server := &http.Server{TLSConfig: cert.Server.Clone(), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				got, _ := io.ReadAll(r.Body)
				_, _ = w.Write(got)
			})}
			served := make(chan error)
			go func() {
				if scheme == "https" {
					served <- server.ServeTLS(ln, "", "")
				} else {
					served <- server.Serve(ln)
				}
			}()
			client := &http.Client{Transport: &http.Transport{
				DialContext: bridge.Dialer{Runtime: rt}.DialContext, TLSClientConfig: cert.Client.Clone(), ForceAttemptHTTP2: true,
			}}
			var wg sync.WaitGroup
			for range 4 {
				wg.Go(func() {
					for range 3 {
						resp, err := client.Post(fmt.Sprintf("%s://%s", scheme, ln.Addr()), "text/plain", bytes.NewReader(body))
						if !assert.NoError(t, err) {
							return
						}
						got, err := io.ReadAll(resp.Body)
						resp.Body.Close()
						assert.NoError(t, err)
						assert.Equal(t, proto, resp.Proto)
						assert.True(t, bytes.Equal(body, got))
					}
				})
			}
			wg.Wait()
			client.CloseIdleConnections()
			require.NoError(t, server.Close())
			assert.ErrorIs(t, <-served, http.ErrServerClosed)
		}
	})
}

func TestCloseEndsAcceptAndFreesTheAddress(t *testing.T) {
	eachRuntime(t, func(t *testing.T, rt *core.Runtime) {
		ln := listen(t, rt, "tcp", "127.0.0.1:0")
		_, err := bridge.Listen(rt, "tcp", ln.Addr().String())
		assert.ErrorIs(t, err, syscall.EADDRINUSE)
		ended := make(chan error)
		go func() { _, err := ln.Accept(); ended <- err }()
		require.NoError(t, ln.Close())
		err = <-ended
		assert.ErrorIs(t, err, net.ErrClosed)
		assert.NotErrorIs(t, err, core.ErrStopped)
		assert.ErrorIs(t, ln.Close(), net.ErrClosed)
		listen(t, rt, "tcp", ln.Addr().String())
	})
}

func TestDialEndsWithItsContext(t *testing.T) {
	eachRuntime(t, func(t *testing.T, rt *core.Runtime) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		// The look-up never reaches a server: it lasts until it is cancelled.
		resolver := &stdnet.Resolver{PreferGo: true, Dial: func(lookup context.Context, _, _ string) (stdnet.Conn, error) {
			cancel()
			<-lookup.Done()
			return nil, lookup.Err()
		}}
		for range 2 { // the second time, it is done from the start
			conn, err := bridge.Dialer{Runtime: rt, Options: net.Dialer{Resolver: resolver}}.DialContext(ctx, "tcp", "host.test:1")
			assert.ErrorIs(t, err, context.Canceled)
			assert.True(t, conn == nil)
		}
	})
}

func TestOpenListenerLetsTheRuntimeDrain(t *testing.T) {
	eachRuntime(t, func(t *testing.T, rt *core.Runtime) {
		ln := listen(t, rt, "tcp", "127.0.0.1:0")
		require.NoError(t, rt.Shutdown(context.Background()))
		_, err := ln.Accept()
		assert.ErrorIs(t, err, core.ErrStopped)
	})
}

func TestCallsFailOnceTheRuntimeHasStopped(t *testing.T) {
	eachRuntime(t, func(t *testing.T, rt *core.Runtime) {
		ln := listen(t, rt, "tcp", "127.0.0.1:0")
		client, _, err := connect(rt, ln)
		require.NoError(t, err)
		second := func(_ any, err error) error { return err }
		pending := make(chan error)
		go func() { pending <- second(client.Read(make([]byte, 1))) }()
		abort(t, rt)
		_, _, dialErr := connect(rt, ln)
		for i, err := range []error{
			<-pending, dialErr, second(ln.Accept()), second(bridge.Listen(rt, "tcp", "127.0.0.1:0")),
			second(client.Read(make([]byte, 1))), second(client.Write([]byte("x"))),
			client.(*bridge.Conn).CloseWrite(), client.SetDeadline(time.Now()),
		} {
			assert.ErrorIs(t, err, core.ErrStopped, i)
			assert.ErrorIs(t, err, net.ErrClosed, i)
			assert.ErrorAs(t, err, new(*net.OpError), i)
		}
		assert.NoError(t, client.Close())
		assert.NoError(t, ln.Close())
	})
}

func TestOnlyACallInProgressHoldsTheDrainOpen(t *testing.T) {
	eachRuntime(t, func(t *testing.T, rt *core.Runtime) {
		ln := listen(t, rt, "unix", filepath.Join(t.TempDir(), "s"))
		client, err := stdnet.Dial("unix", ln.Addr().String())
		require.NoError(t, err)
		defer client.Close()
		server, err := ln.Accept()
		require.NoError(t, err)
		const size = 2 << 20
		written, stopped := make(chan error), make(chan error)
		go func() { _, err := server.Write(make([]byte, size)); written <- err }()
		_, err = client.Read(make([]byte, 1))
		require.NoError(t, err)
		go func() { stopped <- rt.Shutdown(context.Background()) }()
		_, err = ln.Accept()
		require.ErrorIs(t, err, core.ErrStopped)
		time.Sleep(10 * time.Millisecond)
		rest, err := io.ReadAll(client) // up to the end that the stop makes
		require.NoError(t, err)
		assert.Len(t, rest, size-1)
		assert.NoError(t, <-written)
		assert.NoError(t, <-stopped)
		assert.NoFileExists(t, ln.Addr().String())
	})
}

func TestCallsInvolveNoCoreAndClosingLeavesNothing(t *testing.T) {
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		rt := task.Core().Runtime()
		_, err := core.Blocking(func(context.Context) (struct{}, error) {
			ln, err := bridge.Listen(rt, "tcp", "127.0.0.1:0")
			if err != nil {
				return struct{}{}, err
			}
			defer ln.Close()
			client, server, err := connect(rt, ln)
			if err != nil {
				return struct{}{}, err
			}
			buf := make([]byte, 1)
			assert.Zero(t, testing.AllocsPerRun(200, func() { // a task for each would allocate
				_, _ = client.Write(buf)
				_ = server.SetReadDeadline(time.Time{})
				_, err = server.Read(buf)
			}))
			return struct{}{}, errors.Join(err, client.Close(), server.Close())
		}).Await(task)
		require.NoError(t, err)
	})
}
