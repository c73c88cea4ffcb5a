package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/textproto"
	"strings"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

// dropHopByHop removes the fields that concern only one connection.
func dropHopByHop(h http.Header) {
	for name := range strings.SplitSeq(strings.Join(h["Connection"], ","), ",") {
		// The next hop needs the length to find the end of the message.
		if name = strings.TrimSpace(name); !strings.EqualFold(name, "Content-Length") {
			h.Del(name)
		}
	}
	for _, name := range []string{
		"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
		"Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
	} {
		delete(h, name)
	}
}

// check refuses what http.ReadRequest leaves to its caller.
func check(req *http.Request) error {
	for name := range req.Header {
		if strings.Contains(name, " ") {
			return fmt.Errorf("a space in the field name %.32q", name)
		}
	}
	switch {
	case req.ProtoMajor != 1:
		return errors.New("only HTTP/1 is spoken here")
	case req.Host == "" && req.ProtoMinor > 0:
		return errors.New("the Host field is missing")
	}
	return nil
}

// outbound makes the upstream's request of a client's.
func outbound(req *http.Request, client *peer, upstream string) message {
	dropHopByHop(req.Header)
	req.Header.Set("Host", cmp.Or(req.Host, upstream))
	req.Header.Add("Via", fmt.Sprintf("1.%d httpproxy", req.ProtoMinor))
	req.Header.Set("X-Forwarded-For", client.conn.RemoteAddr().(*net.TCPAddr).IP.String())
	target := req.RequestURI
	if req.URL.IsAbs() {
		target = req.URL.RequestURI()
	}
	return message{
		start: req.Method + " " + target + " HTTP/1.1", header: req.Header,
		from: client, body: req.Body, chunked: req.ContentLength < 0, trailer: &req.Trailer,
	}
}

// inbound makes the client's response of the upstream's. An HTTP/1.0 client
// knows no chunks, and takes the end of the stream for the end of the body.
func inbound(resp *http.Response, up *peer) message {
	dropHopByHop(resp.Header)
	return message{
		start: statusLine(resp.StatusCode), header: resp.Header,
		from: up, body: resp.Body, trailer: &resp.Trailer,
		chunked: resp.Body != http.NoBody && resp.ContentLength < 0 && resp.Request.ProtoMinor > 0,
	}
}

func statusLine(code int) string { return fmt.Sprintf("HTTP/1.1 %d %s", code, http.StatusText(code)) }

func readResponse(t *core.Task, up *peer, req *http.Request) (*http.Response, error) {
	head, err := up.peekHead(t)
	if err != nil {
		return nil, err
	}
	resp, err := http.ReadResponse(up.r, req)
	switch {
	case err != nil:
		return nil, err
	case resp.StatusCode < 100 || resp.StatusCode == http.StatusSwitchingProtocols:
		return nil, fmt.Errorf("unexpected status %d", resp.StatusCode)
	case resp.Close:
		// The parser deletes a Connection field that says "close", and with it
		// the names of other fields to drop. They are still in the buffer.
		_, fields, _ := bytes.Cut(head, []byte("\n"))
		raw, _ := textproto.NewReader(bufio.NewReader(bytes.NewReader(fields))).ReadMIMEHeader()
		resp.Header["Connection"] = raw["Connection"]
	}
	return resp, nil
}
