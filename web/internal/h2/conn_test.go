//nolint:errcheck // frames are written to memory, and a test checks what answers them
package h2

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

func TestMessageIsTheSameWhereverItIsSplit(t *testing.T) {
	write := func(r *rig) {
		block := r.encode(post("content-length", "11")...)
		r.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block[:5], PadLength: 3, Priority: http2.PriorityParam{Weight: 1}})
		r.WriteContinuation(1, false, nil)
		r.WriteContinuation(1, true, block[5:])
		r.WriteDataPadded(1, false, []byte("hello"), make([]byte, 4))
		r.WriteData(1, false, nil)
		r.WriteData(1, false, []byte(" world"))
		r.headers(1, true, "sum", "1")
		r.headers(3, false, post()...)
		r.WriteDataPadded(3, true, nil, []byte{})
	}
	for at := 0; ; at++ {
		r := server(t)
		write(r)
		if at > r.wire.Len() {
			return
		}
		first := r.wire.Next(at)
		r.conn.Feed(first, 0)
		clear(first)
		r.conn.Trim()
		r.expect()
		require.Equal(t, []string{"POST / host=a content-length=11", "trailers sum=1"}, r.calls[0].events)
		require.Equal(t, "hello world", string(r.calls[0].body))
		require.Equal(t, []string{"POST / host=a", "end"}, r.calls[1].events)
	}
}

func TestSentFieldsAreFitForHTTP2(t *testing.T) {
	r := client(t)
	fields := list("Host", "b", "X-Mixed", " v ", "Connection", "x", "Keep-Alive", "1", "Upgrade", "x", "Proxy-Connection", "x",
		"Transfer-Encoding", "chunked", "TE", "gzip, trailers", "Content-Length", "9", "X-Hop", "1")
	fields.Fields[len(fields.Fields)-1].Hop = true
	r.conn.Request(r.Accept(), RequestHead{Method: "PUT", TLS: true, Authority: []byte("a"), Path: []byte("/p?q")}, fields, 3, false)
	r.conn.Request(r.Accept(), RequestHead{Method: "GET", Path: []byte("/")}, list("TE", "gzip"), -1, true)
	r.conn.SendTrailers(&r.calls[0].Stream, list("TE", "trailers", "Host", "a", "Sum", "1"))
	r.expect("HEADERS 1 :method=PUT :scheme=https :path=/p?q :authority=a x-mixed=v te=trailers content-length=3",
		"HEADERS 3 :method=GET :scheme=http :path=/ end", "HEADERS 1 sum=1 end")
}

func TestLargeHeadIsSentInSeveralFrames(t *testing.T) {
	for size := maxPayload - 20; size < 3*maxPayload; size += 1 + (size-maxPayload+20)/30*999 {
		r := server(t)
		r.headers(1, true, post()...)
		r.feed()
		value := strings.Repeat("v", size)
		r.conn.Respond(&r.calls[0].Stream, 404, list("a", value), -1, true)
		r.expect("HEADERS 1 :status=404 a=" + value + " end")
	}
}

func TestEncoderAgreesWithHpackAsTheTableChanges(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	names := []string{"X-Unknown", "a"}
	for _, known := range knownNames {
		for _, n := range known {
			names = append(names, n.text, strings.ToUpper(n.text))
		}
	}
	var e encoder
	e.init()
	decoder := hpack.NewDecoder(tableSize, nil)
	indexed := 0
	for round := range 5000 {
		if random.IntN(200) == 0 {
			size := []int{0, 50, 300, 4096, 1 << 20}[random.IntN(5)]
			e.limit(0)
			e.limit(size)
			decoder.SetAllowedMaxDynamicTableSize(uint32(size))
		}
		block := e.begin(nil, false)
		var want []string
		for range 8 {
			name, value := names[(round/20+random.IntN(8))%len(names)], strings.Repeat("v", random.IntN(3)*random.IntN(3)*70)
			before := len(block)
			block = e.field(block, []byte(name), []byte(value))
			if len(block) == before+1 {
				indexed++
			}
			want = append(want, strings.ToLower(name), value)
		}
		fields, err := decoder.DecodeFull(block)
		require.NoError(t, err)
		var got []string
		for _, f := range fields {
			got = append(got, f.Name, f.Value)
			if f.Value != "" && strings.Contains("cookie set-cookie authorization x-unknown", f.Name) && f.Name != "a" {
				require.True(t, f.Sensitive, f.Name)
			}
		}
		require.Equal(t, want, got)
	}
	assert.Greater(t, indexed, 5000)
}

