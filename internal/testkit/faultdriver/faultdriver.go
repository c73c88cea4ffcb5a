// Package faultdriver is a driver for tests that behaves as badly as the contract
// allows. It fetches and sends on real sockets, but transfers only a part, fails
// with EAGAIN, EINTR or ENOBUFS, completes late and out of order, wakes without
// cause, and lets a cancel lose its race.
//
// A seed fixes its choices. The kernel's timing is not fixed, so a seed makes a
// failure likely to recur rather than certain to.
package faultdriver

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/ring/ringdriver"
)

// SeedVariable names the environment variable that replaces a test's seeds.
const SeedVariable = "PERCORE_SEED"

// Seeds returns the seeds 1 to n, or only the one in SeedVariable.
func Seeds(n int) ([]uint64, error) {
	if text := os.Getenv(SeedVariable); text != "" {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", SeedVariable, err)
		}
		return []uint64{seed}, nil
	}
	seeds := make([]uint64, n)
	for i := range seeds {
		seeds[i] = uint64(i + 1)
	}
	return seeds, nil
}

// World returns the real world with that driver, and with direct receives,
// accepts and splices that are interrupted. Enter it to start a runtime on it.
func World(seed uint64) world.World {
	return &faultWorld{World: world.Real, seed: seed, random: rand.New(rand.NewPCG(seed, 1))}
}

type faultWorld struct {
	world.World
	seed uint64

	mu     sync.Mutex
	random *rand.Rand
}

func (w *faultWorld) Level() backend.Level {
	return backend.Level{Name: fmt.Sprint("faults-", w.seed), Open: func(table *poll.Table, _ ringdriver.Options) (poll.Driver, error) {
		return &faultDriver{table: table, random: rand.New(rand.NewPCG(w.seed, 0))}, nil
	}}
}

func (w *faultWorld) interrupted() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(8) == 0
}

func (w *faultWorld) Recv(fd int, p []byte) (int, unix.Errno) {
	if w.interrupted() {
		return -1, unix.EINTR
	}
	return w.World.Recv(fd, p)
}

func (w *faultWorld) Accept(fd int) (int, netip.AddrPort, unix.Errno) {
	if w.interrupted() {
		return -1, netip.AddrPort{}, unix.EINTR
	}
	return w.World.Accept(fd)
}

func (w *faultWorld) Splice(from, to, size int) (int, unix.Errno) {
	if w.interrupted() {
		return -1, unix.EINTR
	}
	return w.World.Splice(from, to, size)
}

type faultDriver struct {
	table    *poll.Table
	random   *rand.Rand
	requests []*request
}

func (d *faultDriver) oneIn(n int) bool { return d.random.IntN(n) == 0 }

func (d *faultDriver) find(fd *poll.FD, k kind) *request {
	if i := slices.IndexFunc(d.requests, func(r *request) bool { return r.fd == fd && r.kind == k }); i >= 0 {
		return d.requests[i]
	}
	return nil
}

func (d *faultDriver) start(fd *poll.FD, k kind, op *poll.Op) {
	if d.find(fd, k) != nil {
		panic("faultdriver: two fetches or two sends at once on one descriptor")
	}
	d.requests = append(d.requests, &request{kind: k, fd: fd, sys: fd.Sys(), op: op})
}

func (d *faultDriver) cancel(fd *poll.FD, k kind) {
	if r := d.find(fd, k); r != nil {
		r.cancelled = true
	}
}

func (d *faultDriver) Watch(fd *poll.FD, dir poll.Dir) {
	if d.find(fd, kind(dir)) == nil {
		fd.Hold()
		d.start(fd, kind(dir), nil)
	}
}

func (d *faultDriver) Fetch(fd *poll.FD) bool {
	if d.oneIn(8) {
		return false
	}
	d.start(fd, fetch, nil)
	return true
}

func (d *faultDriver) Forget(fd *poll.FD) {
	d.cancel(fd, watchIn)
	d.cancel(fd, watchOut)
	d.cancel(fd, watchBreak)
}

func (d *faultDriver) Runs(code poll.Code) bool {
	return code == poll.Send || code == poll.SendVector
}

func (d *faultDriver) Halt(fd *poll.FD)   { d.cancel(fd, fetch) }
func (d *faultDriver) Submit(op *poll.Op) { d.start(d.socket(op), send, op) }
func (d *faultDriver) Cancel(op *poll.Op) { d.cancel(d.socket(op), send) }

// socket finds the descriptor by its number, as the kernel would.
func (d *faultDriver) socket(op *poll.Op) *poll.FD {
	for slot := 0; ; slot++ {
		if fd := d.table.Lookup(slot); fd != nil && fd.Sys() == op.Sys {
			return fd
		}
	}
}

func (*faultDriver) RegisterMemory([]byte) bool { return false }
func (*faultDriver) Features() []string         { return []string{"injected faults"} }
func (*faultDriver) Close()                     {}

func (d *faultDriver) Poll(timeout time.Duration) (delivered bool) {
	requests := slices.Clone(d.requests) // a completion may start or end others
	d.random.Shuffle(len(requests), func(i, j int) { requests[i], requests[j] = requests[j], requests[i] })
	states := make([]unix.PollFd, len(requests))
	for i, r := range requests {
		if r.fd.Sys() != r.sys || d.table.Lookup(r.fd.Slot()) != r.fd {
			panic("faultdriver: a descriptor was released with a request in flight")
		}
		states[i] = r.interest()
		if r.cancelled || len(r.completions) > 0 {
			timeout = 0
		}
	}
	var limit *unix.Timespec
	if timeout >= 0 {
		limit = new(unix.NsecToTimespec(int64(timeout)))
	}
	d.table.Entries++
	if _, err := unix.Ppoll(states, limit, nil); err != nil && err != unix.EINTR {
		panic(err)
	}
	d.table.Behind = false
	for i, r := range requests {
		if !r.ended {
			d.attempt(r, states[i].Revents != 0)
		}
		delivered = d.deliver(r) || delivered
		d.table.Behind = d.table.Behind || len(r.completions) > 0
	}
	return delivered
}

// deliver hands over some of r's completions, in their order.
func (d *faultDriver) deliver(r *request) (delivered bool) {
	for len(r.completions) > 0 && !d.oneIn(3) {
		complete := r.completions[0]
		r.completions = r.completions[1:]
		if r.ended && len(r.completions) == 0 {
			d.requests = slices.DeleteFunc(d.requests, func(other *request) bool { return other == r })
		}
		complete()
		delivered = true
	}
	return delivered
}
