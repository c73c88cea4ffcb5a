// Goroutines is the Redis proxy of the directory above, written with the standard
// library alone, to compare length and cost. The same tests run on both.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/percore/percore/examples/redisproxy/resp"
)

const bufferSize = 16 << 10

var (
	listen   = flag.String("listen", "127.0.0.1:6380", "`address` to listen on")
	upstream = flag.String("upstream", "127.0.0.1:6379", "`address` of Redis")
	poolSize = flag.Int("pool", 64, "shared upstream connections")
	timeout  = flag.Duration("timeout", 5*time.Second, "longest wait for the upstream")
	idle     = flag.Duration("idle", time.Hour, "longest wait for a client")
	drain    = flag.Duration("drain", 10*time.Second, "longest wait for clients when stopping")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ln, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	context.AfterFunc(ctx, func() {
		_ = ln.Close()
		time.AfterFunc(*drain, func() { os.Exit(0) })
	})
	pool := newPool(*poolSize)
	var clients sync.WaitGroup
	for ctx.Err() == nil {
		conn, err := ln.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // until a descriptor is free
			continue
		}
		clients.Go(func() {
			c := &client{conn: conn.(*net.TCPConn), out: newSender(conn.(*net.TCPConn)), pool: pool}
			c.close(c.serve(ctx))
		})
	}
	clients.Wait()
}

type client struct {
	conn *net.TCPConn
	out  *sender
	pool *pool
}

func (c *client) serve(ctx context.Context) error {
	unwatch := context.AfterFunc(ctx, func() { _ = c.conn.SetReadDeadline(time.Now()) })
	defer unwatch()
	buf := make([]byte, bufferSize)
	for in := buf[:0]; ; {
		var err error
		switch batch := resp.Scan(in); {
		case batch.Count > 0:
			err = c.forward(in[:batch.Size], batch.Count)
			in = append(buf[:0], in[batch.Size:]...)
		case batch.Private && unwatch():
			return c.relay(in)
		default:
			_ = c.conn.SetDeadline(time.Now().Add(*idle)) // a closed connection fails the read
			if ctx.Err() != nil {
				return nil
			}
			var n int
			in = slices.Grow(in, batch.Need-len(in))
			n, err = io.ReadAtLeast(c.conn, in[len(in):cap(in)], batch.Need-len(in))
			in = in[:len(in)+n]
			if err == io.EOF || err == io.ErrUnexpectedEOF || errors.Is(err, os.ErrDeadlineExceeded) {
				return nil
			}
		}
		if err != nil {
			return err
		}
	}
}

// close resets the client after a failure, and otherwise lets it have every reply.
func (c *client) close(failure error) {
	defer c.conn.Close()
	if failure != nil || c.out.flush() != nil {
		_ = c.conn.SetLinger(0)
		return
	}
	// Closing with commands unread would drop the replies that the kernel holds.
	_ = c.conn.CloseWrite()
	_ = c.conn.SetReadDeadline(time.Now().Add(500 * time.Millisecond))
	_, _ = io.Copy(io.Discard, c.conn)
}

// forward gets the client a reply to each of count commands.
func (c *client) forward(commands []byte, count int) error {
	replies := resp.Replies{Owed: count}
	up, err := c.pool.get()
	if err == nil {
		err = c.exchange(up, commands, &replies)
		c.pool.put(up, err == nil) // a late reply must reach nobody
	}
	if err != nil {
		return c.fail(&replies, err)
	}
	return nil
}

func (c *client) exchange(up *pooled, commands []byte, replies *resp.Replies) error {
	_ = up.SetDeadline(time.Now().Add(*timeout)) // a closed connection fails the write
	if _, err := up.Write(commands); err != nil {
		return err
	}
	for {
		n, err := up.Read(up.buf[:])
		if err != nil {
			return err
		}
		next := *replies
		if err = next.Feed(up.buf[:n]); err == nil {
			*replies = next
			err = c.out.write(up.buf[:n])
		}
		if err != nil || replies.Owed == 0 {
			return err
		}
		_ = up.SetDeadline(time.Now().Add(*timeout))
	}
}

func (c *client) fail(replies *resp.Replies, cause error) error {
	text, err := replies.Fail(cause)
	if err == nil {
		err = c.out.write(text)
	}
	return err
}

// relay joins the client, which has sent unread, to an upstream of its own.
func (c *client) relay(unread []byte) error {
	up, err := dial()
	if err != nil {
		return c.fail(&resp.Replies{Owed: 1}, err)
	}
	defer up.Close()
	if err := c.out.flush(); err != nil {
		return err
	}
	_ = c.conn.SetDeadline(time.Time{}) // a closed connection fails the copy
	if _, err := up.Write(unread); err != nil {
		return err
	}
	ended := make(chan error, 2)
	pass := func(to, from *net.TCPConn) {
		_, err := io.Copy(to, from)
		if err == nil {
			err = to.CloseWrite()
		}
		ended <- err
	}
	go pass(up, c.conn)
	go pass(c.conn, up)
	if err := <-ended; err != nil {
		return err
	}
	return <-ended
}
