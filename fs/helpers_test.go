package fs_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/fs"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/testkit/contract"
)

func must[T any](t testing.TB, a future.Awaiter, f future.Awaitable[T]) T {
	t.Helper()
	value, err := f.Await(a)
	require.NoError(t, err)
	return value
}

func errorOf[T any](a future.Awaiter, f future.Awaitable[T]) error {
	_, err := f.Await(a)
	return err
}

// start polls f once, and requires it to be pending.
func start[T any](t *testing.T, a future.Awaiter, f future.Awaitable[T]) future.Awaitable[T] {
	t.Helper()
	must(t, a, future.Yield()) // renews the budget
	require.False(t, f.Poll(future.ContextOf(a)).Ready)
	return f
}

func tempName(t testing.TB) string { return filepath.Join(contract.TempDir(t), "file") }

func noise(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(p)
	return p
}

func tempFile(t testing.TB, data []byte) string {
	name := tempName(t)
	require.NoError(t, contract.World(t).WriteFile(name, data, 0o600))
	return name
}

func requireContents(t *testing.T, name string, want []byte) {
	t.Helper()
	got, err := contract.World(t).ReadFile(name)
	require.NoError(t, err)
	require.Equal(t, len(want), len(got), "size")
	require.True(t, string(want) == string(got), "the contents differ")
}

func openDirect(t testing.TB, task *core.Task, name string) *fs.File {
	f, err := fs.OpenFile(name, fs.O_RDWR|fs.O_CREATE|fs.O_DIRECT, 0o600).Await(task)
	if errors.Is(err, fs.ErrNoDirect) {
		t.Skip(err)
	}
	require.NoError(t, err)
	return f
}

// descriptorsOf counts the process's descriptors of the named file. On a simulated
// host, which has none but the test's, it counts all.
func descriptorsOf(t *testing.T, name string) (n int) {
	if contract.Simulated(t) {
		return contract.Descriptors(t)
	}
	want, err := os.Stat(name)
	require.NoError(t, err)
	links, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, link := range links {
		if info, err := os.Stat(link); err == nil && os.SameFile(want, info) {
			n++
		}
	}
	return n
}

// A disk stands between a core and its driver, to see, delay and fail operations.
type disk struct {
	poll.Driver
	home *reactor.Reactor

	fault   func(op *poll.Op) unix.Errno // may also shorten op
	stalled bool
	waiting []*poll.Op
}

func insertDisk(task *core.Task) *disk {
	home := reactor.From(future.ContextOf(task))
	d := &disk{Driver: home.Driver, home: home}
	home.Driver = d
	return d
}

func (d *disk) Runs(poll.Code) bool { return true }

func (d *disk) Submit(op *poll.Op) {
	if d.stalled {
		d.waiting = append(d.waiting, op)
		return
	}
	if d.fault != nil {
		op.Errno = d.fault(op)
	}
	if op.Errno == 0 {
		op.Perform(d.home.World)
	}
	d.home.Post(op.Complete)
}

// resume runs the stalled operations, last first.
func (d *disk) resume() {
	d.stalled = false
	for i := len(d.waiting) - 1; i >= 0; i-- {
		d.Submit(d.waiting[i])
	}
	d.waiting = nil
}
