package web_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	stdnet "net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/percore/percore/core"
	"github.com/percore/percore/web"
)

func (s site) proxyWith(client *web.Client, address string) string {
	return s.start(&web.Server{Handler: &web.ReverseProxy{Upstream: s.upstream(client, address)}})
}

// h2Puppet returns an HTTP/2 upstream whose part the test plays, and a proxy in front of it.
func (s site) h2Puppet() (puppet, string) {
	p := s.puppet()
	return p, s.proxyTo("h2c://" + p.address())
}

func TestAnyVersionGoesToAnyVersion(t *testing.T) {
	eachSite(t, func(s site) {
		for kind, proto := range map[string]string{"http": "HTTP/1.1", "h2c": "HTTP/2.0", "https": "HTTP/2.0", "https1": "HTTP/1.1"} {
			upstream := s.goServer(kind, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(s, proto, r.Proto, kind)
				h2StandardEcho(w, r)
			})})
			url := "http://" + s.proxyWith(&web.Client{TLS: h2Cert.Client}, upstream)
			h2Echoes(s, s.h2Client(), url)
			if proto == "HTTP/2.0" {
				h2Echoes(s, s.httpClient(), url)
			}
		}
	})
}

func TestHTTP2RequestBecomesHTTP1(t *testing.T) {
	eachSite(t, func(s site) {
		p := s.puppet()
		h := s.dialH2(s.proxyTo(p.address())).fields(1, true, h2Get+"a%2Fb?c cookie=a=1 te=trailers cookie=b=2")
		up := p.accept().hear("GET /a%2Fb?c HTTP/1.1\nhost: a\ncookie: a=1; b=2\n" + forwarded + "\n")
		up.say("HTTP/1.1 200 OK\nConnection: X-Hop\nX-Hop: 1\nKeep-Alive: 5\nSet-Cookie: a\nSet-Cookie: b\nTransfer-Encoding: chunked\n\n2\nok\n0\nSum: 1\n\n")
		h.frames("HEADERS 1 :status=200 set-cookie=a set-cookie=b", "DATA 1 ok", "HEADERS 1 sum=1 end")

		h.fields(3, false, h2Post).data(3, false, "0\r\n\r\nGET")
		up.hear("POST / HTTP/1.1\nhost: a\n" + forwarded + "Transfer-Encoding: chunked\n\n8\n0\n\nGET\n")
		h.fields(3, true, "sum=2")
		up.hear("0\nsum: 2\n\n").say("HTTP/1.1 200 OK\nContent-Length: 5\n\ncut")
		h.frames("HEADERS 3 :status=200 content-length=5", "DATA 3 cut")
		require.NoError(s, up.Close())
		h.frames("RST 3 INTERNAL_ERROR")
	})
}

func TestMalformedHTTP2RequestNeverLooksWholeUpstream(t *testing.T) {
	eachSite(t, func(s site) {
		p := s.puppet()
		h := s.dialH2(s.proxyTo(p.address()))
		h.fields(1, false, h2Post+"empty content-length=0").sync().data(1, true, "more").frames("RST 1 PROTOCOL_ERROR")
		h.fields(3, false, h2Post+" content-length=4").data(3, false, "body")
		up := p.accept().hear("POST / HTTP/1.1\nhost: a\ncontent-length: 4\n" + forwarded + "\nbod")
		h.data(3, true, "more").frames("RST 3 PROTOCOL_ERROR")
		assert.Empty(s, up.hearClosed())
	})
}

func TestHTTP1RequestBecomesHTTP2(t *testing.T) {
	eachSite(t, func(s site) {
		p, proxy := s.h2Puppet()
		l := s.dial(proxy).say("PUT http://a?q HTTP/1.1\nHost: a\nConnection: TE, X-Hop\nX-Hop: 1\nTE: trailers, gzip\nX-Kept: V\nContent-Length: 2\n\nhi")
		up := p.acceptH2().frames("HEADERS 1 :method=PUT :scheme=http :path=/?q :authority=a te=trailers x-kept=V content-length=2", "DATA 1 hi end")
		up.fields(1, false, ":status=103 link=x").fields(1, false, ":status=200 content-length=2 trailer=sum").data(1, false, "ok").fields(1, true, "sum=1")
		l.hear("HTTP/1.1 103 Early Hints\nlink: x\n\n")
		assert.Equal(s, "1", l.expect(200, "ok").Trailer.Get("Sum"))

		l.say(get)
		up.skipTo("HEADERS 3")
		up.fields(3, true, ":status=200")
		l.expect(200, "")

		l.say(get)
		up.skipTo("HEADERS 5")
		up.fields(5, true, ":status=200 transfer-encoding=chunked").frames("RST 5 PROTOCOL_ERROR")
		assert.Equal(s, 502, l.status())

		l.say(get)
		up.skipTo("HEADERS 7")
		up.fields(7, false, ":status=200").data(7, false, "cut")
		require.NoError(s, up.WriteRSTStream(7, http2.ErrCodeNo))
		assert.True(s, strings.HasSuffix(l.hearClosed(), "3\r\ncut\r\n"))
	})
}