func TestSmallerTableIsAnnouncedFirst(t *testing.T) {
	r := server(t, setting(1, 0), setting(1, 20))
	r.headers(1, true, post()...)
	r.feed()
	r.conn.Respond(&r.calls[0].Stream, 200, list(), -1, true)
	assert.Equal(t, []byte{0x20, 0x20 | 20, staticOK}, r.conn.Out[headerSize:])
}

func TestSendKeepsWithinBothWindows(t *testing.T) {
	r := server(t, setting(4, 100), setting(4, 5))
	r.headers(1, true, post()...)
	r.feed()
	s, body := &r.calls[0].Stream, make([]byte, 100_000)
	r.conn.Respond(s, 200, list(), -1, false)
	assert.Equal(t, 5, r.conn.Send(s, body, true))
	r.expect("HEADERS 1 :status=200", "DATA 1 5")

	r.WriteSettings(setting(4, 2)) // which leaves -3
	r.WriteWindowUpdate(1, 3)
	r.expect("SETTINGS ack")
	assert.Zero(t, r.conn.Send(s, body, true))

	r.WriteWindowUpdate(1, 1<<20)
	r.expect()
	assert.Equal(t, initialWindow-5, r.conn.Send(s, body, true))
	r.conn.Send(s, nil, true)
	r.expect("DATA 1 16384", "DATA 1 16384", "DATA 1 16384", "DATA 1 16378", "DATA 1 0 end")
	assert.Zero(t, r.conn.Streams())
}

func TestEndJoinsTheLatestFrameWhileItCan(t *testing.T) {
	r := server(t)
	for i := range 3 {
		r.headers(uint32(1+2*i), true, post()...)
		r.feed()
		r.conn.Respond(&r.calls[i].Stream, 200, list(), -1, false)
	}
	r.conn.Send(&r.calls[1].Stream, []byte("x"), false)
	r.conn.End(&r.calls[0].Stream)
	r.conn.End(&r.calls[1].Stream)
	r.expect("HEADERS 1 :status=200 end", "HEADERS 3 :status=200", "HEADERS 5 :status=200", "DATA 3 1 end")
	r.conn.End(&r.calls[2].Stream)
	r.expect("DATA 5 0 end")
}

func TestCreditReturnsOnlyForWhatWasConsumed(t *testing.T) {
	r := server(t)
	r.headers(1, false, post()...)
	for range 3 {
		r.WriteData(1, false, make([]byte, maxPayload))
	}
	r.expect()
	r.conn.Consume(&r.calls[0].Stream, 20_000)
	r.expect("WINDOW_UPDATE 1 20000")
}

// pair joins a client and a server, and returns a function that carries their frames.
func pair(t *testing.T) (client, server *rig, carry func()) {
	client, server = newRig(t), newRig(t)
	client.conn, server.conn = NewClient(Config{}), NewServer(Config{}, server)
	carry = func() {
		for len(client.conn.Out)+len(server.conn.Out) > 0 {
			require.NoError(t, server.conn.Feed(client.conn.Out, 0))
			client.conn.Out = client.conn.Out[:0]
			require.NoError(t, client.conn.Feed(server.conn.Out, 0))
			server.conn.Out = server.conn.Out[:0]
		}
	}
	carry()
	return client, server, carry
}

