package web_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

func h2Noise(seed byte, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p)
	return p
}

// h2Echoes sends bodies of many sizes at once, each with a trailer, and expects both back.
func h2Echoes(s site, client *http.Client, url string) {
	var group sync.WaitGroup
	for i, size := range []int{0, 1, 16383, 16384, 16385, 65535, 65536, 200_000, 1 << 20} {
		group.Go(func() {
			body := h2Noise(byte(i), size)
			req, _ := http.NewRequest(http.MethodPost, url, io.MultiReader(bytes.NewReader(body)))
			req.Trailer = http.Header{"Sum": {fmt.Sprint(i)}}
			resp, err := client.Do(req)
			if !assert.NoError(s, err) {
				return
			}
			defer resp.Body.Close()
			got, err := io.ReadAll(resp.Body)
			assert.NoError(s, err)
			assert.True(s, bytes.Equal(body, got), "%d bytes came back of %d, with status %d", len(got), size, resp.StatusCode)
			assert.Equal(s, fmt.Sprint(i), resp.Trailer.Get("Sum"), "%d bytes", size)
		})
	}
	group.Wait()
}

func h2StandardEcho(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header().Set("Trailer", "Sum")
	_, _ = io.Copy(w, r.Body)
	w.Header().Set("Sum", r.Trailer.Get("Sum"))
}

func TestHTTP2SharesItsPortWithHTTP1(t *testing.T) {
	eachSite(t, func(s site) {
		proto := web.HandlerFunc(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			_, err := w.WriteString(r.Proto()).Await(t)
			return err
		})
		old := s.httpClient()
		old.Transport.(*http.Transport).TLSClientConfig = h2Cert.Client.Clone()
		for _, url := range []string{"http://" + s.serve(proto), "https://" + s.start(&web.Server{Handler: proto, TLS: h2Cert.Server})} {
			for want, client := range map[string]*http.Client{"HTTP/2.0": s.h2Client(), "HTTP/1.1": old} {
				resp, err := client.Get(url)
				require.NoError(s, err)
				assert.Equal(s, want, resp.Proto)
				assert.Equal(s, want, bodyOf(s.T, resp))
			}
		}
	})
}

func TestHTTP2PrefaceMaySplitAnywhere(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.serve(echoPath)
		for at := range len(http2.ClientPreface) {
			l := s.dial(address)
			l.saySplit("PRI * HTTP/2.0\n\nSM\n\n", at)
			newH2Line(l, nil).fields(1, true, h2Get).frames("HEADERS 1 :status=200 content-length=1", "DATA 1 / end")
		}
	})
}

func TestHTTP2RefusesOldTLS(t *testing.T) {
	eachSite(t, func(s site) {
		server, client := h2Cert.Server.Clone(), h2Cert.Client.Clone()
		server.MinVersion = tls.VersionTLS11
		client.MinVersion, client.MaxVersion, client.NextProtos = tls.VersionTLS11, tls.VersionTLS11, []string{"h2"}
		l := s.dial(s.start(&web.Server{Handler: web.HandlerFunc(echoPath), TLS: server}))
		l.in.Reset(tls.Client(l.TCPConn, client))
		h := &h2Line{line: l, Framer: http2.NewFramer(nil, l.in)}
		h.frames("GOAWAY 0 INADEQUATE_SECURITY", "EOF")
	})
}

func TestHTTP2StreamsBodiesAndTrailersThroughBothKindsOfHandler(t *testing.T) {
	eachSite(t, func(s site) {
		h2Echoes(s, s.h2Client(), "http://"+s.serve(echoBody))
		h2Echoes(s, s.h2Client(), "https://"+s.start(&web.Server{Handler: web.Standard(http.HandlerFunc(h2StandardEcho)), TLS: h2Cert.Server}))
	})
}

