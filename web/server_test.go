package web_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/internal/testkit/transcript"
	"github.com/percore/percore/web"
)

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	eachSite(t, func(s site) {
		client := s.dial(s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			if strings.HasSuffix(r.Path(), "00") {
				_, _ = core.Sleep(time.Millisecond).Await(t)
			}
			return echoPath(t, w, r)
		}))
		var requests strings.Builder
		for i := range 2000 {
			fmt.Fprintf(&requests, "POST /%d HTTP/1.1\nHost: a\nContent-Length: 3\n\nabc\n", i)
		}
		client.say(requests.String())
		require.NoError(s, client.CloseWrite())
		for i := range 2000 {
			resp := client.expect(200, fmt.Sprint("/", i))
			assert.NotEmpty(s, resp.Header.Get("Date"))
		}
		client.hearEnd()
	})
}

func TestRequestIsTheSameWhereverItIsSplit(t *testing.T) {
	const request = "\nPOST / HTTP/1.1\nHost: a\nTransfer-Encoding: chunked\n\n3;x=\"y\"\nabc\n00A\n0123456789\n0\nSum: 1\n\n"
	eachSite(t, func(s site) {
		client := s.dial(s.serve(echoBody))
		for at := range len(crlf(request)) {
			client.saySplit(request, at)
			resp := client.expect(200, "abc0123456789")
			require.Equal(s, "1", resp.Trailer.Get("Sum"))
		}
	})
}

func TestOldClientsGetAFramingThatTheyKnow(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			if r.Path() == "/stream" {
				_, _ = w.Flush().Await(t)
			}
			return echoPath(t, w, r)
		})
		client := s.dial(address).say("GET /a HTTP/1.0\nConnection: Keep-Alive\n\n")
		assert.Equal(s, "keep-alive", client.expect(200, "/a").Header.Get("Connection"))
		client.say("GET /stream HTTP/1.0\nConnection: keep-alive\n\n")
		assert.Empty(s, client.expect(200, "/stream").TransferEncoding)

		client = s.dial(address).say("GET /b HTTP/1.0\n\n")
		client.expect(200, "/b")
		client.hearEnd()
	})
}

func TestAnswersWithoutABodyHaveNone(t *testing.T) {
	eachSite(t, func(s site) {
		client := s.dial(s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			w.Header().Set("Date", "d")
			w.SetStatus(map[string]int{"/": 200, "/204": 204, "/304": 304}[r.Path()])
			_, err := w.WriteString("hello").Await(t)
			return err
		}))
		client.say("HEAD / HTTP/1.1\nHost: a\n\nGET /204 HTTP/1.1\nHost: a\n\nGET /304 HTTP/1.1\nHost: a\n\n" + get)
		client.hear("HTTP/1.1 200 OK\nDate: d\nContent-Length: 5\n\n")
		client.hear("HTTP/1.1 204 No Content\nDate: d\n\nHTTP/1.1 304 Not Modified\nDate: d\n\n")
		client.expect(200, "hello")
	})
}

func TestContinueIsSentOnlyIfTheBodyIsWanted(t *testing.T) {
	const request = "PUT %s HTTP/1.1\nHost: a\nExpect: 100-Continue\nContent-Length: 3\n\n"
	eachSite(t, func(s site) {
		client := s.dial(s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			if r.Path() == "/no" {
				return &web.Error{Status: 403}
			}
			return echoBody(t, w, r)
		}))
		client.say(fmt.Sprintf(request, "/")).hear("HTTP/1.1 100 Continue\n\n").say("abc").expect(200, "abc")
		assert.True(s, client.say(fmt.Sprintf(request, "/no")).expect(403, "403 Forbidden\n").Close)
		client.hearEnd()
	})
}

