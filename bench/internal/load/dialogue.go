package load

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/percore/percore/bench/internal/payload"
	"github.com/percore/percore/bench/internal/result"
)

// A dialogue makes one connection's requests, one at a time, and checks the
// replies. It does no I/O.
type dialogue struct {
	size   int
	serial int64  // of the request in flight; connections start far apart
	owed   []byte // the part of its echo or body that has yet to come

	// These are for HTTP.
	request, path []byte // path lies within request, and is nil for a large body
	inHead        bool
	head          []byte // as much as has come, if it comes in pieces
}

const (
	plainFields = "Host: localhost\r\nUser-Agent: percore-bench\r\nAccept: */*\r\n"
	// browserFields make a head of about 700 bytes with a path of 128.
	browserFields = "Host: localhost\r\n" +
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0\r\n" +
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8\r\n" +
		"Accept-Language: en-US,en;q=0.5\r\n" +
		"Accept-Encoding: gzip, deflate, br, zstd\r\n" +
		"Referer: https://localhost/catalogue/\r\n" +
		"Connection: keep-alive\r\n" +
		"Cookie: session=5f0c1e7a9b3d4c6e8a2f1b0d7c9e3a54; theme=light; consent=necessary\r\n" +
		"Upgrade-Insecure-Requests: 1\r\n" +
		"Sec-Fetch-Dest: document\r\n" +
		"Sec-Fetch-Mode: navigate\r\n" +
		"Sec-Fetch-Site: same-origin\r\n" +
		"Sec-Fetch-User: ?1\r\n" +
		"Priority: u=0, i\r\n"

	maxHead = 16 << 10
)

var endOfHead = []byte("\r\n\r\n")

func newDialogue(l result.Load, index int) dialogue {
	d := dialogue{size: l.MessageSize, serial: origin(index)}
	if !l.Workload.IsHTTP() {
		return d
	}
	path, fields := payload.LargePath, plainFields
	if l.Browser {
		fields = browserFields
	}
	if d.size <= payload.MaxPath {
		path = "/" + strings.Repeat("z", d.size-1)
	}
	d.request = fmt.Appendf(nil, "GET %s HTTP/1.1\r\n%s\r\n", path, fields)
	if d.size <= payload.MaxPath {
		d.serial = int64(index) << 28
		d.path = d.request[len("GET "):][:d.size]
	}
	return d
}

// next returns a new request, which is valid until the following call.
func (d *dialogue) next() []byte {
	d.serial++
	if d.request == nil {
		d.owed = payload.At(d.serial, d.size)
		return d.owed
	}
	d.inHead = true
	d.head = d.head[:0]
	if d.path == nil {
		d.owed = payload.At(0, d.size)
		return d.request
	}
	const digits = 12
	name := d.path[1:]
	for i := range min(len(name), digits) {
		name[i] = 'a' + byte(d.serial>>(4*i)&15)
	}
	d.owed = d.path
	return d.request
}

// received checks the next bytes of the reply, and reports whether it is whole.
func (d *dialogue) received(data []byte) (whole bool, err error) {
	if d.inHead {
		data, err = d.skipHead(data)
		if err != nil {
			return false, err
		}
	}
	if !bytes.HasPrefix(d.owed, data) {
		return false, errCorrupt
	}
	d.owed = d.owed[len(data):]
	return len(d.owed) == 0, nil
}

// skipHead returns the part of data that follows the response's head.
func (d *dialogue) skipHead(data []byte) (body []byte, err error) {
	if len(d.head) > 0 {
		d.head = append(d.head, data...)
		data = d.head
	}
	head, body, ended := bytes.Cut(data, endOfHead)
	switch {
	case !ended && len(data) > maxHead:
		return nil, fmt.Errorf("the response's head is longer than %d bytes", maxHead)
	case !ended:
		d.head = append(d.head[:0], data...)
		return nil, nil
	case !bytes.HasPrefix(head, []byte("HTTP/1.1 200")):
		status, _, _ := bytes.Cut(head, []byte("\r\n"))
		return nil, fmt.Errorf("the response begins %.60q: want HTTP/1.1 200", status)
	}
	d.inHead = false
	return body, nil
}