func TestHTTP2Responses(t *testing.T) {
	eachSite(t, func(s site) {
		h := s.dialH2(s.start(&web.Server{MaxBodyBytes: 4, Handler: web.HandlerFunc(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			switch r.Path() {
			case "/panic":
				panic("in a handler")
			case "/cut":
				_, _ = w.WriteString("part").Await(t)
				_, _ = w.Flush().Await(t)
				return errors.New("no more")
			case "/hint":
				w.Header().Set("Link", "x")
				w.Header().Set("Keep-Alive", "1")
				_, _ = w.Interim(http.StatusEarlyHints).Await(t)
				w.SetStatus(http.StatusNoContent)
				return nil
			case "/read":
				_, err := r.ReadAll(100).Await(t)
				return err
			}
			return echoPath(t, w, r)
		})}))
		h.fields(1, true, ":method=HEAD :scheme=http :authority=a :path=/abc").frames("HEADERS 1 :status=200 content-length=4 end")
		h.fields(3, true, h2Get+"hint").frames("HEADERS 3 :status=103 link=x", "HEADERS 3 :status=204 link=x end")
		h.fields(5, true, h2Get+"cut").frames("HEADERS 5 :status=200", "DATA 5 part", "RST 5 INTERNAL_ERROR")
		h.fields(7, false, h2Post+"read expect=100-continue").frames("HEADERS 7 :status=100")
		h.data(7, true, "body").frames("HEADERS 7 :status=200 content-length=0 end")
		for i, c := range []struct{ status, head, body string }{
			{"500", h2Get + "panic", ""},
			{"400", ":method=GET :scheme=http :path=/", ""},
			{"413", h2Post + "read", "12345"},
			{"413", h2Post + " content-length=5", "12345"},
			{"414", h2Get + strings.Repeat("a", 17<<10), ""},
			{"431", h2Get + " a=" + strings.Repeat("a", 64<<10), ""},
		} {
			id := uint32(9 + 2*i)
			h.fields(id, false, c.head).data(id, true, c.body)
			assert.Contains(s, h.next(), fmt.Sprintf("HEADERS %d :status=%s", id, c.status))
			h.skipTo("DATA")
		}
	})
}

func TestHTTP2ClientThatHasItsAnswerIsToldToStop(t *testing.T) {
	eachSite(t, func(s site) {
		h := s.dialH2(s.serve(echoPath)).fields(1, false, h2Post)
		h.skipTo("DATA 1 / end")
		for range 3 {
			h.data(1, false, strings.Repeat("x", 1<<14))
		}
		h.data(1, false, strings.Repeat("x", 1<<14-1)).frames("RST 1 NO_ERROR").sync()
	})
}

func TestHTTP2ResetCancelsItsHandlerAndNoOther(t *testing.T) {
	eachSite(t, func(s site) {
		started, records := make(chan struct{}, 3), make(chan error, 3)
		h := s.dialH2(s.start(&web.Server{
			Done: func(r web.Record) { records <- r.Err },
			Handler: web.HandlerFunc(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
				started <- struct{}{}
				if r.Method() == http.MethodPost {
					return echoBody(t, w, r)
				}
				_, err := core.Sleep(time.Hour).Await(t)
				return err
			}),
		}))
		h.fields(1, true, h2Get).fields(3, false, h2Post).fields(5, true, h2Get)
		for range 3 {
			receive(s.T, started)
		}
		require.NoError(s, h.WriteRSTStream(1, http2.ErrCodeCancel))
		assert.ErrorIs(s, receive(s.T, records), web.ErrClientGone)
		h.data(3, true, "on").skipTo("DATA 3 on end")
		assert.NoError(s, receive(s.T, records))
		h.reset()
		assert.ErrorIs(s, receive(s.T, records), web.ErrClientGone)
	})
}

func TestHTTP2HandlerCanBeWokenFromAnotherGoroutine(t *testing.T) {
	eachSite(t, func(s site) {
		words := coop.NewChan[string](1)
		h := s.dialH2(s.serve(func(t *core.Task, w web.ResponseWriter, _ web.Request) error {
			word, _ := words.Recv().Await(t)
			_, err := w.WriteString(word).Await(t)
			return err
		}))
		h.fields(1, true, h2Get).sync()
		require.NoError(s, words.TrySend("awake"))
		h.skipTo("DATA 1 awake end")
	})
}

