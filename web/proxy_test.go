package web_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/web"
)

// proxied returns both ends of a proxy, between which one request has passed.
func (s site) proxied() (client, server *line, origin puppet) {
	origin = s.puppet()
	client = s.dial(s.proxyTo(origin.address())).say(get)
	server = origin.accept()
	server.head()
	server.say(ok)
	client.hear(ok)
	return client, server, origin
}

// passages are what each side says, and what the other must hear of it.
var passages = map[string]struct{ request, arrives, response, returns string }{
	"fields keep order, case and bytes": {
		"GET /a%2Fb/../c//d?x=%zz&y HTTP/1.1\nx-b: 1\nhOST: a\nX-A: \xff\t\"\nx-b: 2\nEmpty:\n\n",
		"GET /a%2Fb/../c//d?x=%zz&y HTTP/1.1\nx-b: 1\nhOST: a\nX-A: \xff\t\"\nx-b: 2\nEmpty: \n" + forwarded + "\n",
		"HTTP/1.1 299 Odd one\nset-cookie: a\ncontent-LENGTH: 2\nSet-Cookie: b\n\nok", "",
	},
	"hop-by-hop fields stop": {
		"POST / HTTP/1.1\nHost: a\nConnection: x-a, Content-Length, host, X-Forwarded-For\nX-A: 1\nKeep-Alive: 1\nTE: gzip\n" +
			"Proxy-Authorization: x\nProxy-Connection: y\nUpgrade: z\nContent-Length: 01\n\nb",
		post + "Content-Length: 1\n" + forwarded + "\nb",
		"HTTP/1.1 200 OK\nConnection: keep-alive, x-b\nX-B: 1\nKeep-Alive: 5\nContent-Length: 2\nContent-Length: 2\n\nok", ok,
	},
	"forwarded fields are not believed": {
		"GET / HTTP/1.1\nHost: a\nX-Forwarded-For: 1.2.3.4\nx-forwarded-proto: https\nForwarded: for=x\nX-Real-IP: 1.1.1.1\nX_Real-IP: 1\n\n",
		"GET / HTTP/1.1\nHost: a\n" + forwarded + "\n", ok, "",
	},
	"no upgrade to HTTP/2 passes": {
		"GET / HTTP/1.1\nHost: a\nConnection: Upgrade, HTTP2-Settings\nUpgrade: h2c\nHTTP2-Settings: AA\n\n",
		"GET / HTTP/1.1\nHost: a\n" + forwarded + "\n", ok, "",
	},
	"absolute target": {
		"GET http://a/b HTTP/1.1\nHost: a\n\n", "GET http://a/b HTTP/1.1\nHost: a\n" + forwarded + "\n", ok, "",
	},
	"HEAD": {
		"HEAD / HTTP/1.1\nHost: a\n\n", "HEAD / HTTP/1.1\nHost: a\n" + forwarded + "\n",
		"HTTP/1.1 200 OK\nContent-Length: 99\n\n", "",
	},
	"204": {
		get, "GET / HTTP/1.1\nHost: a\n" + forwarded + "\n",
		"HTTP/1.1 204 No Content\nTransfer-Encoding: chunked\n\n", "HTTP/1.1 204 No Content\n\n",
	},
	"304": {
		get, "GET / HTTP/1.1\nHost: a\n" + forwarded + "\n", "HTTP/1.1 304 Not Modified\nContent-Length: 99\n\n", "",
	},
	"interim answers": {
		get, "GET / HTTP/1.1\nHost: a\n" + forwarded + "\n", "HTTP/1.1 103 Early Hints\nLink: </a>\n\nHTTP/1.1 102 \n\n" + ok, "",
	},
	"trailers": {
		post + "Trailer: Sum\nTransfer-Encoding: chunked\n\n1;x\na\n0\nSum: 1\nContent-Length: 5\nHost: b\n\n",
		post + "Trailer: Sum\n" + forwarded + "Transfer-Encoding: chunked\n\n1\na\n0\nSum: 1\n\n",
		"HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n1\nb\n0\ngrpc-status: 0\n\n", "",
	},
	"old client": {
		"GET / HTTP/1.0\nHost: a\nConnection: keep-alive\n\n", "GET / HTTP/1.1\nHost: a\n" + forwarded + "\n",
		"HTTP/1.1 103 Early Hints\n\n" + ok, "HTTP/1.1 200 OK\nContent-Length: 2\nConnection: keep-alive\n\nok",
	},
}

func TestProxyPassesMessagesWhereverTheyAreSplit(t *testing.T) {
	for name, p := range passages {
		if p.returns == "" {
			p.returns = p.response
		}
		t.Run(name, func(t *testing.T) {
			eachSite(t, func(s site) {
				client, server, _ := s.proxied()
				requestSize, responseSize := len(crlf(p.request)), len(crlf(p.response))
				for at := range max(requestSize, responseSize) {
					client.saySplit(p.request, at%requestSize)
					server.hear(p.arrives).saySplit(p.response, at%responseSize)
					client.hear(p.returns)
				}
			})
		})
	}
}

