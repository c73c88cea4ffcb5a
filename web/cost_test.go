//go:build !race

package web_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/web"
)

// alone runs test on every backend while no other test allocates.
func alone(t *testing.T, test func(s site)) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) { test(newSite(t, backend)) })
}

// roundTripper returns a function that sends request and reads up to end, without allocating.
func roundTripper(l *line, request, end string) func() {
	out, suffix, in := []byte(crlf(request)), []byte(end), make([]byte, 1024)
	return func() {
		_, err := l.Write(out)
		for got := 0; err == nil && !bytes.HasSuffix(in[:got], suffix); {
			var n int
			n, err = l.Read(in[got:])
			got += n
		}
		if err != nil {
			l.t.Fatal(err)
		}
	}
}

func TestServingAndProxyingAllocateNothing(t *testing.T) {
	alone(t, func(s site) {
		var mux web.Mux
		mux.HandleFunc("a/{name}/", echoPath)
		announcing := s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			w.Header().Set("Keep-Alive", "timeout=50")
			return echoPath(t, w, r)
		})
		origin := s.start(&web.Server{Handler: &mux, Done: func(web.Record) {}})
		for name, address := range map[string]string{"server": origin, "proxy": s.proxyTo(origin), "Keep-Alive": s.proxyTo(announcing)} {
			for _, request := range []string{"GET /x/./end HTTP/1.1\nHost: a\n\n", "POST /x/end HTTP/1.1\nHost: a\nContent-Length: 3\n\nabc"} {
				roundTrip := roundTripper(s.dial(address), request, "/x/end")
				for range 100 {
					roundTrip()
				}
				assert.Zero(s, testing.AllocsPerRun(300, roundTrip), "%s: %q", name, request)
			}
		}
	})
}

func TestHTTP2RequestWithIndexedFieldsAllocatesNothing(t *testing.T) {
	alone(t, func(s site) {
		server := s.serve(echoPath)
		for name, address := range map[string]string{"server": server, "to HTTP/1.1": s.proxyTo(server), "to HTTP/2": s.proxyTo("h2c://" + server)} {
			h := s.dialH2(address).fields(1, true, h2Get)
			h.skipTo("DATA 1")
			request := []byte{0, 0, 4, byte(http2.FrameHeaders), 5, 0, 0, 0, 0, 0x82, 0x86, 0x84, 0xbe}
			head, id := make([]byte, 9), uint32(1)
			allocations := testing.AllocsPerRun(200, func() {
				id += 2
				binary.BigEndian.PutUint32(request[5:], id)
				_, err := h.Write(request)
				for head[3] = 0xff; err == nil && head[3] != byte(http2.FrameData); {
					_, err = io.ReadFull(h.in, head)
					_, _ = h.in.Discard(int(head[2]))
				}
				if err != nil {
					s.Fatal(err)
				}
			})
			assert.Zero(s, allocations, name)
		}
	})
}

func TestResponsesThatAreReadyTogetherLeaveInOneWrite(t *testing.T) {
	eachSite(t, func(s site) {
		client := s.dial(s.serve(echoPath)).say(get + get + get)
		first := make([]byte, 1024)
		n, err := client.Read(first)
		require.NoError(s, err)
		assert.Equal(s, 3, bytes.Count(first[:n], []byte("200 OK")))
	})
}