func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	eachSite(t, func(s site) {
		client := s.dial(s.serve(echoBody)).say("POST / HTTP/1.1\nHost: a\nTransfer-Encoding: chunked\n\n1\na\n")
		assert.Contains(s, client.head(), "Transfer-Encoding: chunked")
		client.hear("1\na\n").say("2\nbc\n").hear("2\nbc\n").say("0\n\n").hear("0\n\n")
	})
}

func TestAnotherTaskMayReadAndWrite(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			_, err := t.Go(func(t *core.Task) error { return echoBody(t, w, r) }).Join().Await(t)
			return err
		})
		body := strings.Repeat(string(pattern.At(0, 64<<10)), 64)
		resp, err := s.httpClient().Post("http://"+address, "", strings.NewReader(body))
		require.NoError(s, err)
		assert.True(s, bodyOf(s.T, resp) == body)
	})
}

// badRequests are refused by a server, and so by a proxy, with the status given.
var badRequests = map[string]int{
	"GET / HTTP/1.1\n\n":                                                                    400,
	"GET / HTTP/1.1\nHost: a\nHost: a\n\n":                                                  400,
	"GET / HTTP/1.1\nHost: a b\n\n":                                                         400,
	"GET / HTTP/1.1\nHost: a,b\n\n":                                                         400,
	"GET http://b/ HTTP/1.1\nHost: a\n\n":                                                   400,
	"GET http://u@a/ HTTP/1.1\nHost: a\n\n":                                                 400,
	"GET / HTTP/1.1\vHost: a\v\v":                                                           400,
	"GET / HTTP/1.1\nHost: a\vX: 1\n\n":                                                     400,
	"GET / HTTP/1.1\nHost: a\nX: 1\r2\n\n":                                                  400,
	"GET / HTTP/1.1\nHost: a\nX: 1\x002\n\n":                                                400,
	"GET / HTTP/1.1\nHost: a\nX : 1\n\n":                                                    400,
	"GET / HTTP/1.1\nHost: a\n: 1\n\n":                                                      400,
	"GET / HTTP/1.1\nHost: a\nX: 1\n 2\n\n":                                                 400,
	"GET / HTTP/1.1\n Host: a\n\n":                                                          400,
	"GET  / HTTP/1.1\nHost: a\n\n":                                                          400,
	"GET /a b HTTP/1.1\nHost: a\n\n":                                                        400,
	"GET /a#b HTTP/1.1\nHost: a\n\n":                                                        400,
	"GET a HTTP/1.1\nHost: a\n\n":                                                           400,
	"GET * HTTP/1.1\nHost: a\n\n":                                                           400,
	"GET /\n\n":                                                                             400,
	"GET / http/1.1\nHost: a\n\n":                                                           400,
	"\x16\x03\x01\x02":                                                                      400,
	"GET / HTTP/2.0\nHost: a\n\n":                                                           505,
	"GET / HTTP/0.9\nHost: a\n\n":                                                           505,
	"POST / HTTP/1.0\nTransfer-Encoding: chunked\n\n0\n\n":                                  400,
	post + "Content-Length: 5\nTransfer-Encoding: chunked\n\n0\n\n":                         400,
	post + "Content-Length: 1\nContent-Length: 1\n\na":                                      400,
	post + "Content-Length: 1, 1\n\na":                                                      400,
	post + "Content-Length: +1\n\na":                                                        400,
	post + "Content-Length: 99999999999999999999\n\n":                                       400,
	post + "Content-Length: 99999999999999\n\n":                                             413,
	post + "Transfer-Encoding: gzip, chunked\n\n0\n\n":                                      400,
	post + "Transfer-Encoding: chunked\nTransfer-Encoding: chunked\n\n0\n\n":                400,
	post + "Transfer-Encoding: identity\n\n":                                                400,
	chunkedPost + "0x1\na\n0\n\n":                                                           400,
	chunkedPost + " 1\na\n0\n\n":                                                            400,
	chunkedPost + "1\va\n0\n\n":                                                             400,
	chunkedPost + "1;a\vb\na\n0\n\n":                                                        400,
	chunkedPost + "1;a=\"\na\n0\n\n":                                                        400,
	chunkedPost + "1\nab\n0\n\n":                                                            400,
	chunkedPost + "10000000000000001\na\n0\n\n":                                             400,
	chunkedPost + "0\nGET / HTTP/1.1\n\n":                                                   400,
	"GET /" + strings.Repeat("a", 20<<10) + " HTTP/1.1\nHost: a\n\n":                        414,
	"GET /" + strings.Repeat("a", 200<<10):                                                  414,
	"GET / HTTP/1.1\nHost: a\nX: " + strings.Repeat("a", 200<<10) + "\n\n":                  431,
	"GET / HTTP/1.1\nHost: a\n" + strings.Repeat("X: a\n", 2000) + "\n":                     431,
	"GET / HTTP/1.1\nHost: a\nConnection: " + strings.Repeat("a,", 100) + "close\nA: 1\n\n": 400,
}

