package proxy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	stdnet "net"
	"os"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

// maxProbeAnswer is how much of an answer a probe reads.
const maxProbeAnswer = 16 << 10

// A dialogue is what a probe does after connecting, in a form that can be compared.
// It is zero if that is nothing.
type dialogue struct {
	kind                        ProbeType
	method, path, host, service string
	statuses                    string // between spaces
	send, expect                string
	h2c                         bool   // the upstream speaks only HTTP/2, in clear text
	serverName                  string // if it speaks TLS
	trust                       digest
}

func (p *pool) dialogueWith(s *server) dialogue {
	h, e := p.HealthCheck.Probe, s.upstream.endpoint
	send, _ := parseHex(h.SendHex) // they have been checked
	expect, _ := parseHex(h.ExpectHex)
	d := dialogue{
		method: h.Method, path: h.Path, service: h.Service, statuses: strings.Join(h.ExpectStatus, " "),
		send: h.Send + send, expect: h.Expect + expect,
	}
	if config := p.tlsFor(s); config != nil {
		d.serverName, d.trust = config.ServerName, p.trust
	}
	if h.Type == ProbeTCP && d == (dialogue{}) {
		return d
	}
	d.kind = h.Type
	if h.Type != ProbeTCP {
		d.h2c = p.schemes[s.upstream] == "h2c"
		own := "localhost"
		if host, _, _ := strings.Cut(e.host, "%"); host != "" {
			own = stdnet.JoinHostPort(host, strconv.Itoa(int(e.port)))
		}
		d.host = cmp.Or(h.Host, p.UpstreamTLS.ServerName, own)
	}
	return d
}

// converse runs p once, on a core, where bytes that have arrived beat the timeout.
func (p *probe) converse(ctx context.Context, runtime *core.Runtime) error {
	cores := runtime.Cores()
	home := cores[hashOf(p.address)>>1%uint64(len(cores))]
	plain := p.dialogue == dialogue{}
	task := core.SpawnBackground(home, core.Timeout(p.timeout, core.Async(func(t *core.Task) (struct{}, error) {
		if p.network == "udp" {
			return struct{}{}, p.askUDP(t)
		}
		if plain || p.kind == ProbeTCP {
			return struct{}{}, p.askTCP(t)
		}
		return struct{}{}, p.askHTTP(t)
	})))
	_, err := future.BlockOn(ctx, task.Join())
	switch {
	case ctx.Err() != nil, errors.Is(err, core.ErrStopped):
		task.Abort()
		return context.Canceled
	case plain && errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("dial %s %s: %w", p.network, p.address, os.ErrDeadlineExceeded)
	case p.network == "udp" && errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("no answer to the check's datagram within %v: %w", p.timeout, os.ErrDeadlineExceeded)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("the %s check did not pass within %v: %w", p.kind, p.timeout, os.ErrDeadlineExceeded)
	}
	return err
}

// open connects, and sends any PROXY header.
func (p *probe) open(t *core.Task, _, _ string) (*net.Conn, error) {
	conn, err := net.Dial(p.network, p.address).Await(t)
	if err != nil {
		return nil, clarify(reactor.From(future.ContextOf(t)).World, placeOfIP(p.address).ip, err)
	}
	if header := p.sendProxy.header(addrPort(conn.LocalAddr()), addrPort(conn.RemoteAddr())); header != nil {
		if _, err := conn.Write(header).Await(t); err != nil {
			conn.Close()
			return nil, err
		}
	}
	return conn, nil
}

func (p *probe) askTCP(t *core.Task) error {
	conn, err := p.open(t, "", "")
	if err != nil {
		return err
	}
	defer conn.Close()
	if p.tls != nil {
		if err := secure(t, conn, p.tls, p.timeout); err != nil {
			return err
		}
	}
	if p.send != "" {
		if _, err := conn.Write([]byte(p.send)).Await(t); err != nil {
			return err
		}
	}
	return p.find(func(into []byte) (int, error) { return conn.Read(into).Await(t) })
}

