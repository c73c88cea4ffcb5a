package tlsconn_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/testkit/contract"
	"github.com/percore/percore/net"
)

// echo has the peer send back all that it receives, and then end its stream.
func (p pair) echo(task *core.Task) *core.JoinHandle[struct{}] {
	return aside(task, func() error {
		_, err := io.Copy(p.peer, p.peer)
		return errors.Join(err, p.peer.CloseWrite())
	})
}

// expect has the peer read to a clean end of the stream, and compare.
func (p pair) expect(task *core.Task, want []byte) *core.JoinHandle[struct{}] {
	return aside(task, func() error {
		got, err := io.ReadAll(p.peer)
		if err == nil && !bytes.Equal(got, want) {
			err = errors.New("the peer received other bytes than were counted")
		}
		return err
	})
}

func TestTwoTasksReadAndWriteAtOnce(t *testing.T) {
	data := noise(1 << 20)
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		p := s.connect(t, task)
		defer p.conn.Close()
		peer := p.echo(task)
		writer := task.Go(func(task *core.Task) error {
			parts := append(slices.Collect(slices.Chunk(data[:50_000], 777)), nil, data[50_000:])
			n, err := p.conn.WriteVector(parts).Await(task)
			assert.Equal(t, len(data), n)
			_, closeErr := p.conn.CloseWrite().Await(task)
			return errors.Join(err, closeErr)
		})
		got, err := io.ReadAll(p.conn.Std(task))
		require.NoError(t, err)
		assert.True(t, bytes.Equal(data, got))
		join(t, task, writer)
		join(t, task, peer)
	})
}

// impatiently polls f once, and then cancels it.
func impatiently(task *core.Task, f future.Future[int]) (int, error) {
	outcome := future.Case(f)
	_, _ = future.Select(outcome, future.Case(future.Ready(0, nil))).Await(task)
	_, _ = future.Yield().Await(task)
	return outcome.Value, outcome.Err
}

func TestCancellationLosesNoByte(t *testing.T) {
	data := noise(512 << 10)
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		p := s.connect(t, task)
		defer p.conn.Close()
		peer := p.echo(task)
		random := rand.New(rand.NewPCG(1, 2))
		var got []byte
		buf := make([]byte, 40_000)
		for unsent, cancelled := data, 0; len(got) < len(data) || cancelled == 0; {
			n, writeErr := impatiently(task, p.conn.Write(unsent[:min(len(unsent), random.IntN(100_000))]))
			unsent = unsent[n:]
			n, readErr := impatiently(task, p.conn.Read(buf[:random.IntN(len(buf))]))
			got = append(got, buf[:n]...)
			for _, err := range []error{writeErr, readErr} {
				if err != nil {
					require.Equal(t, context.Canceled, err)
					cancelled++
				}
			}
		}
		assert.True(t, bytes.Equal(data, got))
		_, err := p.conn.CloseWrite().Await(task)
		require.NoError(t, err)
		join(t, task, peer)
	})
}

func TestCancelledWriteIsDeliveredAfterClose(t *testing.T) {
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		p := s.connect(t, task)
		counted := clog(t, task, p.conn)
		require.NoError(t, p.conn.Close())
		join(t, task, p.expect(task, counted))
	})
}

func TestCancelledWriteIsDeliveredWithNoFurtherCall(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		p := newSetup(tls.VersionTLS13, false).connect(t, task)
		defer p.conn.Close()
		got := make([]byte, len(clog(t, task, p.conn)))
		join(t, task, aside(task, func() error { _, err := io.ReadFull(p.peer, got); return err }))
	})
}

func TestCloseResetsAPeerThatNeverReads(t *testing.T) {
	contract.RunConfig(t, core.Config{PauseClock: true}, func(t *testing.T, task *core.Task) {
		client, server := securePair(t, task, "tcp", "127.0.0.1:0")
		defer client.Close()
		require.NoError(t, client.SetReadBuffer(4096))
		_, err := core.Timeout(time.Second, server.Write(make([]byte, 8<<20))).Await(task)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.NoError(t, server.SetWriteBuffer(1)) // late acknowledgements must not make room
		require.NoError(t, server.Close())
		_, _ = core.Sleep(time.Minute).Await(task)
		_, err = io.Copy(io.Discard, client.Std(task))
		assert.ErrorIs(t, err, syscall.ECONNRESET)
	})
}

