package main

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
)

const (
	maxArgs    = 1024
	maxPayload = 1 << 20 // the bytes of one request's arguments together
	maxLine    = 4 << 10 // an inline request, or the header of an argument
)

var (
	errPartial = errors.New("the request has not all arrived")
	crlf       = []byte("\r\n")
)

// parse splits the first request off in. That is an array of bulk strings, or a
// line of words as typed into telnet.
func parse(in []byte) (args [][]byte, rest []byte, err error) {
	if !bytes.HasPrefix(in, []byte("*")) {
		line, rest, err := cutLine(in)
		return bytes.Fields(line), rest, err
	}
	count, in, err := cutLength(in, '*', maxArgs)
	if err != nil {
		return nil, nil, err
	}
	for room := maxPayload; len(args) < count; {
		var size int
		size, in, err = cutLength(in, '$', room)
		switch {
		case err != nil:
			return nil, nil, err
		case len(in) < size+len(crlf):
			return nil, nil, errPartial
		case !bytes.HasPrefix(in[size:], crlf):
			return nil, nil, errors.New("an argument is longer than its header says")
		}
		args, in, room = append(args, in[:size]), in[size+len(crlf):], room-size
	}
	return args, in, nil
}

func cutLine(in []byte) (line, rest []byte, err error) {
	line, rest, whole := bytes.Cut(in, []byte("\n"))
	switch {
	case len(line) > maxLine:
		return nil, nil, fmt.Errorf("a line is longer than %d bytes", maxLine)
	case !whole:
		return nil, nil, errPartial
	}
	return bytes.TrimSuffix(line, []byte("\r")), rest, nil
}

// cutLength splits off a header such as "$5".
func cutLength(in []byte, kind byte, limit int) (n int, rest []byte, err error) {
	line, rest, err := cutLine(in)
	if err != nil {
		return 0, nil, err
	}
	digits, ok := bytes.CutPrefix(line, []byte{kind})
	n, err = strconv.Atoi(string(digits))
	switch {
	case !ok || err != nil || n < 0:
		return 0, nil, fmt.Errorf("expected %c and a length, not %.32q", kind, line)
	case n > limit:
		return 0, nil, fmt.Errorf("a request may have at most %d arguments and %d bytes", maxArgs, maxPayload)
	}
	return n, rest, nil
}

func appendBulk(out []byte, s string) []byte {
	out = strconv.AppendInt(append(out, '$'), int64(len(s)), 10)
	return append(append(append(out, crlf...), s...), crlf...)
}