func TestHTTP2ResetReachesItsPartnerAndNoOther(t *testing.T) {
	eachSite(t, func(s site) {
		p, proxy := s.h2Puppet()
		h := s.dialH2(proxy).fields(1, false, h2GRPC).fields(3, false, h2GRPC).fields(5, false, h2GRPC)
		up := p.acceptH2()
		up.skipTo("HEADERS 5")
		require.NoError(s, h.WriteRSTStream(1, http2.ErrCodeCancel))
		up.frames("RST 1 CANCEL")
		require.NoError(s, up.WriteRSTStream(3, http2.ErrCodeCancel))
		h.frames("RST 3 CANCEL")
		h.fields(7, false, h2GRPC)
		up.skipTo("HEADERS 7")
		require.NoError(s, up.WriteRSTStream(7, http2.ErrCodeInternal))
		h.frames("RST 7 INTERNAL_ERROR")
		up.fields(5, true, ":status=200 content-type=application/grpc grpc-status=5")
		h.frames("HEADERS 5 :status=200 content-type=application/grpc grpc-status=5 end", "RST 5 NO_ERROR")
	})
}

func TestOwnFailuresBecomeGRPCStatuses(t *testing.T) {
	eachSite(t, func(s site) {
		const failed = "HEADERS 1 :status=200 content-type=application/grpc grpc-status=%d grpc-message=%s end"
		call := func(address string) *h2Line { return s.dialH2(address).fields(1, true, h2GRPC) }
		call(s.proxyTo("h2c://" + refusing)).frames(fmt.Sprintf(failed, 14, "502 Bad Gateway"))
		call(s.start(&web.Server{Handler: new(web.ReverseProxy)})).frames(fmt.Sprintf(failed, 14, "503 Service Unavailable"))
		call(s.start(&web.Server{Handler: new(web.Mux)})).frames(fmt.Sprintf(failed, 12, "404 Not Found"))

		p := s.puppet()
		h := call(s.proxyWith(&web.Client{ResponseTimeout: brief}, "h2c://"+p.address()))
		p.acceptH2()
		h.frames(fmt.Sprintf(failed, 4, "504 Gateway Timeout"))

		p = s.puppet()
		h = call(s.proxyWith(&web.Client{BodyTimeout: brief}, "h2c://"+p.address()))
		up := p.acceptH2()
		up.skipTo("HEADERS 1")
		up.fields(1, false, ":status=200 content-type=application/grpc")
		h.skipTo("HEADERS 1")
		time.Sleep(3 * brief) // which does not cut a call
		up.data(1, false, "message")
		h.frames("DATA 1 message")
		up.reset()
		h.frames("HEADERS 1 grpc-status=14 grpc-message=502 Bad Gateway end")
	})
}

func TestRequestThatWasNotProcessedIsSentAgain(t *testing.T) {
	eachSite(t, func(s site) {
		p, proxy := s.h2Puppet()
		wide := http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 20}
		body := h2Noise(1, 300_000)
		accept := func() *h2Line {
			up := p.acceptH2(wide)
			require.NoError(s, up.WriteWindowUpdate(0, 1<<30))
			return up
		}
		take := func(up *h2Line) (id uint32) {
			var got []byte
			for {
				frame, err := up.ReadFrame()
				require.NoError(s, err)
				if data, ok := frame.(*http2.DataFrame); ok {
					got = append(got, data.Data()...)
					if data.StreamEnded() {
						require.True(s, bytes.Equal(body, got))
						return data.StreamID
					}
				}
			}
		}
		l := s.dial(proxy).say("POST / HTTP/1.1\nHost: a\nContent-Length: 300000\n\n")
		go func() { _, _ = l.Write(body) }()

		up := accept()
		require.NoError(s, up.WriteRSTStream(take(up), http2.ErrCodeRefusedStream))
		take(up)
		require.NoError(s, up.WriteGoAway(1, http2.ErrCodeNo, nil))
		up = accept()
		take(up)
		require.NoError(s, up.WriteGoAway(0, http2.ErrCodeNo, nil))
		up = accept()
		up.fields(take(up), true, ":status=201")
		l.expect(201, "")

		// One that may have been processed is not.
		l.say("POST / HTTP/1.1\nHost: a\nContent-Length: 0\n\n")
		up.skipTo("HEADERS 3")
		require.NoError(s, up.Close())
		assert.Equal(s, 502, l.status())
	})
}

