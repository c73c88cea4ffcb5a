package kernel

import (
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/sim/internal/choice"
	"github.com/percore/percore/sim/internal/disk"
)

const (
	defaultDescriptors = 1 << 16
	defaultBuffer      = 256 << 10
)

// A Host is a machine. Its disk and its addresses outlast its crashes.
// Its methods are for a caller that has entered the kernel.
type Host struct {
	Name string
	// Precious counts the programs that would not start again. The seed crashes
	// no host that has one.
	Precious int
	// OnCrash and OnRestart are called by the scheduler, and may use only Boot.
	OnCrash, OnRestart func()

	k          *Kernel
	cpus       int
	ipv4, ipv6 netip.Addr
	disk       *disk.Disk
	process    *Process // nil while the host is down

	faults          Faults
	streams         [decisions]*choice.Stream
	descriptorLimit int
	bufferSize      int
	pausedUntil     time.Duration
	shortUntil      time.Duration // of descriptors
	fullUntil       time.Duration // the disk
	doomed          bool          // a crash is scheduled
	reboot          *event

	sockets  []*socket // that have a name, oldest first
	nextPort uint16
	changes  uint64 // to anything that a driver may be watching
}

// A Process is a host from its start until it crashes. It is the World of the
// programs on that host, which share its descriptors.
type Process struct {
	k           *Kernel
	host        *Host
	dead        bool
	descriptors []*descriptor // by number, less firstDescriptor
	open        int
	working     bool // it has made or accepted a connection

	opened     *driver // for the next core
	coresAdded int
	core       *core      // the last to have turned
	task       world.Task // that is being polled
}

var (
	_ world.Stepper    = (*Process)(nil)
	_ backend.Provider = (*Process)(nil)
)

// NewHost adds a host that is up, and makes its name resolve to its IPv4 address.
func (k *Kernel) NewHost(name string, cpus int) *Host {
	k.Enter()
	h := k.newHost(name, cpus)
	k.names[canonical(name)] = []netip.Addr{h.ipv4}
	return h
}

func (k *Kernel) newHost(name string, cpus int) *Host {
	n := len(k.hosts)
	h := &Host{
		Name: name, k: k, cpus: cpus, disk: disk.New(), faults: k.Faults, changes: 1,
		descriptorLimit: defaultDescriptors, bufferSize: defaultBuffer, nextPort: firstEphemeral,
		ipv4: netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}),
		ipv6: netip.AddrFrom16([16]byte{0: 0xfd, 13: byte(n >> 16), 14: byte(n >> 8), 15: byte(n)}),
	}
	h.process = &Process{k: k, host: h}
	k.hosts = append(k.hosts, h)
	return h
}

// Addr returns h's IPv4 address.
func (h *Host) Addr() netip.Addr { return h.ipv4 }

// Up reports whether h has not crashed, or has restarted since.
func (h *Host) Up() bool { return h.process != nil }

// Boot starts a thread on h, which must be up. The caller has entered the kernel.
func (h *Host) Boot(name string, body func()) { h.process.spawn(name, body) }

// Disk returns h's disk.
func (h *Host) Disk() *disk.Disk { return h.disk }

// SetFaults says which faults the seed may choose for h.
func (h *Host) SetFaults(f Faults) { h.faults = f }

// LimitDescriptors sets how many descriptors h may have.
func (h *Host) LimitDescriptors(n int) { h.descriptorLimit = n }

// LimitBuffers sets the size of the buffers of h's future sockets.
func (h *Host) LimitBuffers(size int) { h.bufferSize = size }

// Pause keeps h's cores and threads from running for d. Its kernel goes on.
func (h *Host) Pause(d time.Duration) {
	h.trace(Fault, "the host is paused for %v", d)
	h.pause(d)
}

func (h *Host) pause(d time.Duration) {
	now := h.k.now()
	h.pausedUntil = max(h.pausedUntil, now+min(d, never-now))
}

// Crash cuts h's power, and returns when that has happened. The caller is a thread.
func (h *Host) Crash() {
	done := make(chan struct{})
	h.k.after(0, func() {
		h.k.cancel(h.reboot)
		h.crash()
		close(done)
	})
	h.k.script.Wait(world.Forever, done)
}

// crash is for the scheduler, between steps.
func (h *Host) crash() {
	p := h.process
	if p == nil {
		return
	}
	h.trace(Fault, "the host crashes")
	h.k.Crashed = true
	h.process, h.pausedUntil, h.shortUntil = nil, 0, 0
	sockets := h.sockets
	h.sockets = nil
	for _, s := range sockets {
		s.evaporate()
	}
	h.disk.Crash(h.stream(survivingWrites).Below)
	h.OnCrash()
	p.kill()
}

// Restart brings h up, if it is down.
func (h *Host) Restart() {
	h.k.cancel(h.reboot)
	h.restart()
}

func (h *Host) restart() {
	if h.process != nil {
		return
	}
	h.trace(Event, "the host restarts")
	h.process = &Process{k: h.k, host: h}
	h.k.resumeStreams()
	h.OnRestart()
}

// kill ends p's cores and threads. Their deferred calls run, but reach nothing.
func (p *Process) kill() {
	k := p.k
	p.dead, p.descriptors = true, nil
	for _, c := range slices.Clone(k.cores) {
		if c.process == p {
			k.run(c)
		}
	}
	for _, t := range slices.Clone(k.threads) {
		switch {
		case t.process != p:
		case t.body != nil:
			t.body = nil
			k.removeThread(t)
		case t.parked:
			k.run(t)
		}
	}
}

// Calm ends the faults that are in force, and lets the seed choose no more.
func (k *Kernel) Calm() {
	k.Faults = 0
	for _, h := range k.hosts {
		h.faults, h.pausedUntil, h.shortUntil, h.fullUntil = 0, 0, 0, 0
	}
	for _, l := range k.links {
		l.cutUntil = 0
	}
	k.resumeStreams()
}

// Logger implements world.Stepper. Its records go to the trace, and one that tells
// of a panic fails the run.
func (p *Process) Logger() *slog.Logger {
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	return slog.New(slog.NewTextHandler(logWriter{p}, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
}

type logWriter struct{ p *Process }

func (w logWriter) Write(record []byte) (int, error) {
	p := w.p
	p.enter()
	if p.dead {
		return len(record), nil
	}
	text := strings.TrimSpace(string(record))
	// A stack holds addresses, which differ from run to run.
	line, stack, panicked := strings.Cut(text, " stack=")
	p.host.trace(Event, "logs %s", line)
	if panicked {
		p.k.Fail("panic", p.host.Name+": "+line+"\n"+strings.NewReplacer(`\n`, "\n", `\t`, "\t").Replace(strings.Trim(stack, `"`)))
	}
	return len(record), nil
}
