package sim

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/sim/internal/kernel"
)

// ErrCrashed is the result of a program that was running when its host crashed,
// or that was started while the host was down.
var ErrCrashed = errors.New("sim: the host has crashed")

// A Host is a simulated machine, with an address, a disk, and one table of
// descriptors that its programs share.
type Host struct {
	sim  *Sim
	host *kernel.Host
}

// Addr returns h's IPv4 address.
func (h *Host) Addr() netip.Addr { return h.host.Addr() }

// Start calls main as a program on h. The runtimes and proxies that main itself
// starts are simulated; those that it starts from another goroutine are not.
//
// The run lasts until main has returned. An error fails it then, unless
// [Program.Wait] or [Program.Stop] has returned that error.
func (h *Host) Start(main func(ctx context.Context) error) *Program { return h.start(main, false) }

// Serve is like [Host.Start], for a server. Main is called again whenever h
// restarts, so it must keep no state outside itself but on the disk. Its context
// is cancelled once the scenario and all programs of Start have returned. An error
// before that fails the run at once.
func (h *Host) Serve(main func(ctx context.Context) error) *Program { return h.start(main, true) }

func (h *Host) start(main func(context.Context) error, serves bool) *Program {
	h.sim.kernel.Enter()
	p := &Program{host: h, main: main, serves: serves, done: make(chan struct{})}
	h.sim.programs = append(h.sim.programs, p)
	if !serves {
		h.host.Precious++
	}
	if h.host.Up() {
		p.boot()
	} else if !serves {
		p.finish(ErrCrashed)
	}
	return p
}

// SetFaults says which faults the seed may choose for h, in place of Config.Faults.
func (h *Host) SetFaults(faults Faults) {
	h.sim.kernel.Enter()
	h.host.SetFaults(kernel.Faults(faults))
}

// Pause stops h's programs for d, as SIGSTOP would, and returns at once.
func (h *Host) Pause(d time.Duration) {
	h.sim.kernel.Enter()
	h.host.Pause(max(d, 0))
}

// Crash cuts h's power. Its peers are told nothing, and its disk loses what was
// not synced, or a part of that. Deferred calls run, but reach no socket or file.
// Crash waits, so a task must not call it.
func (h *Host) Crash() {
	h.sim.kernel.Enter()
	h.host.Crash()
}

// Restart starts a host that is down, and the programs that it serves.
func (h *Host) Restart() {
	h.sim.kernel.Enter()
	h.host.Restart()
}

func (h *Host) running() []*Program {
	return slices.DeleteFunc(slices.Clone(h.sim.programs), func(p *Program) bool { return p.host != h || p.finished })
}

func (h *Host) crashed() {
	for _, p := range h.running() {
		p.cancel()
		p.cancel = nil
		if !p.serves || p.stopping {
			p.finish(ErrCrashed)
			p.collected = true
		}
	}
}

func (h *Host) restarted() {
	for _, p := range h.running() {
		p.boot()
	}
}

// LimitDescriptors sets how many sockets and files h may have open. The default
// is 65,536.
func (h *Host) LimitDescriptors(n int) {
	h.sim.kernel.Enter()
	h.host.LimitDescriptors(n)
}

// LimitBuffers sets the size of the send and receive buffers of the sockets that
// h makes from now on. The default is 256 KiB.
func (h *Host) LimitBuffers(bytes int) {
	h.sim.kernel.Enter()
	h.host.LimitBuffers(max(bytes, 1))
}

// LimitDisk sets how many bytes h's files may hold in all. The default is 1 GiB.
func (h *Host) LimitDisk(bytes int64) {
	h.sim.kernel.Enter()
	h.host.Disk().Capacity = bytes
}

// WriteFile puts a file on h's disk, with the directories above it. It meets no
// fault and outlasts a crash. If it cannot be written, the run fails.
func (h *Host) WriteFile(name string, data []byte) {
	h.sim.kernel.Enter()
	if errno := h.host.Disk().Install(name, data); errno != 0 {
		h.sim.Fatalf("sim: writing %s on %s: %v", name, h.host.Name, errno)
	}
}

// ReadFile returns a file of h's disk, as a program on h would now find it.
func (h *Host) ReadFile(name string) ([]byte, error) {
	h.sim.kernel.Enter()
	node, errno := h.host.Disk().Find(name, true)
	if errno == 0 && !node.Mode.IsRegular() {
		errno = unix.EISDIR
	}
	if errno != 0 {
		return nil, &fs.PathError{Op: "open", Path: name, Err: errno}
	}
	data := make([]byte, node.Size())
	node.ReadAt(data, 0)
	return data, nil
}
