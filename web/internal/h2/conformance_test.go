//nolint:errcheck // frames are written to memory, and a test checks what answers them
package h2

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
)

// A rule is one requirement of RFC 9113: what a peer sends, and the frames that answer it.
type rule struct {
	name   string
	send   func(r *rig)
	answer string
}

// check tries each rule with its bytes whole and one by one. Unless the answer is
// a GOAWAY, the connection must go on.
func check(t *testing.T, start func(t *testing.T) *rig, rules []rule) {
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) {
			for _, piece := range []int{1 << 30, 1, 7} {
				r := start(t)
				r.piece = piece
				rule.send(r)
				require.Equal(t, rule.answer, strings.Join(r.answers(), ", "))
				r.WritePing(false, [8]byte([]byte("still on")))
				if strings.Contains(rule.answer, "GOAWAY") {
					require.Error(t, r.conn.Err())
					r.expect()
				} else {
					r.expect("PING still on ack")
				}
			}
		})
	}
}

func setting(id http2.SettingID, value uint32) http2.Setting {
	return http2.Setting{ID: id, Val: value}
}

func TestFramingRulesOfBothRoles(t *testing.T) {
	const protocol, size = "GOAWAY 0 PROTOCOL_ERROR", "GOAWAY 0 FRAME_SIZE_ERROR"
	const flow = "GOAWAY 0 FLOW_CONTROL_ERROR"
	eight := []byte("12345678")
	rules := []rule{
		{"4.1 unknown type", func(r *rig) { r.raw(0xfe, 0xff, 7, 1, 2, 3) }, ""},
		{"4.1 unknown flags", func(r *rig) { r.raw(framePing, 0xfe, 0, eight...) }, "PING 12345678 ack"},
		{"4.1 reserved bit", func(r *rig) { r.raw(framePing, 0, 1<<31, eight...) }, "PING 12345678 ack"},
		{"4.2 largest frame", func(r *rig) { r.raw(0xfe, 0, 0, make([]byte, maxPayload)...) }, ""},
		{"4.2 frame too large", func(r *rig) { r.raw(frameHeaders, 0, 1, make([]byte, maxPayload+1)...) }, size},
		{"5.1 DATA when idle", func(r *rig) { r.WriteData(1, true, eight) }, protocol},
		{"5.1 WINDOW_UPDATE when idle", func(r *rig) { r.WriteWindowUpdate(1, 1) }, protocol},
		{"5.1 RST_STREAM when idle", func(r *rig) { r.WriteRSTStream(1, 8) }, protocol},
		{"5.1 PRIORITY when idle", func(r *rig) { r.WritePriority(9, http2.PriorityParam{}) }, ""},
		{"5.1.1 even stream", func(r *rig) { r.headers(2, true, post()...) }, protocol},
		{"5.3 depends on itself", func(r *rig) { r.WritePriority(1, http2.PriorityParam{StreamDep: 1}) }, protocol},
		{"6.1 DATA without a stream", func(r *rig) { r.WriteData(0, true, eight) }, protocol},
		{"6.2 HEADERS without a stream", func(r *rig) { r.headers(0, true, post()...) }, protocol},
		{"6.3 PRIORITY without a stream", func(r *rig) { r.WritePriority(0, http2.PriorityParam{StreamDep: 1}) }, protocol},
		{"6.3 short PRIORITY", func(r *rig) { r.raw(framePriority, 0, 1, 0, 0, 0, 0) }, size},
		{"6.4 RST_STREAM without a stream", func(r *rig) { r.WriteRSTStream(0, 8) }, protocol},
		{"6.4 short RST_STREAM", func(r *rig) { r.raw(frameReset, 0, 1, 0, 0, 0) }, size},
		{"6.5 acknowledgement with a payload", func(r *rig) { r.raw(frameSettings, flagAck, 0, make([]byte, 6)...) }, size},
		{"6.5 SETTINGS on a stream", func(r *rig) { r.raw(frameSettings, 0, 1) }, protocol},
		{"6.5 ragged SETTINGS", func(r *rig) { r.raw(frameSettings, 0, 0, 0, 3, 0) }, size},
		{"6.5.2 push is 2", func(r *rig) { r.WriteSettings(setting(2, 2)) }, protocol},
		{"6.5.2 window too large", func(r *rig) { r.WriteSettings(setting(4, 1<<31)) }, flow},
		{"6.5.2 frame size too small", func(r *rig) { r.WriteSettings(setting(5, 1<<14-1)) }, protocol},
		{"6.5.2 frame size too large", func(r *rig) { r.WriteSettings(setting(5, 1<<24)) }, protocol},
		{"6.5.2 unknown setting", func(r *rig) { r.WriteSettings(setting(0xff, 1)) }, "SETTINGS ack"},
		{"6.5.3 acknowledgement", func(r *rig) { r.WriteSettingsAck() }, ""},
		{"6.6 PUSH_PROMISE", func(r *rig) { r.raw(framePushPromise, flagEndHeaders, 1, 0, 0, 0, 2) }, protocol},
		{"6.7 PING acknowledgement", func(r *rig) { r.raw(framePing, flagAck, 0, eight...) }, ""},
		{"6.7 PING on a stream", func(r *rig) { r.raw(framePing, 0, 1, eight...) }, protocol},
		{"6.7 short PING", func(r *rig) { r.raw(framePing, 0, 0, 1) }, size},
		{"6.8 GOAWAY on a stream", func(r *rig) { r.raw(frameGoAway, 0, 1, eight...) }, protocol},
		{"6.8 short GOAWAY", func(r *rig) { r.raw(frameGoAway, 0, 0, 1) }, size},
		{"6.9 increment of zero", func(r *rig) { r.WriteWindowUpdate(0, 0) }, protocol},
		{"6.9 short WINDOW_UPDATE", func(r *rig) { r.raw(frameWindowUpdate, 0, 0, 0, 0, 1) }, size},
		{"6.9.1 full window", func(r *rig) { r.WriteWindowUpdate(0, maxWindow-initialWindow) }, ""},
		{"6.9.1 window overflows", func(r *rig) { r.WriteWindowUpdate(0, maxWindow-initialWindow+1) }, flow},
		{"6.10 CONTINUATION alone", func(r *rig) { r.WriteContinuation(1, true, nil) }, protocol},
		{"6.10 CONTINUATION without a stream", func(r *rig) { r.WriteContinuation(0, true, nil) }, protocol},
		{"7 unknown code in GOAWAY", func(r *rig) { r.WriteGoAway(0, 0xff, eight) }, ""},
	}
	t.Run("server", func(t *testing.T) { check(t, func(t *testing.T) *rig { return server(t) }, rules) })
	t.Run("client", func(t *testing.T) { check(t, func(t *testing.T) *rig { return client(t) }, rules) })
}

