// Package load is the benchmark's load generator. It runs on percore, or for the
// plainest loads on a bare ring. It checks every byte that comes back, and in an
// open loop times each request from when it was due, so that a stall counts
// against all the requests it delayed.
package load

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

const (
	// connectTimeout limits one connect with its handshake.
	connectTimeout = 10 * time.Second
	// patience is how long after the end of a round replies are waited for.
	patience = time.Second
)

// A Round is one application of a load to one server.
type Round struct {
	result.Load
	Address          string
	Warmup, Duration time.Duration
	// Mark, if not nil, is called on the first core as the timed part begins,
	// and again as it ends.
	Mark func()
	// Lean, if not nil, applies the load in place of the runtime's tasks.
	Lean *Lean

	unfinished *atomic.Int32 // Lean's cores that still await replies
}

func (r *Round) reconnects() bool { return r.Workload == result.Churn || r.Reconnect }

// Run connects, applies the load from every core of rt, and disconnects. Failed
// requests are counted, and the first one's cause is returned as trouble. An
// error means that the round could not be run at all.
func (r Round) Run(ctx context.Context, rt *core.Runtime) (measured result.Round, trouble, err error) {
	cores := rt.Cores()
	r.unfinished = new(atomic.Int32)
	r.unfinished.Store(int32(len(cores)))
	shards := make([]*shard, len(cores))
	for i := range shards {
		shards[i] = &shard{round: &r, first: i, step: len(cores), latency: result.NewRecorder()}
	}
	each := func(ctx context.Context, body func(*shard, *core.Task) error) (err error) {
		var handles []*core.JoinHandle[struct{}]
		for i, c := range cores {
			handles = append(handles, c.Go(func(t *core.Task) error { return body(shards[i], t) }))
		}
		for _, h := range handles {
			stop := context.AfterFunc(ctx, h.Abort)
			_, failure := future.BlockOn(context.Background(), h.Join())
			stop()
			err = cmp.Or(err, failure)
		}
		return cmp.Or(ctx.Err(), err)
	}
	defer each(context.Background(), (*shard).disconnect) //nolint:errcheck // it cannot fail
	if err := each(ctx, (*shard).connect); err != nil {
		return measured, nil, fmt.Errorf("connect to %s: %w", r.Address, err)
	}
	start := time.Now()
	if err := each(ctx, func(s *shard, t *core.Task) error { return s.drive(ctx, t, start) }); err != nil {
		return measured, nil, err
	}
	measured.Duration = r.Duration
	for _, s := range shards {
		measured.Requests += s.requests
		measured.Errors += s.errors
		measured.LoadCPU += s.busy
		trouble = cmp.Or(trouble, s.trouble)
		if s != shards[0] {
			shards[0].latency.Merge(s.latency)
		}
	}
	measured.Bytes = measured.Requests * int64(r.MessageSize)
	measured.Latency, err = shards[0].latency.Histogram()
	return measured, trouble, err
}

// A shard is one core's part of a round: the connections first, first+step, and so on.
type shard struct {
	round       *Round
	first, step int
	conns       []*net.Conn // the active ones, then the idle ones

	home *reactor.Reactor
	// By home's clock, the load starts, the timed part begins, and both end.
	start, begin, end int64

	latency          *result.Recorder
	requests, errors int64
	trouble          error
	busy             time.Duration
}

// share returns how many of n connections are s's.
func (s *shard) share(n int) int { return (n - s.first + s.step - 1) / s.step }

func (s *shard) connect(t *core.Task) error {
	n := s.share(s.round.IdleConnections)
	switch r := s.round; {
	case r.reconnects() && r.Lean != nil:
		n++ // from which it learns the address
	case !r.reconnects() && r.Workload != result.UDP:
		n += s.share(r.Connections)
	}
	for range n {
		conn, err := core.Timeout(connectTimeout, core.Async(s.dial)).Await(t)
		if err != nil {
			return err
		}
		s.conns = append(s.conns, conn)
	}
	return nil
}

// The server's certificate is made up for the run, and nothing secret is sent.
var tlsConfig = &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS13}

func (s *shard) dial(t *core.Task) (*net.Conn, error) {
	conn, err := net.Dial("tcp", s.round.Address).Await(t)
	if err == nil && (s.round.Workload == result.TLS || s.round.HTTPS) {
		_, err = tlsconn.Client(conn, tlsConfig).Await(t)
	}
	return conn, err
}

// disconnect resets, since ports in TIME-WAIT would slow the rounds to come.
func (s *shard) disconnect(*core.Task) error {
	for _, conn := range s.conns {
		_ = conn.Reset()
	}
	return nil
}

func (s *shard) drive(ctx context.Context, t *core.Task, start time.Time) error {
	r := s.round
	s.home = reactor.From(future.ContextOf(t))
	s.start = s.home.At(start)
	s.begin, s.end = s.start+int64(r.Warmup), s.start+int64(r.Warmup+r.Duration)
	if r.Lean != nil {
		return r.Lean.drive(ctx, s)
	}
	var clients []*core.JoinHandle[struct{}]
	for i := range s.share(r.Connections) {
		clients = append(clients, core.Spawn(t, s.client(i)))
	}
	busy := func(at time.Duration) time.Duration {
		_, _ = core.SleepUntil(start.Add(at)).Await(t) // an abort is seen by Run
		return s.mark() - t.Core().Runtime().Stats().Cores[s.first].Spinning
	}
	before := busy(r.Warmup)
	s.busy = max(busy(r.Warmup+r.Duration)-before, 0)

	giveUp := time.Now().Add(patience)
	var failure error
	for _, h := range clients {
		_, err := core.Timeout(time.Until(giveUp), h.Join()).Await(t)
		if !h.Finished() {
			h.Abort()
			_, err = core.Shield(patience, h.Join()).Await(t)
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

// mark notes an end of the timed part, and returns the CPU time of s's thread.
func (s *shard) mark() time.Duration {
	if s.first == 0 && s.round.Mark != nil {
		s.round.Mark()
	}
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // every thread has this clock
	return time.Duration(used.Nano())
}

// client returns the future of s's i-th active connection. It ends without an
// error, having counted those it met.
func (s *shard) client(i int) future.Future[struct{}] {
	index := s.first + i*s.step
	plan := schedule{shard: s, index: index}
	switch w := s.round.Workload; {
	case s.round.reconnects():
		return plan.repeat(s.churn(index))
	case w.IsHTTP():
		return plan.repeat(s.keepAlive(s.conns[i], index))
	case w == result.UDP:
		return s.datagrams(plan)
	case w == result.FileIO:
		return plan.repeat(s.readFile(s.conns[i], index))
	}
	return newPipeline(plan, s.conns[i])
}

// answered records a verified reply to the request that was due at the given time.
func (s *shard) answered(due, now int64) {
	if now < s.begin {
		return
	}
	s.latency.Record(time.Duration(now - due))
	if now < s.end {
		s.requests++
	}
}

var (
	errCorrupt = errors.New("the reply differs from what was expected")
	errSilent  = errors.New("the server stopped answering")
)

func (s *shard) failed(err error) {
	s.errors++
	s.trouble = cmp.Or(s.trouble, err)
}
