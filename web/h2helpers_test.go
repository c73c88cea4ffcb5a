package web_test

import (
	"bytes"
	"fmt"
	"io"
	stdnet "net"
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/percore/percore/internal/testkit/testcert"
)

var h2Cert = testcert.New()

// h2Client returns a client of net/http that speaks only HTTP/2.
func (s site) h2Client() *http.Client {
	client := s.httpClient()
	transport := client.Transport.(*http.Transport)
	transport.TLSClientConfig = h2Cert.Client.Clone()
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP2(true)
	transport.Protocols.SetUnencryptedHTTP2(true)
	return client
}

// goServer starts a server of net/http and returns its URL. The kind is a scheme,
// or "https1" for TLS without HTTP/2.
func (s site) goServer(kind string, server *http.Server) string {
	ln, err := stdnet.Listen("tcp", "127.0.0.1:0")
	require.NoError(s, err)
	s.Cleanup(func() { _ = server.Close() })
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(kind == "https")
	server.Protocols.SetUnencryptedHTTP2(kind == "h2c")
	if !strings.HasPrefix(kind, "https") {
		go func() { _ = server.Serve(ln) }()
		return kind + "://" + ln.Addr().String()
	}
	server.TLSConfig = h2Cert.Server.Clone()
	go func() { _ = server.ServeTLS(ln, "", "") }()
	return "https://" + ln.Addr().String()
}

// An h2Line is a test's own end of an HTTP/2 connection, on which it says exact frames.
type h2Line struct {
	*line
	*http2.Framer
	block   bytes.Buffer
	encoder *hpack.Encoder
}

func newH2Line(l *line, settings []http2.Setting) *h2Line {
	h := &h2Line{line: l, Framer: http2.NewFramer(l, l.in)}
	h.AllowIllegalWrites = true
	h.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	h.encoder = hpack.NewEncoder(&h.block)
	require.NoError(l.t, h.WriteSettings(settings...))
	return h
}

func (s site) dialH2(address string, settings ...http2.Setting) *h2Line {
	return newH2Line(s.dial(address).say("PRI * HTTP/2.0\n\nSM\n\n"), settings)
}

func (p puppet) acceptH2(settings ...http2.Setting) *h2Line {
	return newH2Line(p.accept().hear("PRI * HTTP/2.0\n\nSM\n\n"), settings)
}

// fields sends a block, given as "name=value" with spaces between.
func (h *h2Line) fields(id uint32, end bool, text string) *h2Line {
	h.block.Reset()
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		require.NoError(h.t, h.encoder.WriteField(hpack.HeaderField{Name: name, Value: value}))
	}
	block := h.block.Bytes()
	n := min(len(block), 1<<14)
	require.NoError(h.t, h.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block[:n], EndStream: end, EndHeaders: n == len(block)}))
	for block = block[n:]; len(block) > 0; block = block[n:] {
		n = min(len(block), 1<<14)
		require.NoError(h.t, h.WriteContinuation(id, n == len(block), block[:n]))
	}
	return h
}

func (h *h2Line) data(id uint32, end bool, text string) *h2Line {
	require.NoError(h.t, h.WriteData(id, end, []byte(text)))
	return h
}

const (
	h2Get  = ":method=GET :scheme=http :authority=a :path=/"
	h2Post = ":method=POST :scheme=http :authority=a :path=/"
	h2GRPC = h2Post + " content-type=application/grpc te=trailers"
)

// next describes the next frame that is neither SETTINGS nor WINDOW_UPDATE,
// without the date and the X-Forwarded fields.
func (h *h2Line) next() string {
	h.t.Helper()
	for {
		frame, err := h.ReadFrame()
		if err == io.EOF {
			return "EOF"
		}
		require.NoError(h.t, err)
		id, end := frame.Header().StreamID, ""
		if frame.Header().Flags.Has(http2.FlagDataEndStream) {
			end = " end"
		}
		switch f := frame.(type) {
		case *http2.MetaHeadersFrame:
			text := fmt.Sprint("HEADERS ", id)
			for _, f := range f.Fields {
				if f.Name != "date" && !strings.HasPrefix(f.Name, "x-forwarded-") {
					text += " " + f.Name + "=" + f.Value
				}
			}
			return text + end
		case *http2.DataFrame:
			return fmt.Sprintf("DATA %d %s%s", id, f.Data(), end)
		case *http2.RSTStreamFrame:
			return fmt.Sprint("RST ", id, f.ErrCode)
		case *http2.GoAwayFrame:
			return fmt.Sprint("GOAWAY ", f.LastStreamID, f.ErrCode)
		case *http2.PingFrame:
			return "PING " + string(f.Data[:])
		}
	}
}

func (h *h2Line) frames(want ...string) *h2Line {
	h.t.Helper()
	for _, frame := range want {
		require.Equal(h.t, frame, h.next())
	}
	return h
}

// sync returns when the peer has read all that was sent, and checks that it had nothing to say.
func (h *h2Line) sync() *h2Line {
	h.t.Helper()
	require.NoError(h.t, h.WritePing(false, [8]byte([]byte("any news"))))
	return h.frames("PING any news")
}

// skipTo returns the first frame whose description has that prefix.
func (h *h2Line) skipTo(prefix string) string {
	h.t.Helper()
	for {
		frame := h.next()
		if strings.HasPrefix(frame, prefix) {
			return frame
		}
		require.NotEqual(h.t, "EOF", frame)
	}
}
