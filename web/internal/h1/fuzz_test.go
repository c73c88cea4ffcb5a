package h1

import (
	"bufio"
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/web/internal/field"
)

var samples = []string{
	"GET /a?b=c HTTP/1.1\r\nHost: a\r\nAccept: */*\r\nx-a:\t1 \r\nX-A: 2\r\n\r\nGET",
	"POST http://a/b HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\nConnection: close, x\r\nExpect: 100-continue\r\n\r\nabcd",
	"PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n3;a=\"b\"\r\nabc\r\n0A\r\n0123456789\r\n0\r\nSum: 1\r\n\r\nrest",
	"OPTIONS * HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
	"CONNECT a:1 HTTP/1.1\r\nHost: a:1\r\n\r\n",
	"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\r\nokay",
	"HTTP/1.1 200 \r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\nHTTP",
	"HTTP/1.0 404 Not Found\r\n\r\nup to the end",
	"HTTP/1.1 304\r\nContent-Length: 5\r\n\r\nrest",
}

// A reading is what a parser made of the first message of its input.
type reading struct {
	Method, Target, Host string
	Status               int
	Header, Trailer      http.Header
	Body                 string
	Close                bool
	Rest                 int
}

// comparableFields leaves out the fields that net/http consumes, moves or invents.
func comparableFields(h http.Header) http.Header {
	kept := http.Header{}
	for name, values := range h {
		if kind := field.KindOf(name); kind == field.Other && name != "Cache-Control" && len(values) > 0 {
			kept[name] = values
		}
	}
	return kept
}

func headerOf(l *field.List) http.Header {
	h := http.Header{}
	for _, f := range l.Fields {
		h.Add(string(f.Name), string(f.Value))
	}
	return comparableFields(h)
}

func isResponse(input []byte) bool { return bytes.HasPrefix(input, []byte("HTTP/")) }

// read parses input as it would arrive in pieces of step bytes.
func read(input []byte, step int) (r reading, head Head, l *field.List, ok bool) {
	var (
		scanner    Scanner
		trailer    field.List
		have, used int
		err        error
	)
	more := func() bool {
		before := have
		have = min(have+step, len(input))
		return have > before
	}
	for used == 0 {
		if !more() || err != nil {
			return r, head, nil, false
		}
		used, err = scanner.Scan(input[:have], 1<<16)
	}
	l = new(field.List)
	if isResponse(input) {
		err = head.ParseResponse(input[:used], http.MethodGet, l)
	} else {
		err = head.ParseRequest(input[:used], l)
	}
	var data []byte
	for body := NewBody(head.Length); err == nil && !body.Ended(); {
		var skip int
		var piece []byte
		skip, piece, err = body.Next(input[used:have], &trailer)
		used, data = used+skip+len(piece), append(data, piece...)
		if len(piece) > 0 {
			body.Take(int64(len(piece)))
		} else if err == nil && !body.Ended() && !more() {
			err = body.EndOfStream()
		}
	}
	r = reading{
		Method: string(head.Method), Target: string(head.Target), Status: head.Status, Close: head.Close,
		Header: headerOf(l), Trailer: headerOf(&trailer), Body: string(data), Rest: len(input) - used,
	}
	if host := l.First(field.Host); host != nil && !isResponse(input) {
		r.Host = strings.ToLower(string(host.Value))
	}
	return r, head, l, err == nil
}

// readStandard is read by net/http. Its error is that of the head, and bodyErr that of the body.
func readStandard(input []byte) (r reading, err, bodyErr error) {
	source := bytes.NewReader(input)
	in := bufio.NewReaderSize(source, 1<<17)
	var body []byte
	if isResponse(input) {
		resp, err := http.ReadResponse(in, nil)
		if err != nil {
			return r, err, nil
		}
		body, bodyErr = io.ReadAll(resp.Body)
		r = reading{Status: resp.StatusCode, Header: resp.Header, Trailer: resp.Trailer, Close: resp.Close}
	} else {
		req, err := http.ReadRequest(in)
		if err != nil {
			return r, err, nil
		}
		body, bodyErr = io.ReadAll(req.Body)
		r = reading{
			Method: req.Method, Target: req.RequestURI, Host: strings.ToLower(req.Host),
			Header: req.Header, Trailer: req.Trailer, Close: req.Close,
		}
	}
	r.Header, r.Trailer = comparableFields(r.Header), comparableFields(r.Trailer)
	r.Body, r.Rest = string(body), in.Buffered()+source.Len()
	return r, nil, bodyErr
}

// stricterThere reports whether net/http refuses, for a reason that has nothing
// to do with framing, what a proxy must pass on.
func stricterThere(err error) bool {
	return slices.ContainsFunc([]string{`parse "`, "bad trailer key", "too much non-data"}, func(cause string) bool {
		return strings.Contains(err.Error(), cause)
	})
}

// check reports whether input was accepted, and fails unless net/http, a parser
// that is fed byte by byte, and one that is fed our own output read the same.
func check(t *testing.T, input []byte) (accepted bool) {
	ours, head, l, ok := read(input, len(input))
	dripped, _, _, drippedOK := read(input, 1)
	require.Equal(t, ok, drippedOK, "%q", input)
	if !ok {
		return false
	}
	require.Equal(t, ours, dripped, "%q", input)

	theirs, err, bodyErr := readStandard(input)
	for _, err := range []error{err, bodyErr} {
		if err != nil && stricterThere(err) {
			return true
		}
		require.NoError(t, err, "%q", input)
	}
	if ours.Method == http.MethodConnect || strings.Contains(ours.Host, "%") {
		theirs.Host = ours.Host // it takes the target's, unescaped
	}
	require.Equal(t, theirs, ours, "%q", input)

	if !isResponse(input) {
		out := AppendFields(AppendRequestLine(nil, ours.Method, head.Target), l, int64(len(ours.Body)))
		again, err, bodyErr := readStandard(append(append(out, "\r\n"...), ours.Body...))
		require.NoError(t, err)
		require.NoError(t, bodyErr)
		require.Equal(t, reading{Method: ours.Method, Target: ours.Target, Body: ours.Body}, reading{Method: again.Method, Target: again.Target, Body: again.Body, Rest: again.Rest})
	}
	return true
}

func FuzzAcceptedMessagesReadAsInNetHTTP(f *testing.F) {
	for _, sample := range samples {
		f.Add([]byte(sample))
	}
	f.Fuzz(func(t *testing.T, input []byte) { check(t, input) })
}

func TestMutatedMessagesReadAsInNetHTTP(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{
		"", " ", "\t", "\r", "\n", "\r\n", "\x00", ":", ";", ",", "\"", "0", "f", "-", "\xff",
		"Content-Length: 1\r\n", "Transfer-Encoding: chunked\r\n", "Connection: keep-alive\r\n", "Host: b\r\n",
	}
	accepted := 0
	const tries = 20000
	for i := range tries {
		input := []byte(samples[i%len(samples)])
		for range min(i/len(samples), 1+random.IntN(3)) {
			at := random.IntN(len(input))
			input = slices.Replace(input, at, at+random.IntN(2), []byte(pieces[random.IntN(len(pieces))])...)
		}
		ok := check(t, input)
		require.True(t, ok || i >= len(samples), "%q", input)
		if ok {
			accepted++
		}
	}
	require.Greater(t, accepted, tries/10)
}
