package faultdriver

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
)

// observe runs sends that the kernel would finish at once and in
// full, and lists what the driver makes of them.
func observe(t *testing.T, seed uint64) (events []string) {
	table := &poll.Table{World: world.Real}
	d := &faultDriver{table: table, random: rand.New(rand.NewPCG(seed, 0))}
	table.Driver = d
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	var fds [2]poll.FD
	for i := range fds {
		table.Add(&fds[i], pair[i], poll.UnixStream)
	}
	defer table.CloseAll()
	note := func(event string, happened bool) {
		if happened {
			events = append(events, event)
		}
	}
	for round := range 200 {
		var ops [2]poll.Op
		for i := range ops {
			op := &ops[i]
			*op = poll.Op{Code: poll.Send, Sys: pair[i], Buf: make([]byte, 100), Owner: ownerFunc(func() {
				note("reordered", i == 1 && !ops[0].Done)
				note("short", op.N > 0 && op.N < len(op.Buf))
				note("lost cancel", round%2 == 0 && op.N > 0)
				note(unix.ErrnoName(op.Errno), op.Errno != 0)
			})}
			d.Submit(op)
			if round%2 == 0 {
				d.Cancel(op)
			}
		}
		for d.Poll(0); len(d.requests) > 0; d.Poll(0) {
			note("late", true)
		}
		for _, sys := range pair {
			_, _ = unix.Read(sys, make([]byte, 100)) // there may be nothing
		}
	}
	return events
}

func TestEveryKindOfSendFaultOccurs(t *testing.T) {
	assert.Subset(t, observe(t, 1), []string{"short", "EAGAIN", "EINTR", "ECANCELED", "late", "reordered", "lost cancel"})
}

func TestSeedFixesTheFaults(t *testing.T) {
	assert.Equal(t, observe(t, 1), observe(t, 1))
	assert.NotEqual(t, observe(t, 1), observe(t, 2))
}

type ownerFunc func()

func (f ownerFunc) Completed() { f() }
