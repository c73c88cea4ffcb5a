package h1

import (
	"net/http"
	"strconv"

	"github.com/percore/percore/web/internal/field"
)

// StatusPrefix is how every response that is written here begins.
const StatusPrefix = "HTTP/1.1 "

// AppendRequestLine appends the first line of a request.
func AppendRequestLine(p []byte, method string, target []byte) []byte {
	p = append(append(p, method...), ' ')
	return append(append(p, target...), " HTTP/1.1\r\n"...)
}

// AppendStatus appends what follows StatusPrefix in the first line of a
// response. A nil reason stands for the usual one.
func AppendStatus(p []byte, status int, reason []byte) []byte {
	p = append(p, byte('0'+status/100), byte('0'+status/10%10), byte('0'+status%10), ' ')
	if reason == nil {
		p = append(p, http.StatusText(status)...)
	}
	return append(append(p, reason...), '\r', '\n')
}

// AppendFields appends the fields of l that may travel. The framing is never
// taken from them: length is stated, in the place of l's own Content-Length if
// it has one, unless it is negative.
func AppendFields(p []byte, l *field.List, length int64) []byte {
	for i := range l.Fields {
		switch f := &l.Fields[i]; {
		case f.Hop, f.Kind == field.TransferEncoding, f.Kind == field.Connection:
		case f.Kind != field.ContentLength:
			p = AppendField(p, f.Name, f.Value)
		case length >= 0:
			p = appendLength(append(p, f.Name...), length)
			length = -1
		}
	}
	if length >= 0 {
		p = appendLength(append(p, "Content-Length"...), length)
	}
	return p
}

// AppendField appends one field, whose name and value are valid.
func AppendField[N, V field.Text](p []byte, name N, value V) []byte {
	p = append(append(p, name...), ':', ' ')
	return append(append(p, value...), '\r', '\n')
}

func appendLength(p []byte, length int64) []byte {
	p = strconv.AppendInt(append(p, ':', ' '), length, 10)
	return append(p, '\r', '\n')
}

// AppendChunk appends data, which is not empty, as one chunk.
func AppendChunk(p, data []byte) []byte {
	p = append(strconv.AppendInt(p, int64(len(data)), 16), '\r', '\n')
	return append(append(p, data...), '\r', '\n')
}

// AppendLastChunk appends the end of a chunked body.
func AppendLastChunk(p []byte, trailer *field.List) []byte {
	p = AppendFields(append(p, "0\r\n"...), trailer, -1)
	return append(p, '\r', '\n')
}