func TestStalledStreamsAreBoundedAndHoldUpNoOther(t *testing.T) {
	client, server, carry := pair(t)
	body, held := make([]byte, 2*maxStreamWindow), 0
	send := func(i int, consume bool) int {
		n := client.conn.Send(&client.calls[i].Stream, body, false)
		carry()
		server.calls[i].body = nil
		if consume {
			server.conn.Consume(&server.calls[i].Stream, n)
			carry()
		}
		return n
	}
	for i := range DefaultMaxStreams {
		client.conn.Request(client.Accept(), RequestHead{Method: "POST", Path: []byte("/")}, list(), -1, false)
		if i < 6 { // these grow before they stall
			for range 6 {
				send(i, true)
			}
		}
		if i < DefaultMaxStreams-1 {
			n := send(i, false)
			require.LessOrEqual(t, n, maxStreamWindow)
			require.Zero(t, send(i, false))
			held += n
		}
	}
	assert.Equal(t, (DefaultMaxStreams-1)*initialWindow+maxGrowth, held)
	for range 100 {
		require.Equal(t, initialWindow, send(DefaultMaxStreams-1, true))
	}
}

func TestDiscardedDataReturnsToTheConnection(t *testing.T) {
	client, server, carry := pair(t)
	body := make([]byte, initialWindow)
	for i := range 400 {
		s := client.Accept()
		client.conn.Request(s, RequestHead{Method: "POST", Path: []byte("/")}, list(), -1, false)
		require.Equal(t, 30_000, client.conn.Send(s, body[:30_000], false))
		carry()
		server.conn.Release(&server.calls[i].Stream)
		require.Equal(t, initialWindow-30_000, client.conn.Send(s, body, false))
		carry()
		server.calls[i].body = nil
	}
	assert.Greater(t, client.conn.sendWindow, DefaultMaxStreams*initialWindow+maxGrowth)
}

func TestDrainTakesWhatWasUnderWay(t *testing.T) {
	r := server(t)
	r.conn.Drain()
	r.headers(1, true, post()...)
	r.expect("GOAWAY 2147483647 NO_ERROR", "PING draining")
	r.WritePing(true, [8]byte([]byte(drainPing)))
	r.headers(3, false, post()...)
	r.WriteData(3, true, []byte("late"))
	r.expect("GOAWAY 1 NO_ERROR")
	require.Len(t, r.calls, 1)
	assert.True(t, r.conn.Spent())
	r.conn.Respond(&r.calls[0].Stream, 200, list(), -1, true)
	r.conn.Fail(InternalError, "the last identifier may not grow")
	r.expect("HEADERS 1 :status=200 end", "GOAWAY 1 INTERNAL_ERROR")
}

func TestClientLearnsWhichRequestsWereNotProcessed(t *testing.T) {
	r := client(t, setting(3, 4))
	calls := []*call{r.ask("GET"), r.ask("GET"), r.ask("GET"), r.ask("GET")}
	assert.Zero(t, r.conn.Room())
	r.WriteRSTStream(3, http2.ErrCodeRefusedStream)
	r.WriteRSTStream(5, http2.ErrCodeCancel)
	r.expect()
	assert.Equal(t, 2, r.conn.Room())
	r.WriteGoAway(5, 0, nil)
	r.headers(1, false, ":status", "103", "link", "x")
	r.headers(1, true, ":status", "200")
	r.expect()
	assert.Zero(t, r.conn.Room())
	assert.Equal(t, []string{"103 link=x", "200", "end"}, calls[0].events)
	for i, want := range []bool{true, false, true} {
		var e Error
		require.ErrorAs(t, calls[i+1].err, &e)
		assert.Equal(t, want, e.Unprocessed())
	}
}

func TestClientStopsAtTheLastIdentifier(t *testing.T) {
	r := client(t)
	r.conn.lastID = maxStreamID - 2
	assert.EqualValues(t, maxStreamID, r.ask("GET").ID())
	assert.True(t, r.conn.Spent())
}

// A responder answers every request at once, on one Stream.
type responder struct {
	call
	conn *Conn
}

var plainText = list("Content-Type", "text/plain", "X-Other", "v")

func (r *responder) Accept() *Stream  { return &r.Stream }
func (r *responder) Head(*Head, bool) {}
func (r *responder) Data(p []byte, _ bool) {
	r.conn.Consume(&r.Stream, len(p))
	r.conn.Respond(&r.Stream, 201, plainText, int64(len(p)), false)
	r.conn.Send(&r.Stream, p, true)
	r.conn.Release(&r.Stream)
}