// Each rule here begins with stream 1 open.
func TestStreamRulesOfAServer(t *testing.T) {
	const protocol, size = "GOAWAY 1 PROTOCOL_ERROR", "GOAWAY 1 FRAME_SIZE_ERROR"
	const compression = "GOAWAY 1 COMPRESSION_ERROR"
	const malformed, closed = "RST 1 PROTOCOL_ERROR", "RST 1 STREAM_CLOSED"
	x := []byte("x")
	begin := func(r *rig) { r.raw(frameHeaders, 0, 3, r.encode(post()...)...) }
	block := func(p ...byte) func(*rig) { return func(r *rig) { r.raw(frameHeaders, flagEndHeaders, 3, p...) } }
	finish := func(r *rig) {
		r.WriteData(1, true, nil)
		r.feed()
		r.conn.Respond(&r.calls[0].Stream, 200, list(), -1, true)
		r.answers()
	}
	check(t, func(t *testing.T) *rig {
		r := server(t)
		r.headers(1, false, post()...)
		r.expect()
		return r
	}, []rule{
		{"4.2 DATA too large", func(r *rig) { r.WriteData(1, true, make([]byte, maxPayload+1)) }, size},
		{"4.3 index zero", block(0x80), compression},
		{"4.3 index beyond the table", block(0xc6), compression},
		{"4.3 cut block", block(0x40), compression},
		{"4.3 Huffman padding", block(0x04, 0x81, 0x00), compression},
		{"4.3 Huffman end of string", block(0x04, 0x84, 0xff, 0xff, 0xff, 0xff), compression},
		{"4.3 late table size", block(0x82, 0x20), compression},
		{"4.3 table too large", block(0x3f, 0xe2, 0x1f), compression},
		{"4.3 DATA within a block", func(r *rig) { begin(r); r.WriteData(3, true, x) }, protocol},
		{"4.3 another stream within a block", func(r *rig) { begin(r); r.WriteContinuation(1, true, nil) }, protocol},
		{"5.5 extension within a block", func(r *rig) { begin(r); r.raw(0xfe, 0, 3) }, protocol},
		{"5.1 DATA when half closed", func(r *rig) { r.WriteData(1, true, x); r.WriteData(1, true, x) }, closed},
		{"5.1 HEADERS when half closed", func(r *rig) { r.WriteData(1, true, x); r.headers(1, true, post()...) }, closed},
		{"5.1 control frames when half closed", func(r *rig) {
			r.WriteData(1, true, x)
			r.WriteWindowUpdate(1, 1)
			r.WritePriority(1, http2.PriorityParam{})
			r.WriteRSTStream(1, 8)
		}, ""},
		{"5.1 DATA after its reset", func(r *rig) { r.WriteRSTStream(1, 8); r.WriteData(1, true, x) }, closed},
		{"5.1 HEADERS after its reset", func(r *rig) { r.WriteRSTStream(1, 8); r.headers(1, true, post()...) }, "GOAWAY 1 STREAM_CLOSED"},
		{"5.1 DATA when closed", func(r *rig) { finish(r); r.WriteData(1, true, x) }, closed},
		{"5.1 HEADERS when closed", func(r *rig) { finish(r); r.headers(1, true, post()...) }, "GOAWAY 1 STREAM_CLOSED"},
		{"5.1 control frames when closed", func(r *rig) { finish(r); r.WriteWindowUpdate(1, 1); r.WriteRSTStream(1, 8) }, ""},
		{"5.1.1 lower identifier", func(r *rig) { r.headers(5, true, post()...); r.headers(3, true, post()...) }, "GOAWAY 5 PROTOCOL_ERROR"},
		{"5.1.2 too many streams", func(r *rig) {
			for id := range uint32(DefaultMaxStreams) {
				r.headers(3+2*id, true, post()...)
			}
		}, "RST 501 REFUSED_STREAM"},
		{"5.3 HEADERS depends on itself", func(r *rig) {
			r.WriteHeaders(http2.HeadersFrameParam{StreamID: 3, BlockFragment: r.encode(post()...), EndHeaders: true, Priority: http2.PriorityParam{StreamDep: 3}})
		}, "RST 3 PROTOCOL_ERROR"},
		{"5.4.2 frames cross our reset", func(r *rig) {
			r.conn.Reset(&r.calls[0].Stream, Cancel)
			r.WriteData(1, false, x)
			r.headers(1, true, "indexed", "by a block that is ignored")
			r.headers(3, true, post("indexed", "by a block that is ignored")...)
		}, "RST 1 CANCEL"},
		{"6.1 too much padding", func(r *rig) { r.raw(frameData, flagPadded, 1, 2, 0) }, protocol},
		{"6.1 no room for the padding's length", func(r *rig) { r.raw(frameData, flagPadded, 1) }, size},
		{"6.2 too much padding", func(r *rig) { r.raw(frameHeaders, flagPadded|flagEndHeaders, 3, 2, 0x82) }, protocol},
		{"6.2 no room for the priority", func(r *rig) { r.raw(frameHeaders, flagPriority, 3, 0) }, size},
		{"6.3 short PRIORITY", func(r *rig) { r.raw(framePriority, 0, 1, 0) }, "RST 1 FRAME_SIZE_ERROR"},
		{"6.9 increment of zero", func(r *rig) { r.WriteWindowUpdate(1, 0) }, malformed},
		{"6.9.1 window overflows", func(r *rig) { r.WriteWindowUpdate(1, maxWindow) }, "RST 1 FLOW_CONTROL_ERROR"},
		{"6.9.1 DATA beyond the window", func(r *rig) {
			for range 4 {
				r.WriteData(1, false, make([]byte, maxPayload))
			}
		}, "RST 1 FLOW_CONTROL_ERROR"},
		{"6.9.2 setting overflows a window", func(r *rig) {
			r.WriteWindowUpdate(1, 1)
			r.WriteSettings(setting(4, maxWindow))
		}, "GOAWAY 1 FLOW_CONTROL_ERROR"},
		{"7 unknown code in RST_STREAM", func(r *rig) { r.WriteRSTStream(1, 0xff) }, ""},
		{"8.1 pseudo-header in trailers", func(r *rig) { r.headers(1, true, ":path", "/") }, malformed},
		{"8.1 trailers that do not end", func(r *rig) { r.headers(1, false, "a", "b") }, malformed},
		{"8.1 length in trailers", func(r *rig) { r.headers(1, true, "content-length", "0") }, malformed},
		{"8.2.1 line break in trailers", func(r *rig) { r.headers(1, true, "a", "b\r\n\r\nGET /") }, malformed},
		{"8.1.1 body too long", func(r *rig) {
			r.headers(3, false, post("content-length", "1")...)
			r.WriteData(3, false, x)
			r.WriteData(3, false, x)
		}, "RST 3 PROTOCOL_ERROR"},
		{"8.1.1 body too short", func(r *rig) {
			r.headers(3, false, post("content-length", "2")...)
			r.WriteDataPadded(3, true, x, []byte{0})
		}, "RST 3 PROTOCOL_ERROR"},
		{"8.1.1 trailers after a short body", func(r *rig) {
			r.headers(3, false, post("content-length", "2")...)
			r.headers(3, true, "a", "b")
		}, "RST 3 PROTOCOL_ERROR"},
	})
}