func TestProxyForwardsNothingUnclear(t *testing.T) {
	eachSite(t, func(s site) {
		var seen atomic.Int32
		origin := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { seen.Add(1) }))
		address := s.proxyTo(origin.URL)
		checkRefusals(s, address)
		assert.Equal(s, 405, s.dial(address).say("CONNECT a:443 HTTP/1.1\nHost: a:443\n\n").status())
		origin.Close()
		assert.Zero(s, seen.Load())
	})
}

func TestUnclearResponsesBecome502(t *testing.T) {
	eachSite(t, func(s site) {
		origin := s.puppet()
		client := s.dial(s.proxyTo(origin.address()))
		for _, response := range []string{
			"HTTP/1.1 200 OK\nContent-Length: 1\nContent-Length: 2\n\nab",
			"HTTP/1.1 200 OK\nContent-Length: 5\nTransfer-Encoding: chunked\n\n0\n\n",
			"HTTP/1.1 200 OK\nTransfer-Encoding: gzip\n\n",
			"HTTP/1.1 200 OK\nA: 1\n 2\n\n",
			"HTTP/1.1 200 OK\nA: 1\vB: 2\n\n",
			"HTTP/1.1 2000 OK\n\n",
			"HTTP/1.1 101 Switching Protocols\nConnection: upgrade\nUpgrade: x\n\n",
			"HTTP/1.1 200 OK\nA: " + strings.Repeat("a", 70<<10) + "\n\n",
			"SSH-2.0\n\n",
		} {
			client.say(get)
			server := origin.accept()
			server.head()
			server.say(response)
			assert.Equal(s, 502, client.status(), "%.80q", response)
			server.hearClosed()
		}
	})
}

func TestTrustedSourcesAreBelieved(t *testing.T) {
	eachSite(t, func(s site) {
		origin := s.puppet()
		s.dial(s.start(&web.Server{Handler: &web.ReverseProxy{
			Upstream: s.upstream(nil, origin.address()), TrustedSources: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")},
		}})).say("GET / HTTP/1.1\nHost: a\nX-Forwarded-For: 1.1.1.1\nX-Forwarded-Proto: https\nX-Forwarded-For: 2.2.2.2\n\n")
		origin.accept().hear("GET / HTTP/1.1\nHost: a\nX-Forwarded-Proto: https\nX-Forwarded-For: 1.1.1.1, 2.2.2.2, 127.0.0.1\nX-Forwarded-Host: a\n\n").say(ok)
	})
}

func TestUnknownLengthIsStreamedInTheClientsFraming(t *testing.T) {
	eachSite(t, func(s site) {
		client, server, origin := s.proxied()
		client.say(get)
		server.head()
		server.say("HTTP/1.0 200 OK\n\nab")
		client.hear("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n2\nab\n")
		require.NoError(s, server.Close())
		client.hear("0\n\n").say("GET / HTTP/1.0\n\n")
		server = origin.accept()
		assert.Contains(s, server.head(), "Host: "+origin.address())
		server.say("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n2\nab\n")
		client.hear("HTTP/1.1 200 OK\nConnection: close\n\nab")
		server.say("0\n\n")
		client.hearEnd()
	})
}

func TestCutResponseLooksCut(t *testing.T) {
	eachSite(t, func(s site) {
		origin := s.puppet()
		address := s.proxyTo(origin.address())
		for _, framing := range []string{"Content-Length: 9\n\nab", "Content-Length: 900000\n\nab", "Transfer-Encoding: chunked\n\n2\nab\n", "\nab"} {
			for _, version := range []string{"1.0", "1.1"} {
				client := s.dial(address).say("GET / HTTP/" + version + "\nHost: a\n\n")
				server := origin.accept()
				server.head()
				server.say("HTTP/1.1 200 OK\n" + framing)
				resp, err := http.ReadResponse(client.in, nil)
				require.NoError(s, err)
				if framing == "\nab" {
					server.reset()
				}
				_ = server.Close()
				_, err = io.ReadAll(resp.Body)
				assert.Error(s, err, "%q to HTTP/%s", framing, version)
				assert.NotErrorIs(s, err, os.ErrDeadlineExceeded)
			}
		}
	})
}

func TestCutRequestLooksCut(t *testing.T) {
	eachSite(t, func(s site) {
		origin := s.puppet()
		address := s.proxyTo(origin.address())
		for _, framing := range []string{"Content-Length: 9\n\nab", "Content-Length: 900000\n\nab", "Transfer-Encoding: chunked\n\n2\nab\n"} {
			client := s.dial(address).say(post + framing)
			request, err := http.ReadRequest(origin.accept().in)
			require.NoError(s, err)
			require.NoError(s, client.CloseWrite())
			_, err = io.ReadAll(request.Body)
			assert.Error(s, err, framing)
			assert.NotErrorIs(s, err, os.ErrDeadlineExceeded)
			assert.Equal(s, 400, client.status())
		}
	})
}

