package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/testkit/pattern"
	"github.com/percore/percore/net"
	"github.com/percore/percore/web"
)

// This file has the clients and the upstreams of TestSimulated.

const tcpPort, httpPort = ":7000", ":8000"

const overTCP, overHTTP1, overHTTP2 = "tcp", "http", "h2c"

// An ending says how an exchange is meant to end.
type ending string

const (
	complete     ending = ""
	upstreamCuts ending = "the upstream fails after its answer"
	clientLeaves ending = "the client leaves, and the upstream does not read"
	answersEarly ending = "the upstream answers without reading"
)

var errCut = &web.Error{Status: 500, Cause: errors.New("cut on purpose")}

// An exchange is one connection or request, as both of its ends know it.
type exchange struct {
	trial    *trial
	id       int
	protocol string
	method   string
	ending   ending
	after    time.Duration
	up, down int  // bytes in each direction
	chunked  bool // bodies have no stated length
	sendPace time.Duration
	readPace time.Duration

	arrivals int // at upstreams
	received int // by the client
	err      error
}

func (x *exchange) String() string {
	return fmt.Sprintf("exchange %d (%s %s, %d bytes up, %d down, %q)", x.id, x.protocol, x.method, x.up, x.down, x.ending)
}

func (r *trial) add(x *exchange) *exchange {
	x.trial, x.id = r, len(r.exchanges)
	r.exchanges = append(r.exchanges, x)
	return x
}

func (r *trial) plan() {
	size := func(label string) int { return oneOf(r.Sim, label, 1, 1, 0, 700, 700, 20_000, 20_000, 70_000) }
	x := r.add(&exchange{
		protocol: oneOf(r.Sim, "protocol", overTCP, overHTTP1, overHTTP2),
		ending:   oneOf(r.Sim, "ending", complete, complete, complete, upstreamCuts, clientLeaves, answersEarly),
		after:    r.moment("start"),
		up:       size("up"),
		down:     size("down"),
		chunked:  r.Choose("chunked", 2) == 1,
		sendPace: oneOf(r.Sim, "send pace", 0, 0, time.Second),
		readPace: oneOf(r.Sim, "read pace", 0, 0, time.Second),
	})
	if x.protocol != overTCP {
		x.method = oneOf(r.Sim, "method", "POST", "GET", "PUT")
	}
	if x.method == "GET" {
		x.up = 0
	}
}

// Each direction of each exchange has its own part of the pattern.
func (x *exchange) request() []byte { return pattern.At(2000*x.id, x.up) }
func (x *exchange) answer() []byte  { return pattern.At(2000*x.id+1000, x.down) }

// step is what a peer with a pace moves at a time.
const step = 8 << 10

func rest(task *core.Task, pace time.Duration) (err error) {
	if pace > 0 {
		_, err = core.Sleep(pace).Await(task)
	}
	return err
}

func send[F future.Awaitable[int]](task *core.Task, write func([]byte) F, p []byte, pace time.Duration) error {
	for pace > 0 && len(p) > step {
		if _, err := write(p[:step]).Await(task); err != nil {
			return err
		}
		if err := rest(task, pace); err != nil {
			return err
		}
		p = p[step:]
	}
	_, err := write(p).Await(task)
	return err
}

// receive reads to the end, and checks that it gets a prefix of want, or all of it
// if that end is clean.
func receive[F future.Awaitable[int]](x *exchange, task *core.Task, read func([]byte) F, want []byte, pace time.Duration) (got int, err error) {
	buf := make([]byte, min(len(want)+1, step))
	for paced := 0; ; {
		n, err := read(buf).Await(task)
		if n > len(want)-got || string(buf[:n]) != string(want[got:got+n]) {
			x.trial.Fatalf("%v: the %d bytes from %d are not those that were sent", x, n, got)
		}
		got += n
		if err == io.EOF && got < len(want) {
			x.trial.Fatalf("%v: a clean end after %d bytes of %d", x, got, len(want))
		} else if err == io.EOF {
			return got, nil
		}
		if err == nil && got-paced >= step {
			paced, err = got, rest(task, pace)
		}
		if err != nil {
			return got, err
		}
	}
}

