package layer_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/internal/layer"
)

// shout is a layer that reads in capitals.
type shout struct{ *poll.FD }

func (s shout) Waiters() *[2]future.Waker { return &s.Waiter }
func (s shout) CloseWrite(bool) error     { return nil }
func (s shout) Close(bool)                { s.FD.Close() }

func (s shout) Read(p []byte) (int, error) {
	n, err := s.FD.Read(p)
	return copy(p, bytes.ToUpper(p[:n])), err
}

func ExampleSocket() {
	err := core.Run(context.Background(), core.Config{Cores: 1}, func(t *core.Task) error {
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		if err != nil {
			return err
		}
		near, far := os.NewFile(uintptr(ends[0]), "near"), os.NewFile(uintptr(ends[1]), "far")
		defer near.Close()
		defer far.Close()
		conn, err := net.AdoptConn(t, near)
		if err != nil {
			return err
		}
		defer conn.Close()
		raw, _ := conn.SyscallConn()
		if err := raw.(layer.Socket).Push(func(fd *poll.FD, _ *reactor.Reactor, _ []byte) layer.Layer { return shout{fd} }); err != nil {
			return err
		}
		fmt.Fprintln(far, "hello")
		line, err := conn.ReadUntil('\n', 100).Await(t)
		fmt.Printf("%s", line)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: HELLO
}