const (
	post        = "POST / HTTP/1.1\nHost: a\n"
	chunkedPost = post + "Transfer-Encoding: chunked\n\n"
)

func checkRefusals(s site, address string) {
	for request, status := range badRequests {
		client := s.dial(address).say(request + get)
		resp, _ := client.response()
		assert.Equal(s, status, resp.StatusCode, "%.100q", request)
		assert.True(s, resp.Close, "%.100q", request)
		client.hearEnd()
		require.NoError(s, client.Close())
	}
}

func TestUnclearRequestsAreRefusedAndTheConnectionClosed(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.serve(echoBody)
		checkRefusals(s, address)
		_, cause := s.dial(address).say("GET / HTTP/1.1\v").response()
		assert.Contains(s, cause, "CR LF")
	})
}

func TestChunkedBodyPastTheLimitIsRefused(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.start(&web.Server{MaxBodyBytes: 4, Handler: web.HandlerFunc(echoBody)})
		s.dial(address).say(chunkedPost+"2\nab\n2\ncd\n0\n\n").expect(200, "abcd")
		assert.Equal(s, 413, s.dial(address).say(chunkedPost+"2\nab\n3\ncde\n0\n\n").status())
	})
}

func TestSilentClientsAreLetGo(t *testing.T) {
	eachSite(t, func(s site) {
		heads := s.start(&web.Server{HeadTimeout: brief, Handler: web.HandlerFunc(echoPath)})
		bodies := s.start(&web.Server{BodyTimeout: brief, IdleTimeout: brief, Handler: web.HandlerFunc(echoBody)})
		mute, partial := s.dial(heads), s.dial(heads).say("GET / HT")
		bodiless, idle := s.dial(bodies).say(post+"Content-Length: 5\n\n"), s.dial(bodies).say(get)
		mute.hearEnd()
		assert.Equal(s, 408, partial.status())
		assert.Equal(s, 408, bodiless.status())
		idle.expect(200, "")
		idle.hearEnd()
	})
}

func TestDrippedHeadDoesNotOutliveItsTimeout(t *testing.T) {
	eachSite(t, func(s site) {
		client := s.dial(s.start(&web.Server{HeadTimeout: brief, Handler: web.HandlerFunc(echoPath)})).say("GET / HTTP/1.1\nX: ")
		go func() {
			for err := error(nil); err == nil; time.Sleep(brief / 20) {
				_, err = client.Write([]byte("a"))
			}
		}()
		assert.Equal(s, 408, client.status())
	})
}

func TestClientThatStopsReadingIsLetGo(t *testing.T) {
	eachSite(t, func(s site) {
		records := make(chan web.Record, 1)
		s.dial(s.start(&web.Server{
			BodyTimeout: brief, Done: func(r web.Record) { records <- r },
			Handler: web.HandlerFunc(func(t *core.Task, w web.ResponseWriter, _ web.Request) (err error) {
				for err == nil {
					_, err = w.Write(pattern.At(0, 50<<10)).Await(t)
				}
				return err
			}),
		})).say(get)
		record := receive(s.T, records)
		assert.ErrorIs(s, record.Err, web.ErrClientGone)
		assert.ErrorIs(s, record.Err, os.ErrDeadlineExceeded)
		assert.Less(s, record.BytesOut, int64(32<<20), "only the sockets' buffers may fill")
	})
}