// find reads until it has seen what is expected.
func (d *dialogue) find(read func([]byte) (int, error)) error {
	if d.expect == "" {
		return nil
	}
	answer, expect := make([]byte, 0, maxProbeAnswer), []byte(d.expect)
	for {
		n, err := read(answer[len(answer):cap(answer)])
		fresh := max(0, len(answer)-len(expect))
		answer = answer[:len(answer)+n]
		switch {
		case bytes.Contains(answer[fresh:], expect):
			return nil
		case errors.Is(err, io.EOF), len(answer) == cap(answer):
			return fmt.Errorf("the answer %.60q does not hold %.60q", answer, expect)
		case err != nil:
			return err
		}
	}
}

func (p *probe) askHTTP(t *core.Task) error {
	client := &web.Client{Dial: p.open, TLS: p.tls, ConnectTimeout: -1, ResponseTimeout: -1, BodyTimeout: -1}
	defer client.Close()
	scheme := "http"
	switch {
	case p.tls != nil:
		scheme = "https"
	case p.h2c, p.kind == ProbeGRPC:
		scheme = "h2c"
	}
	upstream, err := client.Upstream(scheme + "://upstream") // Dial knows where that is
	if err != nil {
		return err
	}
	request, err := p.request(upstream)
	if err != nil {
		return err
	}
	request.Header().Set("Host", p.host)
	request.Header().Set("User-Agent", "percore-health-check")
	response, err := client.Do(request).Await(t)
	if err != nil {
		return cmp.Or(errors.Unwrap(err), err) // without the made-up address
	}
	defer response.Close()
	if p.kind == ProbeGRPC {
		return judgeGRPC(t, response)
	}
	if !p.accepts(response.Status()) {
		return fmt.Errorf("%s %s got status %d, not %s", p.method, p.path, response.Status(), p.statuses)
	}
	if p.expect == "" {
		// Closing over unread bytes would be a reset, which servers log.
		if n := response.ContentLength(); n > 0 && n <= maxProbeAnswer {
			_, err = response.ReadAll(maxProbeAnswer).Await(t)
		}
		return err
	}
	return p.find(func(into []byte) (int, error) { return response.Read(into).Await(t) })
}

func (d *dialogue) request(upstream *web.Upstream) (web.Request, error) {
	if d.kind == ProbeHTTP {
		return upstream.NewRequest(d.method, d.path)
	}
	request, err := upstream.NewRequest("POST", "/grpc.health.v1.Health/Check")
	if err != nil {
		return request, err
	}
	var message []byte
	if d.service != "" {
		message = protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), d.service)
	}
	request.Header().Set("Content-Type", "application/grpc")
	request.Header().Set("TE", "trailers")
	request.SetBody(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...))
	return request, nil
}

func (d *dialogue) accepts(status int) bool {
	for text := range strings.FieldsSeq(d.statuses) {
		if first, last, _ := parseStatuses(text); first <= status && status <= last {
			return true
		}
	}
	return false
}

// judgeGRPC passes a HealthCheckResponse whose first field says SERVING.
func judgeGRPC(t *core.Task, response web.Response) error {
	const prefixLen, serving = 5, 1
	body, err := response.ReadAll(maxProbeAnswer).Await(t)
	if err != nil {
		return err
	}
	field := func(name string) string { return cmp.Or(response.Trailer().Get(name), response.Header().Get(name)) }
	switch code := field("grpc-status"); {
	case response.Status() != 200:
		return fmt.Errorf("the gRPC check got HTTP status %d", response.Status())
	case code != "0":
		return fmt.Errorf("the gRPC check got grpc-status %.10q: %.100q", code, field("grpc-message"))
	case len(body) < prefixLen || body[0] != 0:
		return errors.New("the gRPC check got no message that it can read")
	}
	var status uint64
	for message := body[prefixLen:]; len(message) > 0; {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return fmt.Errorf("the gRPC check's answer: %w", protowire.ParseError(size))
		}
		if number == 1 && kind == protowire.VarintType {
			status, _ = protowire.ConsumeVarint(message[protowire.SizeTag(number):])
		}
		message = message[size:]
	}
	if status != serving {
		return fmt.Errorf("the gRPC check got the status %d, not SERVING", status)
	}
	return nil
}