// perform is the client's side.
func (x *exchange) perform(task *core.Task, client *web.Client) {
	r := x.trial
	_ = rest(task, x.after)
	r.Logf("begins %v", x)
	talk := core.Async(func(task *core.Task) (struct{}, error) {
		if x.protocol == overTCP {
			return struct{}{}, x.talkTCP(task)
		}
		return struct{}{}, x.talkHTTP(task, client)
	})
	if x.ending == clientLeaves {
		talk = core.Timeout(2*time.Second, talk)
	}
	_, x.err = talk.Await(task)
	r.Logf("ends exchange %d with %d bytes: %v", x.id, x.received, x.err)

	// A drain may turn away a client that has not reached an upstream.
	entitled := !r.harsh && (!r.draining || x.arrivals > 0)
	switch {
	case x.err == nil && (x.ending == upstreamCuts || x.ending == clientLeaves):
		r.Fatalf("%v ended cleanly", x)
	case !entitled || x.ending == clientLeaves:
	case x.crossedAnIdleClose():
	case x.ending == upstreamCuts && x.protocol == overTCP && x.received < x.down:
		r.Fatalf("%v lost what the upstream had delivered, after %d bytes: %v", x, x.received, x.err)
	case x.ending != upstreamCuts && x.err != nil:
		r.Fatalf("%v failed after %d bytes, with no fault to excuse it: %v", x, x.received, x.err)
	}
}

const upstreamIdleTimeout = 75 * time.Second

// crossedAnIdleClose reports whether x has met the one loss that pauses can cause.
// A proxy that is stopped after it has chosen a kept connection may find that the
// upstream has closed it meanwhile, and can repeat neither a POST nor a large body.
func (x *exchange) crossedAnIdleClose() bool {
	repeatable := x.method != "POST" && x.up <= 64<<10
	return !repeatable && x.arrivals == 0 && x.err == statusError(502) && time.Since(x.trial.began) >= upstreamIdleTimeout
}

type statusError int

func (e statusError) Error() string { return fmt.Sprint("status ", int(e)) }

func (x *exchange) talkTCP(task *core.Task) error {
	conn, err := net.Dial("tcp", "proxy"+tcpPort).Await(task)
	if err != nil {
		return err
	}
	return duplex(task, conn, func(task *core.Task) error {
		if _, err := conn.Write([]byte{byte(x.id)}).Await(task); err != nil {
			return err
		}
		if err := send(task, conn.Write, x.request(), x.sendPace); err != nil {
			return err
		}
		_, err := conn.CloseWrite().Await(task)
		return err
	}, func(task *core.Task) (err error) {
		x.received, err = receive(x, task, conn.Read, x.answer(), x.readPace)
		return err
	})
}

// duplex writes and reads at once. It closes conn if both succeed, and else resets it.
func duplex(task *core.Task, conn *net.Conn, write, read func(*core.Task) error) error {
	writer := task.Go(write)
	err := read(task)
	if err == nil {
		_, err = writer.Join().Await(task)
	}
	if err != nil {
		_ = conn.Reset()
		writer.Abort()
		return err
	}
	return conn.Close()
}

func (x *exchange) talkHTTP(task *core.Task, client *web.Client) error {
	upstream, err := client.Upstream(x.protocol + "://proxy" + httpPort)
	require.NoError(x.trial, err)
	request, err := upstream.NewRequest(x.method, "/"+strconv.Itoa(x.id))
	require.NoError(x.trial, err)
	if left := x.request(); x.up > 0 && !x.chunked && x.sendPace == 0 {
		request.SetBody(left)
	} else if x.up > 0 {
		length := int64(x.up)
		if x.chunked {
			length = -1
		}
		request.SetBodyFunc(length, func(task *core.Task, p []byte) (int, error) {
			if len(left) == 0 {
				return 0, io.EOF
			}
			if err := rest(task, x.sendPace); err != nil {
				return 0, err
			}
			n := copy(p[:min(len(p), step)], left)
			left = left[n:]
			return n, nil
		})
	}
	response, err := client.Do(request).Await(task)
	if err != nil {
		return err
	}
	defer response.Close()
	if status := response.Status(); status != 200 {
		return statusError(status)
	}
	require.Equal(x.trial, strconv.Itoa(x.id), response.Header().Get("Exchange"), "the answer is another's")
	x.received, err = receive(x, task, response.Read, x.answer(), x.readPace)
	return err
}