func TestMalformedRequestReachesNobody(t *testing.T) {
	with := func(name, value string) []string {
		pairs := post()
		for i := 0; i < len(pairs); i += 2 {
			if pairs[i] == name {
				pairs[i+1] = value
			}
		}
		return pairs
	}
	for _, pairs := range [][]string{
		post("Upper", "v"), post("", "v"), post("a b", "v"), post("a:b", "v"), post("a\x80", "v"), post("a\r\nb", "v"), post("(", "v"),
		post("a", "v\r\nb: c"), post("a", "v\nb"), post("a", "\x00"), post("a", " v"), post("a", "v\t"), post("a", "\x7f"),
		post("connection", "close"), post("keep-alive", "1"), post("proxy-connection", "close"),
		post("transfer-encoding", "chunked"), post("upgrade", "h2c"), post("te", "trailers, gzip"),
		post("content-length", "1"), post("content-length", "+0"), post("content-length", ""), post("content-length", "0,0"),
		post("content-length", "0", "content-length", "0"),
		post("host", "b"), post("host", "a", "host", "a"), post("host", "a:443"), append(post()[:6], "host", "a b"),
		post(":unknown", "v"), post(":status", "200"), post(":protocol", "websocket"),
		post(":method", "POST"), post(":scheme", "http"), post(":path", "/"), post(":authority", "a"),
		append([]string{"a", "b"}, post()...),
		post()[2:], append(post()[:2], post()[4:]...), post()[:4], {},
		with(":method", ""), with(":method", "GET / HTTP/1.1\r\nX:"), with(":method", "GET /a"), with(":method", "CONNECT"),
		with(":scheme", ""), with(":scheme", "http://b/?"), with(":scheme", "1a"),
		with(":path", ""), with(":path", "a"), with(":path", "http://b/"), with(":path", "/ HTTP/1.1"), with(":path", "/\r\n"),
		with(":path", "/\t"), with(":path", "/#a"), with(":path", "*"),
		with(":authority", ""), with(":authority", "user@a"), with(":authority", "a/b"), with(":authority", "a\r\nb: c"),
		{":method", "CONNECT"},
	} {
		r := server(t)
		r.headers(1, true, pairs...)
		assert.Equal(t, []string{"RST 1 PROTOCOL_ERROR"}, r.answers(), "%q", pairs)
		assert.Empty(t, r.calls, "%q", pairs)
	}
}

