// Package library stands for another package of a user's program.
package library

import (
	"bufio"
	"io"
	"net"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/future"
)

func Backoff()        { pause() }
func pause()          { time.Sleep(time.Second) }
func Meant()          { time.Sleep(time.Microsecond) } //percore:ok brief
func Call(f func())   { f() }
func Detach(f func()) { go func() { f() }() }
func Notify()         { go pause() }

func First[T any](ch <-chan T) T { return <-ch }

type Queue[T any] struct{ ch chan T }

func (q *Queue[T]) Put(v T) { q.ch <- v }

func Nap(t *core.Task)   { core.Sleep(time.Second).Await(t) }
func Start(t *core.Task) { t.Go(func(*core.Task) error { return nil }) }

func Close(f *fs.File) future.Awaitable[struct{}] { return f.Close() }

func Line(r io.Reader) (string, error) { return bufio.NewReader(r).ReadString('\n') }

type Client struct{ conn net.Conn }

func New(conn net.Conn) *Client { return &Client{conn} }

func Dial(address string) (*Client, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	return New(conn), nil
}

func (c *Client) Ping() { c.conn.Write([]byte("ping")) }