func TestHandlerIsCancelledWhenItsClientLeaves(t *testing.T) {
	eachSite(t, func(s site) {
		started, ended := make(chan struct{}, 1), make(chan error, 1)
		address := s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			if r.Path() == "/counted" {
				w.Header().Set("Content-Length", "9")
			}
			if r.Path() != "/" {
				_, _ = w.WriteString("a").Await(t)
			}
			started <- struct{}{} //percore:ok it has room
			_, err := core.Sleep(time.Hour).Await(t)
			ended <- err //percore:ok it has room
			return err
		})
		for _, path := range []string{"/", "/chunked", "/counted"} {
			for _, behind := range []string{"", get} {
				client := s.dial(address).say("GET " + path + " HTTP/1.1\nHost: a\n\n" + behind)
				receive(s.T, started)
				if path != "/" {
					client.head() // and with it the rest, so that closing does not reset
				}
				require.NoError(s, client.Close())
				assert.ErrorIs(s, receive(s.T, ended), context.Canceled)
			}
		}
	})
}

func TestClientThatOnlyEndsItsStreamIsAnswered(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			if r.Path() == "/begun" {
				_, _ = w.Flush().Await(t)
			}
			if _, err := core.Sleep(7 * brief).Await(t); err != nil {
				return err
			}
			return echoPath(t, w, r)
		})
		early, late := s.dial(address).say(get), s.dial(address).say("GET /begun HTTP/1.1\nHost: a\n\n")
		_, err := late.in.Peek(1)
		require.NoError(s, errors.Join(err, early.CloseWrite(), late.CloseWrite()))
		early.expect(200, "/")
		late.expect(200, "/begun")
	})
}

func TestFailedHandlerNeverLooksSuccessful(t *testing.T) {
	eachSite(t, func(s site) {
		var log transcript.Buffer
		address := s.start(&web.Server{
			Logger: slog.New(slog.NewTextHandler(&log, nil)),
			Handler: web.HandlerFunc(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
				w.Header().Set("Secret", "1")
				if r.Path() == "/short" {
					w.Header().Set("Content-Length", "9")
				}
				_, _ = w.WriteString("part").Await(t)
				if r.Query() == "flush" {
					_, _ = w.Flush().Await(t)
				}
				if r.Path() == "/short" {
					return nil
				}
				panic("oops")
			}),
		})
		for _, path := range []string{"/", "/short"} {
			client := s.dial(address).say("GET " + path + " HTTP/1.1\nHost: a\n\n")
			assert.Empty(s, client.expect(500, "500 Internal Server Error\n").Header.Get("Secret"))
			for _, version := range []string{"1.0", "1.1"} {
				resp, err := http.ReadResponse(s.dial(address).say("GET "+path+"?flush HTTP/"+version+"\nHost: a\n\n").in, nil)
				if err == nil {
					_, err = io.ReadAll(resp.Body)
				}
				assert.True(s, errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET), "%s %s: %v", path, version, err)
			}
		}
		assert.Contains(s, log.String(), "oops")
		assert.Contains(s, log.String(), "wrote 4 bytes")
	})
}

func TestEarlyAnswerReachesAClientThatIsStillSending(t *testing.T) {
	eachSite(t, func(s site) {
		client := s.dial(s.serve(func(*core.Task, web.ResponseWriter, web.Request) error { return &web.Error{Status: 401} }))
		client.say(post + "Content-Length: 20000000\n\n")
		_, err := client.Write(make([]byte, 20000000))
		require.NoError(s, err)
		assert.Equal(s, 401, client.status())
		client.hearEnd()
	})
}

