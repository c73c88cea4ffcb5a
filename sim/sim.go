package sim

import (
	"fmt"
	"net/netip"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/percore/percore/sim/internal/kernel"
)

// A Sim is one run of a scenario. The scenario and all that runs on its hosts may
// call its methods.
//
// Report failures to the Sim and not to the testing.T, so that they can be shrunk.
// It has the methods that testify's assert and require ask for.
type Sim struct {
	kernel   *kernel.Kernel
	hosts    []*Host
	programs []*Program
}

var hostName = regexp.MustCompile(`^[A-Za-z]([A-Za-z0-9_.-]*[A-Za-z0-9])?$`)

// Host adds a host on which a runtime has the given number of cores, unless its
// Config says otherwise. The name resolves to the host's address on all of them.
func (s *Sim) Host(name string, cores int) *Host {
	s.kernel.Enter()
	switch {
	case !hostName.MatchString(name) || strings.EqualFold(name, "localhost"):
		s.Fatalf("sim: %q cannot be the name of a host", name)
	case slices.ContainsFunc(s.hosts, func(h *Host) bool { return strings.EqualFold(h.host.Name, name) }):
		s.Fatalf("sim: there are two hosts called %q", name)
	case cores < 1 || cores > 1024:
		s.Fatalf("sim: host %q has %d cores: want 1 to 1024", name, cores)
	}
	h := &Host{sim: s, host: s.kernel.NewHost(name, cores)}
	h.host.OnCrash, h.host.OnRestart = h.crashed, h.restarted
	s.hosts = append(s.hosts, h)
	return h
}

// Choose returns a number from 0 to n-1 that the seed picks. Shrinking moves it
// towards zero, so let that be the simplest case. It works best if each use has
// its own label.
func (s *Sim) Choose(label string, n int) int {
	s.kernel.Enter()
	if n < 1 {
		s.Fatalf("sim: Choose(%q, %d) has nothing to choose from", label, n)
	}
	return s.kernel.Choices.Stream("choose", label).Below(n)
}

// Sleep lets d of simulated time pass. So does [time.Sleep], but only after Sleep
// may the caller read what hosts have written without offending the race detector.
// A task must not call it.
func (s *Sim) Sleep(d time.Duration) { s.kernel.Script().Wait(max(d, 0)) }

// SetName makes name resolve to the addresses of hosts. With none, look-ups fail.
func (s *Sim) SetName(name string, hosts ...*Host) {
	var addrs []netip.Addr
	for _, h := range hosts {
		addrs = append(addrs, h.Addr())
	}
	s.SetAddrs(name, addrs...)
}

// SetAddrs is like [Sim.SetName], for any addresses. One that no host has is silent.
func (s *Sim) SetAddrs(name string, addrs ...netip.Addr) {
	s.kernel.Enter()
	s.kernel.SetName(name, slices.Clone(addrs))
}

// SetLatency sets the time that a packet takes from a to b, or back. The default
// is 100 µs.
func (s *Sim) SetLatency(a, b *Host, d time.Duration) {
	s.kernel.Enter()
	s.kernel.SetLatency(a.host, b.host, max(d, 0))
}

// Partition drops all packets between a and b until [Sim.Heal]. Their connections
// outlast it, unless it is long enough for keep-alives or retransmission to give up.
func (s *Sim) Partition(a, b *Host) {
	s.kernel.Enter()
	s.kernel.Partition(a.host, b.host)
}

// Heal ends a partition.
func (s *Sim) Heal(a, b *Host) {
	s.kernel.Enter()
	s.kernel.Heal(a.host, b.host)
}

// Reset breaks every TCP connection between a and b.
func (s *Sim) Reset(a, b *Host) {
	s.kernel.Enter()
	s.kernel.Reset(a.host, b.host)
}

// Calm ends every partition, pause and passing shortage, restarts the hosts that
// are down, and lets the seed choose no more faults. Use it before checking that a
// system recovers.
func (s *Sim) Calm() {
	s.kernel.Enter()
	s.kernel.Calm()
	for _, h := range s.hosts {
		h.host.Restart()
	}
}

// Logf adds a line to the trace.
func (s *Sim) Logf(format string, args ...any) {
	s.kernel.Enter()
	s.kernel.Note(format, args...)
}

// Errorf fails the run, which ends as soon as the caller waits for something.
// It does nothing for the deferred calls of a host that has crashed.
func (s *Sim) Errorf(format string, args ...any) {
	s.kernel.Enter()
	if !s.kernel.Haunted() {
		place := callerOutsideHelpers()
		s.kernel.Fail(place, place+": "+ownFrames.ReplaceAllString(fmt.Sprintf(format, args...), ""))
	}
}

// ownFrames matches the simulator's part of a stack that testify prints.
var ownFrames = regexp.MustCompile(`\n\s+\S+/(sim/(sim|run|program|internal/kernel/\w+)\.go|runtime/asm_\w+\.s):\d+`)

// Fatalf is [Sim.Errorf] and then [Sim.FailNow].
func (s *Sim) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

// FailNow fails the run, and ends the calling goroutine or task.
func (s *Sim) FailNow() { s.Fatalf("FailNow was called") }

// callerOutsideHelpers returns the file and line of a failed check. Two failures
// are the same, for shrinking, if that is.
func callerOutsideHelpers() string {
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for {
		frame, more := frames.Next()
		if !more || !strings.Contains(frame.Function, "/sim.(*Sim).") && !strings.Contains(frame.Function, "/testify/") {
			return fmt.Sprintf("%s:%d", frame.File[strings.LastIndexByte(frame.File, '/')+1:], frame.Line)
		}
	}
}

// play runs scenario, waits for its programs, stops its servers, and looks for leaks.
func (s *Sim) play(scenario func(*Sim)) {
	scenario(s)
	s.kernel.Enter()
	for i := 0; i < len(s.programs); i++ { // one may start another
		if p := s.programs[i]; !p.serves {
			p.await()
		}
	}
	s.kernel.Calm()
	for _, p := range slices.Backward(s.programs) {
		p.interrupt()
		p.await()
	}
	for _, p := range s.programs {
		if p.err != nil && !p.collected {
			p.blame()
		}
	}
	s.kernel.CheckLeaks()
}