func TestProxyStreamsBothWaysAndPassesContinue(t *testing.T) {
	eachSite(t, func(s site) {
		client, server, _ := s.proxied()
		client.say(post + "Expect: 100-continue\nTransfer-Encoding: chunked\n\n")
		assert.Contains(s, server.head(), "Expect: 100-continue")
		const begin = "HTTP/1.1 100 Continue\n\nHTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n"
		server.say(begin)
		client.hear(begin)
		for _, chunk := range []string{"1\na\n", "2\nbc\n", "0\n\n"} {
			client.say(chunk)
			server.hear(chunk).say(chunk)
			client.hear(chunk)
		}
		client.say(get)
		assert.Contains(s, server.head(), "GET /", "both connections live on")
		server.say(ok)
	})
}

func TestEarlyAnswerPassesWhileTheClientSends(t *testing.T) {
	eachSite(t, func(s site) {
		for _, closes := range []bool{false, true} {
			client, server, _ := s.proxied()
			client.say(post + "Content-Length: 2000000000\n\n")
			go func() {
				for err := error(nil); err == nil; {
					_, err = client.Write(pattern.At(0, 32<<10))
				}
			}()
			server.head()
			server.say("HTTP/1.1 413 Too Large\nContent-Length: 2\n\nno")
			if closes {
				require.NoError(s, server.Close())
			}
			assert.True(s, client.expect(413, "no").Close)
			require.NoError(s, client.Close())
		}
	})
}

func TestUpstreamThatAcceptsEarlyGetsTheWholeBody(t *testing.T) {
	eachSite(t, func(s site) {
		client, server, _ := s.proxied()
		client.say(post + "Content-Length: 4\n\nab")
		server.head()
		server.say(ok)
		client.hear(ok).say("cd")
		server.hear("abcd")
	})
}

func TestUpgradeBecomesARelayThatKeepsEarlyBytes(t *testing.T) {
	eachSite(t, func(s site) {
		client, server, _ := s.proxied()
		client.say("GET / HTTP/1.1\nHost: a\nConnection: keep-alive, Upgrade\nUpgrade: websocket\n\nearly")
		server.hear("GET / HTTP/1.1\nHost: a\n" + forwarded + "Upgrade: websocket\nConnection: Upgrade\n\n")
		const switched = "HTTP/1.1 101 Switching Protocols\nKey: k\nUpgrade: websocket\nConnection: Upgrade\n\nfirst"
		server.say(switched).hear("early")
		client.hear(switched)
		require.NoError(s, client.CloseWrite())
		server.hearEnd()
		require.NoError(s, server.say("last").Close())
		client.hear("last").hearEnd()
	})
}

func TestOnlySafeRequestsAreRetried(t *testing.T) {
	eachSite(t, func(s site) {
		for request, retried := range map[string]bool{
			get: true,
			"PUT / HTTP/1.1\nHost: a\nContent-Length: 3\n\nabc":                               true,
			post + "Content-Length: 3\n\nabc":                                                 false,
			"PUT / HTTP/1.1\nHost: a\nContent-Length: 70000\n\n" + strings.Repeat("a", 70000): false,
		} {
			client, server, origin := s.proxied()
			_, body, _ := strings.Cut(request, "\n\n")
			client.say(request)
			head := server.head()
			require.NoError(s, server.hear(body).Close())
			if retried {
				origin.accept().hear(head + body).say(ok)
				client.hear(ok)
			} else {
				assert.Equal(s, 502, client.status())
			}
		}
	})
}

func TestFailuresGetTheirStatus(t *testing.T) {
	eachSite(t, func(s site) {
		assert.Equal(s, 502, s.dial(s.proxyTo(refusing)).say(get).status())
		assert.Equal(s, 503, s.dial(s.start(&web.Server{Handler: new(web.ReverseProxy)})).say(get).status())
		silent := s.upstream(&web.Client{ResponseTimeout: brief, BodyTimeout: brief}, s.puppet().address())
		address := s.start(&web.Server{Handler: &web.ReverseProxy{Upstream: silent}})
		assert.Equal(s, 504, s.dial(address).say(get).status())
		assert.Equal(s, 504, s.dial(address).say(post+"Expect: 100-continue\nContent-Length: 1\n\n").status())
		client := s.dial(address).say(post + "Content-Length: 50000000\n\n")
		go func() { _, _ = client.Write(make([]byte, 50000000)) }()
		assert.Equal(s, 504, client.status())
	})
}