func TestNoValueCanStartALine(t *testing.T) {
	eachSite(t, func(s site) {
		resp := s.dial(s.serve(func(_ *core.Task, w web.ResponseWriter, r web.Request) error {
			w.Header().Set("Location", r.Path())
			w.Header().Set("Transfer-Encoding", "chunked")
			assert.Panics(s, func() { w.Header().Set("a\r\nb", "c") })
			return nil
		})).say("GET /a%0d%0aEvil:%001 HTTP/1.1\nHost: a\n\n").expect(200, "")
		assert.Equal(s, "/a  Evil: 1", resp.Header.Get("Location"))
		assert.Empty(s, resp.TransferEncoding)
	})
}

// This test runs alone: it reads handles whose exchange is back in the pool,
// where the core of a parallel test could take it.
func TestUseAfterTheEndIsLoud(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		s := newSite(t, backend)
		var late []func()
		client := s.dial(s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			for _, use := range late {
				assert.Panics(s, use)
			}
			header := r.Header()
			late = []func(){func() { r.Path() }, func() { header.Get("Host") }, func() { w.SetStatus(201) }}
			err := echoPath(t, w, r)
			assert.Panics(s, func() { w.Header().Set("Late", "1") })
			return err
		}))
		client.say(get).expect(200, "/")
		client.say(get).expect(200, "/")
	})
}

func TestUpgradeKeepsEarlyBytes(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			conn, err := w.Upgrade(r.Upgrade()).Await(t)
			if err != nil {
				return err
			}
			defer conn.Close()
			_, err = io.Copy(conn.Std(t), conn.Std(t))
			return err
		})
		client := s.dial(address).say("GET / HTTP/1.1\nHost: a\nConnection: upgrade\nUpgrade: echo\n\nearly")
		client.hear("HTTP/1.1 101 Switching Protocols\nUpgrade: echo\nConnection: Upgrade\n\nearly").say("late").hear("late")
		assert.Equal(s, 400, s.dial(address).say(get).status())
	})
}

func TestFilesAreSentInEveryFraming(t *testing.T) {
	content := strings.Repeat(string(pattern.At(0, 60<<10)), 50)
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	eachSite(t, func(s site) {
		file, err := os.Open(name)
		require.NoError(s, err)
		defer file.Close()
		client := s.dial(s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			count := int64(len(content) - 7)
			switch r.Path() {
			case "/chunked":
				_, _ = w.WriteString("").Await(t)
			case "/beyond":
				count++
			}
			_, err := w.SendFile(file, 7, count).Await(t)
			return err
		}))
		for path, length := range map[string]int{"/": len(content) - 7, "/chunked": -1} {
			resp, body := client.say("GET " + path + " HTTP/1.1\nHost: a\n\n").response()
			assert.EqualValues(s, length, resp.ContentLength)
			assert.True(s, body == content[7:])
		}
		resp, err := http.ReadResponse(client.say("GET /beyond HTTP/1.1\nHost: a\n\n").in, nil)
		require.NoError(s, err)
		_, err = io.ReadAll(resp.Body)
		assert.ErrorIs(s, err, io.ErrUnexpectedEOF)
	})
}

// largeBody has no period that a step of a write could hide.
func largeBody() []byte {
	body := make([]byte, 24<<20+7)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body) // which cannot fail
	return body
}

func TestLargeWriteThatIsCancelledCountsWhatItSent(t *testing.T) {
	body := largeBody()
	eachSite(t, func(s site) {
		interrupted := make(chan struct{}, 1)
		client := s.dial(s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			if r.Path() != "/large" {
				return echoPath(t, w, r)
			}
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			for rest := body; len(rest) > 0; {
				n, err := core.Timeout(time.Millisecond, w.Write(rest)).Await(t)
				rest = rest[n:]
				if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
					return err
				}
				if err != nil && len(interrupted) == 0 {
					interrupted <- struct{}{} //percore:ok it has room
				}
			}
			return nil
		}))
		client.say(get + "GET /large HTTP/1.1\nHost: a\n\n" + get)
		require.NoError(s, client.CloseWrite())
		receive(s.T, interrupted)
		client.expect(200, "/")
		_, got := client.response()
		assert.True(s, got == string(body))
		client.expect(200, "/")
	})
}