func TestHTTP2StreamsTakeTurns(t *testing.T) {
	eachSite(t, func(s site) {
		const streams = 12
		piece := make([]byte, 20<<10)
		h := s.dialH2(s.serve(func(t *core.Task, w web.ResponseWriter, _ web.Request) (err error) {
			for err == nil {
				_, err = w.Write(piece).Await(t)
			}
			return err
		}), http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
		for i := range uint32(streams) {
			h.fields(1+2*i, true, h2Get)
		}
		require.NoError(s, h.WriteWindowUpdate(0, 1<<30))
		got := map[uint32]int{}
		for total := 0; total < streams<<19; {
			frame, err := h.ReadFrame()
			require.NoError(s, err)
			if data, ok := frame.(*http2.DataFrame); ok {
				got[data.StreamID] += len(data.Data())
				total += len(data.Data())
			}
		}
		require.Len(s, got, streams)
		for id, n := range got {
			assert.Greater(s, n, 1<<18, "stream %d", id)
		}
	})
}

func TestHTTP2Timeouts(t *testing.T) {
	eachSite(t, func(s site) {
		bodies := s.start(&web.Server{Handler: web.HandlerFunc(echoBody), BodyTimeout: brief})
		heads := s.start(&web.Server{Handler: web.HandlerFunc(echoBody), HeadTimeout: 10 * brief})
		idlers := s.start(&web.Server{Handler: web.HandlerFunc(echoBody), IdleTimeout: brief})

		call := s.dialH2(bodies).fields(1, false, h2GRPC).sync()
		silent := s.dialH2(bodies).fields(1, false, h2Post)
		deaf := s.dialH2(bodies, http2.Setting{ID: http2.SettingInitialWindowSize}).fields(1, false, h2Post).data(1, true, "x")
		slowHead := s.dialH2(heads)
		require.NoError(s, slowHead.WriteHeaders(http2.HeadersFrameParam{StreamID: 1}))
		idle := s.dialH2(idlers)
		quiet := s.dialH2(idlers).fields(1, false, h2GRPC)

		assert.Contains(s, silent.next(), ":status=408")
		assert.Equal(s, "RST 1 NO_ERROR", silent.skipTo("RST"))
		assert.Equal(s, "RST 1 CANCEL", deaf.skipTo("RST"))
		idle.frames("GOAWAY 2147483647 NO_ERROR", "PING draining")
		require.NoError(s, idle.WritePing(true, [8]byte([]byte("draining"))))
		idle.frames("GOAWAY 0 NO_ERROR", "EOF")
		quiet.skipTo("PING")
		quiet.data(1, true, "still here").skipTo("DATA 1 still here end")
		slowHead.frames("GOAWAY 0 ENHANCE_YOUR_CALM", "EOF")
		call.data(1, true, "not cut").skipTo("DATA 1 not cut end")
	})
}

func TestHTTP2DrainLosesNoRequest(t *testing.T) {
	eachSite(t, func(s site) {
		h := s.dialH2(s.serve(echoBody)).fields(1, false, h2Post).sync()
		stopped := make(chan error)
		go func() { stopped <- s.rt.Shutdown(context.Background()) }()
		h.frames("GOAWAY 2147483647 NO_ERROR", "PING draining")
		h.fields(3, false, h2Post) // which was on its way
		require.NoError(s, h.WritePing(true, [8]byte([]byte("draining"))))
		h.frames("GOAWAY 3 NO_ERROR")
		h.data(3, true, "b").skipTo("DATA 3 b end")
		h.data(1, true, "a").skipTo("DATA 1 a end")
		require.NoError(s, h.frames("EOF").Close())
		assert.NoError(s, receive(s.T, stopped))
	})
}

func TestHTTP2ClientThatPausesAtTheEndOfAConnectionGetsAll(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for seconds")
	}
	eachSite(t, func(s site) {
		body := h2Noise(1, 512<<10) // which the server's kernel takes, and the client's does not
		h := s.dialH2(s.serve(func(t *core.Task, w web.ResponseWriter, _ web.Request) error {
			w.Header().Set("Connection", "close")
			_, err := w.Write(body).Await(t)
			return err
		}), http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 20})
		require.NoError(s, h.WriteWindowUpdate(0, 1<<20))
		h.fields(1, true, h2Get).skipTo("PING")
		require.NoError(s, h.WritePing(true, [8]byte([]byte("draining"))))
		time.Sleep(2500 * time.Millisecond)
		require.NoError(s, h.WriteWindowUpdate(0, 1<<20))
		for ended := false; !ended; {
			frame, err := h.ReadFrame()
			require.NoError(s, err)
			data, ok := frame.(*http2.DataFrame)
			ended = ok && data.StreamEnded()
		}
	})
}