// upstream is the main function of a server.
func (r *trial) upstream(ctx context.Context) error {
	server := &web.Server{
		Handler: web.HandlerFunc(r.serveHTTP), Logger: slog.New(tracingHandler{r.Sim}),
		HeadTimeout: time.Hour, BodyTimeout: time.Hour, IdleTimeout: upstreamIdleTimeout,
	}
	return core.Run(ctx, core.Config{}, func(task *core.Task) error {
		ln, err := net.Listen(task, "tcp", httpPort)
		if err != nil {
			return err
		}
		task.Go(func(task *core.Task) error { return server.Serve(task, ln) })
		return net.Serve(task, "tcp", tcpPort, r.serveTCP)
	})
}

// arrive notes that an exchange has reached an upstream.
func (r *trial) arrive(id int) *exchange {
	require.Less(r, id, len(r.exchanges))
	x := r.exchanges[id]
	x.arrivals++
	if x.arrivals > 1 && x.method != "GET" && x.method != "PUT" {
		r.Fatalf("%v has reached the upstreams twice", x)
	}
	return x
}

func (r *trial) serveTCP(task *core.Task, conn *net.Conn) error {
	r.handlers++
	defer func() { r.handlers-- }()
	var id [1]byte
	if _, err := conn.Read(id[:]).Await(task); err != nil {
		return nil // a probe, or a client that has failed
	}
	x := r.arrive(int(id[0]))
	read := func(task *core.Task) error {
		_, err := receive(x, task, conn.Read, x.request(), 0)
		return err
	}
	write := func(task *core.Task) error { return send(task, conn.Write, x.answer(), 0) }
	switch x.ending {
	case clientLeaves:
		_, err := conn.Broken().Await(task)
		return err
	case answersEarly:
		return duplex(task, conn, func(task *core.Task) error {
			if err := write(task); err != nil {
				return err
			}
			_, err := conn.CloseWrite().Await(task)
			return err
		}, read)
	}
	if err := read(task); err != nil {
		return err
	}
	if err := write(task); err != nil || x.ending == complete {
		return err
	}
	for pause := time.Millisecond; undelivered(task, conn) > 0; pause = min(2*pause, 10*time.Second) {
		if err := rest(task, pause); err != nil {
			return err
		}
	}
	return conn.Reset()
}

func undelivered(task *core.Task, conn *net.Conn) (n int) {
	raw, _ := conn.SyscallConn()
	_ = raw.Control(func(fd uintptr) { n = reactor.From(future.ContextOf(task)).World.Undelivered(int(fd)) })
	return n
}

func (r *trial) serveHTTP(task *core.Task, w web.ResponseWriter, request web.Request) error {
	r.handlers++
	defer func() { r.handlers-- }()
	id, err := strconv.Atoi(request.Path()[1:])
	if err != nil {
		return nil // a probe
	}
	x := r.arrive(id)
	if x.ending != answersEarly {
		if _, err := receive(x, task, request.Read, x.request(), 0); err != nil {
			return &web.Error{Status: 400, Cause: err}
		}
	}
	if x.ending == clientLeaves { // which cancels the handler
		return rest(task, 24*time.Hour)
	}
	w.Header().Set("Exchange", strconv.Itoa(id))
	if !x.chunked && x.ending == upstreamCuts {
		w.Header().Set("Content-Length", strconv.Itoa(x.down+1))
	} else if !x.chunked {
		w.Header().Set("Content-Length", strconv.Itoa(x.down))
	}
	if err := send(task, w.Write, x.answer(), 0); err != nil || x.ending != upstreamCuts {
		return err
	}
	_, _ = w.Flush().Await(task)
	return errCut
}