func TestReadingGoesOnAfterCloseWrite(t *testing.T) {
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		p := s.connect(t, task)
		defer p.conn.Close()
		_, err := p.conn.CloseWrite().Await(task)
		require.NoError(t, err)
		_, err = p.conn.Write([]byte("late")).Await(task)
		assert.ErrorIs(t, err, syscall.EPIPE)
		join(t, task, p.expect(task, nil))
		_, _ = io.WriteString(p.peer, "answer") //percore:ok the peer is the standard library's, and needs no core
		require.NoError(t, p.peer.Close())
		got, err := io.ReadAll(p.conn.Std(task))
		require.NoError(t, err)
		assert.Equal(t, "answer", string(got))
	})
}

func TestEndWithoutCloseNotify(t *testing.T) {
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		for tail, want := range map[string]error{"": io.EOF, "\x17\x03": io.ErrUnexpectedEOF, "\x17\x03\x03\x00\x20abc": io.ErrUnexpectedEOF} {
			p := s.connect(t, task)
			_, _ = io.WriteString(p.peer, "whole") //percore:ok the peer is the standard library's, and needs no core
			_, _ = io.WriteString(p.raw, tail)     //percore:ok the peer is the standard library's, and needs no core
			require.NoError(t, p.raw.CloseWrite())
			buf := make([]byte, 100)
			n, err := p.conn.Read(buf).Await(task)
			require.NoError(t, err)
			assert.Equal(t, "whole", string(buf[:n]))
			_, err = p.conn.Read(buf).Await(task)
			assert.Equal(t, want, err)
			p.conn.Close()
		}
	})
}

func TestCorruptRecordIsAnErrorAtBothEnds(t *testing.T) {
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		p := s.connect(t, task)
		defer p.conn.Close()
		_, _ = p.raw.Write(append([]byte{23, 3, 3, 0, 40}, noise(40)...)) //percore:ok the peer is the standard library's, and needs no core
		_, err := p.conn.Peek(1).Await(task)
		assert.ErrorContains(t, err, "bad record MAC")
		_, err = p.expect(task, nil).Join().Await(task)
		assert.ErrorContains(t, err, "bad record MAC")
	})
}

func TestBrokenStreamNeverLooksComplete(t *testing.T) {
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		for name, end := range map[string]func(*net.Conn){
			"reset":        func(c *net.Conn) { _, _ = c.ReadFull(make([]byte, 2)).Await(task); _ = c.Reset() },
			"peeked bytes": func(c *net.Conn) { _, _ = c.Peek(2).Await(task); c.Close() },
			"unread bytes": func(c *net.Conn) { _, _ = c.Read(make([]byte, 1)).Await(task); c.Close() },
		} {
			p := s.connect(t, task)
			_, _ = io.WriteString(p.peer, "hi") //percore:ok the peer is the standard library's, and needs no core
			end(p.conn)
			_, err := p.expect(task, nil).Join().Await(task)
			assert.ErrorIs(t, err, syscall.ECONNRESET, name)
		}
	})
}

func TestUnreadCloseNotifyCausesNoReset(t *testing.T) {
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		p := s.connect(t, task)
		require.NoError(t, p.peer.CloseWrite())
		counted := clog(t, task, p.conn)
		require.NoError(t, p.conn.Close())
		join(t, task, p.expect(task, counted))
	})
}

func TestRelayTakesTLSOnEitherSide(t *testing.T) {
	data := noise(1 << 20)
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		p := s.connect(t, task)
		back, backend := plainPair(t, task)
		jobs := []*core.JoinHandle[struct{}]{
			aside(task, func() error {
				_, err := io.Copy(backend, backend)
				return errors.Join(err, backend.CloseWrite())
			}),
			aside(task, func() error { _, err := p.peer.Write(data); return errors.Join(err, p.peer.CloseWrite()) }),
			p.expect(task, data),
		}
		counts, err := net.Relay(p.conn, back).Await(task)
		require.NoError(t, err)
		assert.Equal(t, net.Relayed{AToB: 1 << 20, BToA: 1 << 20}, counts)
		for _, job := range jobs {
			join(t, task, job)
		}
	})
}

func TestIdleRelayDropsNoPartOfARecordBehindACleanEnd(t *testing.T) {
	eachSetup(t, func(t *testing.T, task *core.Task, s setup) {
		for tail, want := range map[string]error{"": nil, "\x17\x03\x03\x00\x20abc": syscall.ECONNRESET} {
			p := s.connect(t, task)
			back, backend := plainPair(t, task)
			join(t, task, aside(task, func() error { _, err := io.WriteString(p.raw, tail); return err }))
			_, err := net.Relay(p.conn, back).WithIdleTimeout(20 * time.Millisecond).Await(task)
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			_, err = aside(task, func() error { _, err := io.ReadAll(backend); return err }).Join().Await(task)
			assert.ErrorIs(t, err, want)
		}
	})
}