func TestCancellingAnHTTP2ConnectionCancelsEveryHandler(t *testing.T) {
	eachSite(t, func(s site) {
		ended := make(chan error, 2)
		server := &web.Server{Handler: web.HandlerFunc(func(t *core.Task, w web.ResponseWriter, _ web.Request) error {
			_, _ = w.Flush().Await(t)
			_, err := core.Sleep(time.Hour).Await(t)
			ended <- err
			return err
		})}
		var address string
		var serving *core.JoinHandle[struct{}]
		s.run(func(t *core.Task) {
			ln, err := net.Listen(t, "tcp", "127.0.0.1:0")
			require.NoError(s, err)
			address = ln.Addr().String()
			serving = t.Go(func(t *core.Task) error { return server.Serve(t, ln) })
		})
		h := s.dialH2(address).fields(1, true, h2Get).frames("HEADERS 1 :status=200")
		h.fields(3, true, ":method=HEAD :scheme=http :authority=a :path=/").frames("HEADERS 3 :status=200 end") // which closes its stream
		serving.Abort()
		assert.ErrorIs(s, receive(s.T, ended), context.Canceled)
		assert.ErrorIs(s, receive(s.T, ended), context.Canceled)
		h.hearClosed()
	})
}

func TestHTTP2LimitsEndOnlyTheirOwnClient(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.start(&web.Server{Handler: web.HandlerFunc(echoBody), MaxStreams: 2})
		honest := s.dialH2(address).fields(1, false, h2Post).fields(3, false, h2Post).fields(5, false, h2Post)
		honest.frames("RST 5 REFUSED_STREAM")

		flood := s.dialH2(address)
		flood.together(func() {
			for i := range uint32(5000) {
				require.NoError(s, flood.fields(1+2*i, true, h2Get).WriteRSTStream(1+2*i, http2.ErrCodeCancel))
			}
		})
		assert.Contains(s, flood.skipTo("GOAWAY"), "ENHANCE_YOUR_CALM")
		flood.frames("EOF")
		honest.data(1, true, "served").skipTo("DATA 1 served end")
	})
}

func TestHTTP2WithOtherClients(t *testing.T) {
	eachSite(t, func(s site) {
		handler := web.HandlerFunc(echoPath)
		plain := "http://" + s.serve(handler) + "/path"
		secure := "https://" + s.start(&web.Server{Handler: handler, TLS: h2Cert.Server}) + "/path"
		for want, command := range map[string][]string{
			"/path 2":        {"curl", "-s", "--noproxy", "*", "--http2-prior-knowledge", "-w", " %{http_version}", plain},
			"/path 200 2":    {"curl", "-sk", "--noproxy", "*", "-w", " %{http_code} %{http_version}", secure},
			":status: 200":   {"nghttp", "-v", "--continuation", "--padding=20", plain},
			"2000 succeeded": {"h2load", "-n2000", "-c4", "-m200", secure},
		} {
			s.Run(command[0], func(t *testing.T) {
				if _, err := exec.LookPath(command[0]); err != nil {
					t.Skip(err)
				}
				out, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
				require.NoError(t, err, "%s", out)
				assert.Contains(t, string(out), want)
			})
		}
	})
}

// It is not parallel, since it weighs the whole heap.
func TestIdleHTTP2ConnectionIsSmall(t *testing.T) {
	const conns = 200
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		s := newSite(t, backend)
		address := s.serve(echoPath)
		weigh := func() int64 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc + stats.StackInuse)
		}
		full := h2Get // which fills the table of header compression
		for i := range 100 {
			full += fmt.Sprintf(" x-%d=v", i)
		}
		before := weigh()
		for range conns {
			h := s.dialH2(address).fields(1, true, full)
			h.skipTo("DATA")
		}
		assert.Eventually(s, func() bool { return (weigh()-before)/conns <= 16<<10 }, patience, 2*brief)
		s.Logf("%d bytes each, with the test's own sockets", (weigh()-before)/conns)
	})
}
