package faultdriver_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

// A conversation is a stream each way between two ends, through up to two
// relays. It runs to its end, or is cut at a random point.
type conversation struct {
	random *rand.Rand
	ends   [2]*net.Conn
	relays []*core.JoinHandle[net.Relayed]
	// hasUnix says that a hop cannot carry a reset.
	hasUnix bool

	untilCut int // bytes; negative for never
	wasCut   bool
	// closedCleanly is the end that was cut by Close, if any.
	closedCleanly *net.Conn
}

func (c *conversation) run(task *core.Task) (none struct{}, err error) {
	if err := c.connect(task); err != nil {
		return none, err
	}
	defer c.close()
	streams := [2]*stream{c.newStream(c.ends[0], c.ends[1]), c.newStream(c.ends[1], c.ends[0])}
	c.untilCut = -1
	if c.random.IntN(2) == 0 {
		c.untilCut = c.random.IntN(1 + streams[0].size + streams[1].size)
	}
	var halves []future.Branch
	for _, s := range streams {
		halves = append(halves, future.Case(task.Go(s.write).Join()), future.Case(task.Go(s.read).Join()))
	}
	if _, err := future.TryJoin(halves...).Await(task); err != nil {
		return none, fmt.Errorf("%w, with %v and %v", err, streams[0], streams[1])
	}
	if err := errors.Join(streams[0].verdict(), streams[1].verdict()); err != nil {
		return none, err
	}
	c.close()
	want := net.Relayed{AToB: int64(streams[0].size), BToA: int64(streams[1].size)}
	for _, relay := range c.relays {
		if got, err := relay.Join().Await(task); !c.wasCut && (err != nil || got != want) {
			return none, errors.Join(fmt.Errorf("relayed %v, want %v", got, want), err)
		}
	}
	return none, nil
}

func (c *conversation) close() { _, _ = c.ends[0].Close(), c.ends[1].Close() }

func (c *conversation) connect(task *core.Task) (err error) {
	c.ends[0], c.ends[1], err = c.hop(task)
	if err != nil {
		return err
	}
	for range c.random.IntN(3) {
		near, far, err := c.hop(task)
		if err != nil {
			return err
		}
		c.relays = append(c.relays, core.Spawn(task, net.Relay(c.ends[1], near)))
		c.ends[1] = far
	}
	return nil
}

var unixNames atomic.Int64

func (c *conversation) hop(task *core.Task) (near, far *net.Conn, err error) {
	network, address := "tcp", "127.0.0.1:0"
	if c.random.IntN(5) == 0 {
		c.hasUnix = true
		network, address = "unix", fmt.Sprintf("@percore-faults-%d-%d", os.Getpid(), unixNames.Add(1))
	}
	ln, err := net.Listen(task, network, address)
	if err != nil {
		return nil, nil, err
	}
	defer ln.Close()
	near, err = net.Dial(network, ln.Addr().String()).Await(task)
	if err != nil {
		return nil, nil, err
	}
	for far == nil {
		far, err = interrupt(task, c.random, ln.Accept(), nil)
		if err != nil && err != errInterrupted {
			return nil, nil, err
		}
	}
	if c.random.IntN(2) == 0 { // so that sends wait
		err = errors.Join(near.SetWriteBuffer(64<<10), far.SetWriteBuffer(64<<10))
	}
	return near, far, err
}

// received counts n bytes towards the cut.
func (c *conversation) received(n int) {
	if c.untilCut < 0 {
		return
	}
	c.untilCut -= n
	if c.untilCut >= 0 {
		return
	}
	c.wasCut = true
	switch end, how := c.ends[c.random.IntN(2)], c.random.IntN(3); {
	case how == 0 && len(c.relays) > 0:
		c.relays[c.random.IntN(len(c.relays))].Abort()
	case how == 1:
		c.closedCleanly = end
		_ = end.Close()
	default:
		_ = end.Reset()
	}
}

var errInterrupted = errors.New("interrupted")

// interrupt awaits f, mostly in a race with a timeout, a deadline or an abort.
func interrupt[T any](task *core.Task, random *rand.Rand, f future.Future[T], setDeadline func(time.Time) error) (value T, err error) {
	delay := time.Duration(random.IntN(1 << random.IntN(19)))
	switch how := random.IntN(4); {
	case how == 0:
		value, err = core.Timeout(delay, f).Await(task)
	case how == 1:
		child := task.Go(func(task *core.Task) error {
			value, err = future.Await(task, f)
			return nil
		})
		for range random.IntN(4) {
			_, _ = future.Yield().Await(task)
		}
		child.Abort()
		if _, failure := child.Join().Await(task); failure != nil {
			return value, failure
		}
	case how == 2 && setDeadline != nil:
		_ = setDeadline(time.Now().Add(delay)) // on a closed socket, f fails too
		value, err = future.Await(task, f)
		_ = setDeadline(time.Time{})
	default:
		return future.Await(task, f)
	}
	if (errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.Canceled)) && task.Context().Err() == nil {
		err = errInterrupted
	}
	return value, err
}