func TestUpstreamThatKeepsGoingAwayLosesNoRequest(t *testing.T) {
	eachSite(t, func(s site) {
		var served atomic.Int32
		url := "http://" + s.proxyTo(s.goServer("h2c", &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if served.Add(1)%5 == 0 {
				w.Header().Set("Connection", "close") // which sends a GOAWAY
			}
			_, _ = io.Copy(w, r.Body)
		})}))
		client := s.h2Client()
		var group sync.WaitGroup
		for i := range 20 {
			group.Go(func() {
				for j := range 15 {
					resp, err := client.Post(url, "text/plain", strings.NewReader(fmt.Sprint(i, j)))
					if assert.NoError(s, err) {
						assert.Equal(s, fmt.Sprint(i, j), bodyOf(s.T, resp))
					}
				}
			})
		}
		group.Wait()
		assert.EqualValues(s, 300, served.Load())
	})
}

func TestUpstreamThatTakesNothingGives502(t *testing.T) {
	eachSite(t, func(s site) {
		for _, react := range []func(up *h2Line){
			func(up *h2Line) { _ = up.WriteGoAway(0, http2.ErrCodeNo, nil) },
			func(up *h2Line) {
				for frame, err := up.ReadFrame(); err == nil; frame, err = up.ReadFrame() {
					if frame.Header().Type == http2.FrameHeaders {
						_ = up.WriteRSTStream(frame.Header().StreamID, http2.ErrCodeRefusedStream)
					}
				}
			},
		} {
			p, proxy := s.h2Puppet()
			var conns atomic.Int32
			go func() {
				for conn, err := p.Accept(); err == nil; conn, err = p.Accept() {
					conns.Add(1)
					go react(newH2Line(newLine(s.T, conn).hear("PRI * HTTP/2.0\n\nSM\n\n"), nil))
				}
			}()
			assert.Equal(s, 502, s.dial(proxy).say(get).status())
			assert.Less(s, conns.Load(), int32(10))
		}
		p := s.puppet()
		assert.Equal(s, 502, s.dial(s.proxyWith(&web.Client{ConnectTimeout: brief}, "h2c://"+p.address())).say(get).status())
	})
}

func TestUpstreamConnectionsAreSharedWithinTheStreamLimit(t *testing.T) {
	eachSite(t, func(s site) {
		for maxConns, want := range map[int]int{0: 4, 2: 2} {
			var conns atomic.Int32
			arrived, proceed := make(chan struct{}, 12), make(chan struct{})
			proxy := s.proxyWith(&web.Client{MaxConns: maxConns}, s.goServer("h2c", &http.Server{
				HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 3},
				ConnState: func(_ stdnet.Conn, state http.ConnState) {
					if state == http.StateNew {
						conns.Add(1)
					}
				},
				Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
					arrived <- struct{}{}
					<-proceed
				}),
			}))
			var lines []*line
			for range 12 {
				lines = append(lines, s.dial(proxy).say(get))
			}
			for range 3 * want {
				receive(s.T, arrived)
			}
			close(proceed)
			for _, l := range lines {
				l.expect(200, "")
			}
			assert.EqualValues(s, want, conns.Load())
		}
	})
}

func TestHeadOverTheUpstreamsLimitIsTheClientsFault(t *testing.T) {
	eachSite(t, func(s site) {
		p, proxy := s.h2Puppet()
		l := s.dial(proxy).say("GET / HTTP/1.1\nHost: a\nX: " + strings.Repeat("x", 2000) + "\n\n")
		p.acceptH2(http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: 1000})
		assert.Equal(s, 431, l.status())
	})
}

func TestUpstreamThatAllowsNoMoreConnectionsIsShared(t *testing.T) {
	eachSite(t, func(s site) {
		p, proxy := s.h2Puppet()
		h := s.dialH2(proxy).fields(1, true, h2Get)
		up := p.acceptH2(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 1})
		up.skipTo("HEADERS 1")
		h.fields(3, true, h2Get)
		refused := p.accept().hear("PRI * HTTP/2.0\n\nSM\n\n")
		require.NoError(s, refused.CloseWrite())
		refused.hearClosed()
		up.fields(1, true, ":status=204").skipTo("HEADERS 3")
		h.frames("HEADERS 1 :status=204 end")

		// Without room, the failure is not held back for long.
		require.NoError(s, p.Close())
		h.fields(5, true, h2Get).skipTo("HEADERS 5 :status=502")
	})
}