func TestRequestArrivesInTheFormOfHTTP1(t *testing.T) {
	for want, pairs := range map[string][]string{
		"POST / host=a cookie=a=1; b=2; c=3 x=": post("cookie", "a=1", "x", "", "cookie", "b=2", "cookie", "c=3"),
		"POST / host=a":                         post("host", "A:80"),
		"POST / x=\xff\ty host=b":               append(post()[:6], "x", "\xff\ty", "host", "b"),
		"POST / host=a te=trailers":             post("te", "trailers"),
		"POST / host=a proxy-authorization=x":   post("proxy-authorization", "x"),
		"OPTIONS *":                             {":method", "OPTIONS", ":scheme", "https", ":path", "*"},
		"CONNECT  host=a:1":                     {":method", "CONNECT", ":authority", "a:1"},
	} {
		r := server(t)
		r.headers(1, true, pairs...)
		r.expect()
		assert.Equal(t, []string{want, "end"}, r.calls[0].events)
	}
}

// Each rule here begins with a GET sent on stream 1.
func TestRulesOfAClient(t *testing.T) {
	const malformed = "RST 1 PROTOCOL_ERROR"
	head := func(end bool, pairs ...string) func(*rig) { return func(r *rig) { r.headers(1, end, pairs...) } }
	check(t, func(t *testing.T) *rig {
		r := client(t)
		r.ask("GET")
		return r
	}, []rule{
		{"5.1 HEADERS when idle", func(r *rig) { r.headers(3, true, ":status", "200") }, "GOAWAY 0 PROTOCOL_ERROR"},
		{"6.5.2 server enables push", func(r *rig) { r.WriteSettings(setting(2, 1)) }, "GOAWAY 0 PROTOCOL_ERROR"},
		{"8.1 DATA before the head", func(r *rig) { r.WriteData(1, true, nil) }, malformed},
		{"8.1 interim response ends", head(true, ":status", "103"), malformed},
		{"8.1 two final responses", func(r *rig) { head(false, ":status", "200")(r); head(true, ":status", "200")(r) }, malformed},
		{"8.1.1 missing body", head(true, ":status", "200", "content-length", "1"), malformed},
		{"8.1.1 length of a 304", head(true, ":status", "304", "content-length", "1"), ""},
		{"8.1.1 length of a HEAD", func(r *rig) { r.ask("HEAD"); r.headers(3, true, ":status", "200", "content-length", "1") }, ""},
		{"8.1.1 body of a 204", func(r *rig) { head(false, ":status", "204")(r); r.WriteData(1, true, []byte("x")) }, malformed},
		{"8.2.1 line break", head(true, ":status", "200", "a", "\r\n"), malformed},
		{"8.2.2 connection field", head(true, ":status", "200", "transfer-encoding", "chunked"), malformed},
		{"8.3 request's pseudo-header", head(true, ":status", "200", ":path", "/"), malformed},
		{"8.3.2 no status", head(true, "a", "b"), malformed},
		{"8.3.2 long status", head(true, ":status", "0200"), malformed},
		{"8.3.2 low status", head(false, ":status", "099"), malformed},
		{"8.6 switching protocols", head(false, ":status", "101"), malformed},
	})
}

func TestWrongPrefaceIsAConnectionError(t *testing.T) {
	for _, start := range []string{"PRI * HTTP/2.0\r\n\r\nXX", Preface + "\x00\x00\x00\x04\x01\x00\x00\x00\x00", Preface + "\x00\x00\x08\x06\x00\x00\x00\x00\x00"} {
		r := newRig(t)
		r.conn = NewServer(Config{}, r)
		r.wire.WriteString(start)
		assert.Equal(t, "GOAWAY 0 PROTOCOL_ERROR", r.answers()[2], "%q", start)
	}
}