type sink struct{ call }

func (*sink) Head(*Head, bool)  {}
func (*sink) Data([]byte, bool) {}

// roundTrip returns a function that makes one request with an empty body.
func roundTrip() func() {
	server, client, caller := new(responder), NewClient(Config{}), new(sink)
	server.Receiver, caller.Receiver = server, caller
	server.conn = NewServer(Config{}, server)
	server.conn.Feed(client.Out, 0)
	client.Feed(server.conn.Out, 0)
	head := RequestHead{Method: "PUT", Authority: []byte("example.com"), Path: []byte("/a/path")}
	fields := list("User-Agent", strings.Repeat("browser ", 10), "Accept", "*/*")
	return func() {
		client.Out, server.conn.Out = client.Out[:0], server.conn.Out[:0]
		client.Request(&caller.Stream, head, fields, 0, false)
		client.Send(&caller.Stream, nil, true)
		server.conn.Feed(client.Out, 0)
		client.Feed(server.conn.Out, 0)
		client.Release(&caller.Stream)
	}
}

func TestOnlyLiteralsAllocate(t *testing.T) {
	trip := roundTrip()
	for range 5 {
		trip()
	}
	assert.EqualValues(t, 1, testing.AllocsPerRun(100, trip), "the name x-other, in the client's decoder")
}

func BenchmarkRoundTrip(b *testing.B) {
	trip := roundTrip()
	for b.Loop() {
		trip()
	}
}

// FuzzFeed holds both roles to three things: they do not panic, what they send
// is HTTP/2, and what they report does not depend on how the bytes were split.
func FuzzFeed(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 4))
	for i := range 300 {
		f.Add(conversation(f, random, i%2 == 0), i%2 == 0, uint8(i))
	}
	f.Fuzz(func(t *testing.T, input []byte, isServer bool, piece uint8) {
		run := func(piece int) (outcome []string) {
			var r *rig
			if isServer {
				r = server(t)
			} else {
				r = client(t)
				r.ask("GET")
				r.ask("HEAD")
				r.ask("GET")
			}
			r.piece = piece
			r.wire.Write(input)
			for _, frame := range r.answers() {
				if !strings.HasPrefix(frame, "WINDOW_UPDATE") {
					outcome = append(outcome, frame)
				}
			}
			for _, c := range r.calls {
				require.False(t, strings.ContainsAny(strings.Join(c.events, ""), "\r\n\x00"))
				outcome = append(outcome, fmt.Sprint(c.events, string(c.body), c.err))
			}
			return outcome
		}
		require.Equal(t, run(1<<30), run(1+int(piece%32)))
	})
}

// conversation returns plausible frames with a few bytes spoiled.
func conversation(t testing.TB, random *rand.Rand, toServer bool) []byte {
	r := newRig(t)
	head := []string{":status", "200"}
	if toServer {
		head = post("cookie", "a", "cookie", "b")
	}
	for id := uint32(1); id <= 5; id += 2 {
		r.headers(id, false, append(head, "content-length", strconv.Itoa(4*random.IntN(3)))...)
		for range random.IntN(5) {
			end := random.IntN(3) == 0
			switch random.IntN(8) {
			case 0:
				r.headers(id, true, "sum", "1")
			case 1:
				r.WriteWindowUpdate(id*uint32(random.IntN(2)), random.Uint32())
			case 2:
				r.WriteRSTStream(id, 8)
			case 3:
				r.WriteSettings(setting(http2.SettingID(random.IntN(7)), random.Uint32N(1<<16)))
			case 4:
				r.WritePing(end, [8]byte{})
			case 5:
				r.WriteDataPadded(id, end, []byte("data"), make([]byte, random.IntN(4)))
			default:
				r.WriteData(id, end, []byte("data"))
			}
		}
	}
	p := bytes.Clone(r.wire.Bytes())
	for range random.IntN(3) {
		p[random.IntN(len(p))] ^= 1 << random.IntN(8)
	}
	return p
}