func TestCopiesOfUnacceptedBodiesAreBounded(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves 36 MiB")
	}
	eachSite(t, func(s site) {
		const uploads, size = 24, 3 << 19        // more than a core keeps
		deadline := time.Now().Add(4 * patience) // for so many bytes under the race detector
		p, proxy := s.h2Puppet()
		body, statuses := make([]byte, size), make(chan int, uploads)
		for range uploads {
			l := s.dial(proxy).say(fmt.Sprintf("POST / HTTP/1.1\nHost: a\nContent-Length: %d\n\n", size))
			require.NoError(s, l.SetDeadline(deadline))
			go func() {
				_, _ = l.Write(body)
				statuses <- l.status()
			}()
		}
		up := p.acceptH2(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 24})
		require.NoError(s, up.SetDeadline(deadline))
		require.NoError(s, up.WriteWindowUpdate(0, 1<<30))
		for ended := 0; ended < uploads; {
			frame, err := up.ReadFrame()
			require.NoError(s, err)
			if data, ok := frame.(*http2.DataFrame); ok && data.StreamEnded() {
				ended++
			}
		}
		// Those that were kept wait for the next connection, and the others fail.
		require.NoError(s, up.WriteGoAway(0, http2.ErrCodeNo, nil))
		assert.Equal(s, 502, receive(s.T, statuses))
		next := p.acceptH2()
		next.skipTo("HEADERS 1")
		require.NoError(s, p.Close())
		next.reset()
		for range uploads - 1 {
			receive(s.T, statuses)
		}
	})
}

func TestStalledHTTP2StreamHoldsLittleAndHoldsUpNoOther(t *testing.T) {
	eachSite(t, func(s site) {
		var written atomic.Int64
		upstream := s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) (err error) {
			switch r.Path() {
			case "/endless":
				for piece := make([]byte, 8<<10); err == nil; written.Add(8 << 10) {
					_, err = w.Write(piece).Await(t)
				}
				return err
			case "/deaf":
				_, err = core.Sleep(time.Hour).Await(t)
				return err
			}
			return echoBody(t, w, r)
		})
		url, client := "http://"+s.proxyTo("h2c://"+upstream), s.h2Client()
		client.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
		const stalled = 20
		uploads := new(h2Endless)
		for range stalled {
			resp, err := client.Get(url + "/endless")
			require.NoError(s, err)
			defer resp.Body.Close()
			req, _ := http.NewRequestWithContext(s.Context(), http.MethodPost, url+"/deaf", uploads)
			go func() { _, _ = client.Do(req) }()
		}
		h2Echoes(s, client, url)
		assert.Less(s, written.Load(), int64(stalled<<19))
		assert.Less(s, uploads.read.Load(), int64(stalled<<20))
	})
}

// The server of net/http gives a whole connection the window of one stream.
func TestUpstreamHandlersThatDoNotReadHoldUpNoOther(t *testing.T) {
	eachSite(t, func(s site) {
		var connections atomic.Int64
		upstream := s.goServer("h2c", &http.Server{
			ConnContext: func(ctx context.Context, _ stdnet.Conn) context.Context {
				connections.Add(1)
				return ctx
			},
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/deaf" {
					<-r.Context().Done()
				}
				h2StandardEcho(w, r)
			}),
		})
		// A timeout would end the uploads, and so make room for the neighbour.
		proxy := s.proxyWith(&web.Client{BodyTimeout: time.Hour}, upstream)
		client, uploads := &http.Client{Transport: s.h2Client().Transport}, new(h2Endless)
		neighbour := s.dialH2(proxy).fields(1, false, h2Post).sync()
		// Whenever the uploads have stalled another joins, until the proxy passes
		// over the neighbour's connection.
		var before int64
		require.Eventually(s, func() bool {
			read := uploads.read.Load()
			if read == before {
				req, _ := http.NewRequestWithContext(s.Context(), http.MethodPost, "http://"+proxy+"/deaf", uploads)
				go func() { _, _ = client.Do(req) }()
			}
			before = read
			return connections.Load() > 1
		}, patience, brief)
		assert.Greater(s, uploads.read.Load(), int64(512<<10), "the reserve took most of the window")
		assert.Less(s, before, int64(8<<20), "it took more than a few uploads")
		require.NoError(s, neighbour.SetDeadline(time.Now().Add(patience))) // the wait has had its own
		neighbour.data(1, true, "not held up").skipTo("DATA 1 not held up")
		h2Echoes(s, client, "http://"+proxy)
	})
}

