//nolint:errcheck // frames are written to memory, and a test checks what answers them
package h2

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/percore/percore/web/internal/field"
)

// A call records what happens on a stream.
type call struct {
	Stream
	events []string
	body   []byte
	err    error
}

func describe(h *Head) string {
	var b strings.Builder
	for _, f := range h.Fields.Fields {
		fmt.Fprintf(&b, " %s=%s", f.Name, f.Value)
	}
	return b.String()
}

func (c *call) Head(h *Head, end bool) {
	switch {
	case h.TooLarge:
		c.events = append(c.events, "too large")
	case h.Status != 0:
		c.events = append(c.events, fmt.Sprint(h.Status, describe(h)))
	default:
		c.events = append(c.events, h.Method+" "+h.Path+describe(h))
	}
	c.Data(nil, end)
}

func (c *call) Data(p []byte, end bool) {
	c.body = append(c.body, p...)
	if end {
		c.events = append(c.events, "end")
	}
}

func (c *call) Trailers(h *Head) { c.events = append(c.events, "trailers"+describe(h)) }
func (c *call) Reset(err error)  { c.err = err }

// A rig sets x/net's Framer against a Conn.
type rig struct {
	*http2.Framer
	t       testing.TB
	conn    *Conn
	calls   []*call
	now     time.Duration
	piece   int // how many bytes are fed at a time
	wire    bytes.Buffer
	block   bytes.Buffer
	encoder *hpack.Encoder
	decoder *hpack.Decoder
}

func (r *rig) Accept() *Stream {
	c := new(call)
	c.Receiver = c
	r.calls = append(r.calls, c)
	return &c.Stream
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, piece: 1 << 30, decoder: hpack.NewDecoder(tableSize, nil)}
	r.Framer = http2.NewFramer(&r.wire, nil)
	r.AllowIllegalWrites = true
	r.encoder = hpack.NewEncoder(&r.block)
	return r
}

// server returns a rig that plays the client, after the prefaces.
func server(t testing.TB, settings ...http2.Setting) *rig {
	r := newRig(t)
	r.conn = NewServer(Config{}, r)
	r.wire.WriteString(Preface)
	r.WriteSettings(settings...)
	require.Equal(t, []string{"SETTINGS", "WINDOW_UPDATE 0 20774663", "SETTINGS ack"}, r.answers())
	return r
}

// client returns a rig that plays the server, after the prefaces.
func client(t testing.TB, settings ...http2.Setting) *rig {
	r := newRig(t)
	r.conn = NewClient(Config{})
	r.conn.Out = bytes.TrimPrefix(r.conn.Out, []byte(Preface))
	r.WriteSettings(settings...)
	require.Equal(t, []string{"SETTINGS", "WINDOW_UPDATE 0 20774663", "SETTINGS ack"}, r.answers())
	return r
}

func list(pairs ...string) *field.List {
	l := new(field.List)
	for i := 0; i < len(pairs); i += 2 {
		field.Add(l, pairs[i], pairs[i+1])
	}
	return l
}

// ask has the client under test send a request without a body.
func (r *rig) ask(method string) *call {
	s := r.Accept()
	r.conn.Request(s, RequestHead{Method: method, Authority: []byte("a"), Path: []byte("/")}, list(), -1, true)
	r.answers()
	return r.calls[len(r.calls)-1]
}

func (r *rig) encode(pairs ...string) []byte {
	r.block.Reset()
	for i := 0; i < len(pairs); i += 2 {
		r.encoder.WriteField(hpack.HeaderField{Name: pairs[i], Value: pairs[i+1]})
	}
	return bytes.Clone(r.block.Bytes())
}

func (r *rig) headers(id uint32, end bool, pairs ...string) {
	block := r.encode(pairs...)
	n := min(len(block), maxPayload)
	r.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block[:n], EndStream: end, EndHeaders: n == len(block)})
	for block = block[n:]; len(block) > 0; block = block[n:] {
		n = min(len(block), maxPayload)
		r.WriteContinuation(id, n == len(block), block[:n])
	}
}

func post(more ...string) []string {
	return append([]string{":method", "POST", ":scheme", "http", ":path", "/", ":authority", "a"}, more...)
}

func (r *rig) raw(kind frameType, flags uint8, id uint32, payload ...byte) {
	r.WriteRawFrame(http2.FrameType(kind), http2.Flags(flags), id, payload)
}

// feed passes on what was written, in a buffer that it then spoils.
func (r *rig) feed() {
	for r.wire.Len() > 0 {
		p := r.wire.Next(r.piece)
		r.conn.Feed(p, r.now)
		clear(p)
	}
}

// answers feeds the Conn, and describes the frames that it has sent since the last call.
func (r *rig) answers() (frames []string) {
	r.feed()
	framer := http2.NewFramer(nil, bytes.NewReader(r.conn.Take()))
	framer.SetMaxReadFrameSize(maxPayload)
	framer.ReadMetaHeaders = r.decoder
	for {
		frame, err := framer.ReadFrame()
		if errors.Is(err, io.EOF) {
			return frames
		}
		require.NoError(r.t, err)
		frames = append(frames, describeFrame(frame))
	}
}

func describeFrame(frame http2.Frame) string {
	h := frame.Header()
	flag := func(name string) string {
		if h.Flags.Has(1) {
			return name
		}
		return ""
	}
	switch f := frame.(type) {
	case *http2.MetaHeadersFrame:
		text := fmt.Sprint("HEADERS ", h.StreamID)
		for _, f := range f.Fields {
			text += " " + f.Name + "=" + f.Value
		}
		return text + flag(" end")
	case *http2.DataFrame:
		return fmt.Sprint("DATA ", h.StreamID, len(f.Data()), flag(" end"))
	case *http2.RSTStreamFrame:
		return fmt.Sprint("RST ", h.StreamID, f.ErrCode)
	case *http2.GoAwayFrame:
		return fmt.Sprint("GOAWAY ", f.LastStreamID, f.ErrCode)
	case *http2.WindowUpdateFrame:
		return fmt.Sprint("WINDOW_UPDATE ", h.StreamID, f.Increment)
	case *http2.PingFrame:
		return "PING " + string(f.Data[:]) + flag(" ack")
	}
	return h.Type.String() + flag(" ack")
}

func (r *rig) expect(frames ...string) {
	r.t.Helper()
	require.Equal(r.t, frames, r.answers())
}
