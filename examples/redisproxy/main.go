// Redisproxy is a pipelining proxy for the Redis protocol.
//
// The commands that a client has sent go together to an upstream connection from
// a pool, which is put back when they have been answered. A client that sends
// anything with state or a wait, such as MULTI, SELECT, AUTH, SUBSCRIBE or BLPOP,
// is from then on relayed to an upstream of its own, with no timeout. So WAIT does
// not cover the writes that came before that.
//
// If the upstream fails or is late, each command that it owes gets an error, and
// is not repeated. On SIGINT or SIGTERM, the commands that were read are answered.
//
// Directory goroutines holds the same program without percore.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/examples/redisproxy/resp"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

// maxUnsent bounds the replies that are held for a client that is not reading.
const maxUnsent = 64 << 20

var (
	listen   = flag.String("listen", "127.0.0.1:6380", "`address` to listen on")
	upstream = flag.String("upstream", "127.0.0.1:6379", "`address` of Redis")
	poolSize = flag.Int("pool", 64, "shared upstream connections of each core")
	timeout  = flag.Duration("timeout", 5*time.Second, "longest wait for the upstream")
	idle     = flag.Duration("idle", time.Hour, "longest wait for a client")
	drain    = flag.Duration("drain", 10*time.Second, "longest wait for clients when stopping")
)

func main() {
	config := core.Config{Spin: -1} // the waits for Redis are not worth a CPU
	flag.TextVar(&config.Backend, "backend", config.Backend, "auto, io_uring or epoll")
	flag.Parse()
	config.DrainTimeout = *drain
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	pool := net.NewPool(net.PoolConfig{Dial: dial, MaxOpen: *poolSize})
	defer pool.Close()

	err := core.Run(ctx, config, func(t *core.Task) error {
		return net.Serve(t, "tcp", *listen, func(t *core.Task, conn *net.Conn) error {
			return (&client{conn, net.NewWriter(conn, maxUnsent), pool}).serve(t)
		})
	})
	if err != nil {
		log.Fatal(err)
	}
}

func dial(t *core.Task) (*net.Conn, error) {
	return core.Timeout(*timeout, net.Dial("tcp", *upstream)).Await(t)
}

type client struct {
	conn *net.Conn
	out  *net.Writer
	pool *net.Pool
}

func (c *client) serve(t *core.Task) error {
	draining := core.Spawn(t, future.Map(core.Draining(), func(_ struct{}, err error) (struct{}, error) {
		if err == nil {
			_ = c.conn.SetReadDeadline(time.Now()) // it may be closed
		}
		return struct{}{}, nil
	}))
	defer draining.Abort()
	for {
		var err error
		switch batch := resp.Scan(c.conn.Buffered()); {
		case batch.Count > 0:
			err = c.forward(t, c.conn.Buffered()[:batch.Size], batch.Count)
			c.conn.Discard(batch.Size)
		case draining.Finished():
			return nil
		case batch.Private:
			draining.Abort()
			return c.relay(t)
		default:
			_ = c.conn.SetDeadline(time.Now().Add(*idle)) // a closed connection fails the read
			_, err = c.conn.Peek(batch.Need).Await(t)
			if err == io.ErrUnexpectedEOF || errors.Is(err, os.ErrDeadlineExceeded) {
				return nil
			}
		}
		if err != nil {
			return err
		}
	}
}

// forward gets the client a reply to each of count commands.
func (c *client) forward(t *core.Task, commands []byte, count int) error {
	replies := resp.Replies{Owed: count}
	up, err := c.pool.Get().Await(t)
	if err == nil {
		err = c.exchange(t, up, commands, &replies)
		if err == nil {
			c.pool.Put(up)
			return nil
		}
		_ = up.Close() // a late reply must reach nobody
	}
	return c.fail(t, &replies, err)
}

func (c *client) exchange(t *core.Task, up *net.Conn, commands []byte, replies *resp.Replies) error {
	_ = up.SetDeadline(time.Now().Add(*timeout)) // a closed connection fails the write
	if _, err := up.Write(commands).Await(t); err != nil {
		return err
	}
	for {
		piece, err := up.Receive().Await(t)
		if err != nil {
			return err
		}
		next := *replies
		if err = next.Feed(piece.Bytes()); err == nil {
			*replies = next
			_, err = c.out.Write(piece.Bytes()).Await(t)
		}
		piece.Release()
		if err != nil || replies.Owed == 0 {
			return err
		}
		_ = up.SetDeadline(time.Now().Add(*timeout))
	}
}

func (c *client) fail(t *core.Task, replies *resp.Replies, cause error) error {
	text, err := replies.Fail(cause)
	if err == nil {
		_, err = c.out.Write(text).Await(t)
	}
	return err
}

// relay joins the client to an upstream of its own.
func (c *client) relay(t *core.Task) error {
	up, err := dial(t)
	if err != nil {
		return c.fail(t, &resp.Replies{Owed: 1}, err)
	}
	defer up.Close()
	if _, err := c.out.Flush().Await(t); err != nil {
		return err
	}
	_ = c.conn.SetDeadline(time.Time{}) // a closed connection fails the relay
	_, err = net.Relay(c.conn, up).Await(t)
	return err
}