// h2Endless is a body that counts what is read of it.
type h2Endless struct{ read atomic.Int64 }

func (e *h2Endless) Read(p []byte) (int, error) {
	e.read.Add(int64(len(p)))
	return len(p), nil
}

func TestHTTPSUpstreamIsVerifiedAndUpgradesStayHTTP1(t *testing.T) {
	eachSite(t, func(s site) {
		upstream := s.goServer("https", &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, r.Proto)
		})})
		assert.Equal(s, 502, s.dial(s.proxyTo(upstream)).say(get).status())
		l := s.dial(s.proxyWith(&web.Client{TLS: h2Cert.Client}, upstream))
		l.say(get).expect(200, "HTTP/2.0")
		l.say("GET / HTTP/1.1\nHost: a\nConnection: upgrade\nUpgrade: websocket\n\n").expect(200, "HTTP/1.1")
		l.say(get).expect(200, "HTTP/2.0")
	})
}

func TestClientSpeaksHTTP2AndLetsIdleConnectionsGo(t *testing.T) {
	eachSite(t, func(s site) {
		for _, client := range []*web.Client{{IdleTimeout: brief}, {}} {
			p, bodies := s.puppet(), make(chan string, 1)
			s.rt.Go(func(t *core.Task) error {
				resp, err := client.Get("h2c://" + p.address() + "/x").Await(t)
				if !assert.NoError(s, err) {
					return err
				}
				defer resp.Close()
				body, err := resp.ReadAll(10).Await(t)
				bodies <- fmt.Sprint(resp.Proto(), " ", string(body), " ", resp.Trailer().Get("Sum"), " ", err)
				return nil
			})
			up := p.acceptH2().frames("HEADERS 1 :method=GET :scheme=http :path=/x :authority=" + p.address() + " end")
			up.fields(1, false, ":status=200").data(1, false, "ok").fields(1, true, "sum=1")
			assert.Equal(s, "HTTP/2.0 ok 1 <nil>", receive(s.T, bodies))
			if client.IdleTimeout == 0 {
				client.Close()
			}
			up.frames("GOAWAY 0 NO_ERROR", "EOF")
		}
	})
}

func TestCancelledHTTP2RequestsHarmNoOtherAndLeaveNothing(t *testing.T) {
	eachSite(t, func(s site) {
		upstream := s.start(&web.Server{Handler: web.HandlerFunc(echoBody), MaxStreams: 3})
		var group sync.WaitGroup
		for _, scheme := range []string{"h2c://", "http://"} {
			url, client := "http://"+s.proxyWith(&web.Client{MaxConns: 2}, scheme+upstream), s.h2Client()
			for i := range 8 {
				group.Go(func() {
					for j := range 10 {
						body, doomed := h2Noise(byte(i+j), 1<<((i+j*3)%19)), (i+j)%2 == 0
						ctx, cancel := context.WithCancel(s.Context())
						if doomed {
							time.AfterFunc(time.Duration(i*j)*50*time.Microsecond, cancel)
						}
						var got []byte
						req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
						resp, err := client.Do(req)
						if err == nil {
							got, err = io.ReadAll(resp.Body)
							_ = resp.Body.Close()
						}
						cancel()
						if err == nil || !doomed {
							assert.NoError(s, err)
							assert.True(s, bytes.Equal(body, got), "%s: %.40q", scheme, got)
						}
					}
				})
			}
		}
		group.Wait()
	})
}

func TestUpstreamMayChangeItsVersion(t *testing.T) {
	eachSite(t, func(s site) {
		var protocol atomic.Value
		config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			config := h2Cert.Server.Clone()
			config.NextProtos = []string{protocol.Load().(string)}
			return config, nil
		}}
		upstream := s.start(&web.Server{TLS: config, Handler: web.HandlerFunc(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			w.Header().Set("Connection", "close")
			_, err := w.WriteString(r.Proto()).Await(t)
			return err
		})})
		l := s.dial(s.proxyWith(&web.Client{TLS: h2Cert.Client}, "https://"+upstream))
		for range 2 {
			protocol.Store("http/1.1")
			l.say(get).expect(200, "HTTP/1.1")
			protocol.Store("h2")
			l.say(get).expect(200, "HTTP/2.0")
		}
	})
}