func TestLargeWriteEndsWhenItsClientStallsOrLeaves(t *testing.T) {
	body := largeBody()
	eachSite(t, func(s site) {
		for cause, timeout := range map[error]time.Duration{os.ErrDeadlineExceeded: brief, web.ErrClientGone: time.Hour} {
			ended := make(chan error, 1)
			client := s.dial(s.start(&web.Server{
				BodyTimeout: timeout,
				Handler: web.HandlerFunc(func(t *core.Task, w web.ResponseWriter, _ web.Request) error {
					w.Header().Set("Content-Length", strconv.Itoa(len(body)))
					_, err := w.Write(body).Await(t)
					ended <- err //percore:ok it has room
					return err
				}),
			}))
			client.say(get).head()
			if timeout != brief {
				client.reset()
			}
			assert.ErrorIs(s, receive(s.T, ended), cause)
			if timeout == brief {
				_, err := io.Copy(io.Discard, client.in)
				assert.ErrorIs(s, err, syscall.ECONNRESET)
			}
		}
	})
}

func TestServesOverTLS(t *testing.T) {
	cert := testcert.New("127.0.0.1")
	eachSite(t, func(s site) {
		address := s.start(&web.Server{TLS: cert.Server, Handler: web.HandlerFunc(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			w.Header().Set("Version", tls.VersionName(r.TLS().Version))
			return echoBody(t, w, r)
		})})
		client := s.httpClient()
		client.Transport.(*http.Transport).TLSClientConfig = cert.Client
		for _, size := range []int{1, 1 << 20} {
			body := strings.Repeat("a", size)
			resp, err := client.Post("https://"+address, "", strings.NewReader(body))
			require.NoError(s, err)
			assert.Equal(s, "TLS 1.3", resp.Header.Get("Version"))
			assert.True(s, bodyOf(s.T, resp) == body)
		}
	})
}

func TestDrainFinishesRequestsAndClosesIdleConnections(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.serve(echoBody)
		idle, busy := s.dial(address), s.dial(address)
		idle.say(get).expect(200, "")
		busy.say(post + "Expect: 100-continue\nContent-Length: 3\n\n").hear("HTTP/1.1 100 Continue\n\n")
		drained := make(chan struct{})
		go func() { s.shutDown(); close(drained) }()
		idle.hearEnd()
		assert.True(s, busy.say("abc").expect(200, "abc").Close)
		busy.hearEnd()
		require.NoError(s, busy.Close())
		receive(s.T, drained)
	})
}

func TestAbortCancelsHandlers(t *testing.T) {
	eachSite(t, func(s site) {
		client := s.dial(s.serve(echoBody)).say(chunkedPost + "1\na\n")
		client.head()
		expired, cancel := context.WithCancel(s.Context())
		cancel()
		require.NoError(s, s.rt.Shutdown(expired))
		assert.NotContains(s, client.hearClosed(), "0\r\n")
	})
}

func TestEveryRequestHasOneRecord(t *testing.T) {
	eachSite(t, func(s site) {
		records := make(chan string, 3)
		client := s.dial(s.start(&web.Server{Handler: web.HandlerFunc(echoBody), Done: func(r web.Record) {
			records <- fmt.Sprint(r.Request.Method(), r.Request.Target(), " ", r.Status, r.BytesIn, r.BytesOut, r.Err != nil)
		}}))
		client.say(post + "Content-Length: 3\n\nabcGET /bad HTTP/1.1\n\n")
		assert.Equal(s, "POST/ 200 3 3 false", receive(s.T, records))
		assert.Regexp(s, `^GET/bad 400 0 \d+ true$`, receive(s.T, records))
	})
}