func TestClientThatLeavesFreesItsUpstream(t *testing.T) {
	eachSite(t, func(s site) {
		for _, begun := range []string{"", "HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n", "HTTP/1.1 200 OK\nContent-Length: 900000\n\n"} {
			client, server, _ := s.proxied()
			client.say(get)
			server.head()
			server.say(begun)
			require.NoError(s, client.hear(begun).Close())
			server.hearClosed()
		}
	})
}

func TestLargeBodiesPassWholeAndLeaveTheConnectionsUsable(t *testing.T) {
	eachSite(t, func(s site) {
		client, server, _ := s.proxied()
		for _, size := range []int{48 << 10, 70001, 5<<20 + 3} {
			body := strings.Repeat(string(pattern.At(size, 60001)), size/60001+1)[:size]
			pass := func(from, to *line, head, behind string) {
				go func() {
					_, _ = io.WriteString(from, crlf(fmt.Sprintf("%sContent-Length: %d\n\n", head, size))+body+crlf(behind))
				}()
				to.head()
				got := make([]byte, size)
				_, err := io.ReadFull(to.in, got)
				require.NoError(s, err)
				require.True(s, string(got) == body)
			}
			pass(client, server, post, get)
			pass(server, client, "HTTP/1.1 200 OK\n", "")
			assert.Contains(s, server.head(), "GET / ")
			server.say(ok)
			client.hear(ok)
		}
	})
}

func TestSlowClientHoldsTheUpstreamBack(t *testing.T) {
	eachSite(t, func(s site) {
		client, server, _ := s.proxied()
		client.say(get)
		server.head()
		server.say("HTTP/1.1 200 OK\n\n")
		const flood = 100 << 20
		require.NoError(s, server.SetWriteDeadline(time.Now().Add(3*brief)))
		n, err := server.Write(make([]byte, flood))
		assert.ErrorIs(s, err, os.ErrDeadlineExceeded)
		assert.Less(s, n, flood/2)
	})
}

func TestHooksChooseChangeAnswerAndLog(t *testing.T) {
	eachSite(t, func(s site) {
		origin := s.puppet()
		dead, live := s.upstream(nil, refusing), s.upstream(nil, origin.address())
		records := make(chan string, 4)
		client := s.dial(s.start(&web.Server{Handler: &web.ReverseProxy{
			OnRequest: func(t *core.Task, w web.ResponseWriter, r web.Request) error {
				w.Header().Set("Via", "gate")
				if !r.StripPrefix("/api") {
					return echoPath(t, w, r)
				}
				body, err := r.ReadAll(5).Await(t)
				r.Header().Set("User", string(body))
				r.SetBody(append(body, '!'))
				return err
			},
			Choose: func(_ *core.Task, _ web.Request, failed error) (*web.Upstream, error) {
				return map[bool]*web.Upstream{true: dead, false: live}[failed == nil], nil
			},
			OnResponse: func(t *core.Task, _ web.Request, resp web.Response) error {
				body, err := resp.ReadAll(5).Await(t)
				resp.SetStatus(201)
				resp.SetBody(append(body, '?'))
				return err
			},
			Log: func(t *core.Task, r web.Record) {
				_, err := core.Sleep(time.Millisecond).Await(t)
				records <- fmt.Sprint(r.Status, r.Upstream == live, errors.Join(err, r.Err) != nil) //percore:ok it has room
			},
		}}))
		client.say("POST /api/a%20b?c HTTP/1.1\nHost: a\nConnection: user\nUser: root\nTransfer-Encoding: chunked\n\n3\nbob\n0\n\n")
		origin.accept().hear("POST /a%20b?c HTTP/1.1\nHost: a\nUser: bob\n" + forwarded + "Content-Length: 4\n\nbob!").say(ok)
		client.hear("HTTP/1.1 201 Created\nContent-Length: 3\nVia: gate\n\nok?")
		assert.Equal(s, "201 true false", receive(s.T, records))
		client.say("GET /api/../own HTTP/1.1\nHost: a\n\n").expect(200, "/own")
		assert.Equal(s, "200 false false", receive(s.T, records))
		assert.Equal(s, 413, client.say("POST /api HTTP/1.1\nHost: a\nContent-Length: 6\n\n123456").status())
		assert.Equal(s, "413 false true", receive(s.T, records))
	})
}

func TestBodyThatAHookTookIsNotForwardedShort(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.start(&web.Server{Handler: &web.ReverseProxy{
			Upstream: s.upstream(nil, s.puppet().address()),
			OnRequest: func(t *core.Task, _ web.ResponseWriter, r web.Request) error {
				_, err := r.Read(make([]byte, 1)).Await(t)
				return err
			},
		}})
		assert.Equal(s, 500, s.dial(address).say(chunkedPost+"2\nab\n0\n\n").status())
	})
}
