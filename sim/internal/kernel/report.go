package kernel

import (
	"fmt"
	"hash/crc32"
	"path"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/percore/percore/internal/world"
)

// A Level says how much a line of the trace matters.
type Level uint8

// The levels.
const (
	Step  Level = iota // who runs
	Event              // what it does
	Fault              // what is done to it
)

// A Line is one line of a trace.
type Line struct {
	Level Level
	When  time.Duration
	Host  string
	Text  string
}

func (l Line) String() string {
	mark := [...]string{Step: "  . ", Event: "", Fault: "FAULT: "}[l.Level]
	return fmt.Sprintf("%11.6f %-10s %s%s", l.When.Seconds(), l.Host, mark, l.Text)
}

func (h *Host) trace(level Level, format string, args ...any) {
	if k := h.k; k.Tracing && !k.over && k.Failure == nil {
		k.Trace = append(k.Trace, Line{level, k.now(), h.Name, fmt.Sprintf(format, args...)})
	}
}

// Note adds a line to the trace, in the name of the host that is running.
func (k *Kernel) Note(format string, args ...any) {
	if !k.Haunted() {
		k.holder.Load().process.host.trace(Event, format, args...)
	}
}

// Haunted reports whether the caller belongs to a host that has crashed.
func (k *Kernel) Haunted() bool { return k.gone.Load() || k.holder.Load().process.dead }

// An excerpt shows the beginning of some bytes, and enough of the rest to tell two
// runs apart.
type excerpt []byte

func (e excerpt) String() string {
	p := []byte(e)
	shown := 32
	if !utf8.Valid(p[:min(len(p), shown)]) {
		shown = 6 // each takes four characters
	}
	if len(p) <= shown {
		return fmt.Sprintf("%q", p)
	}
	return fmt.Sprintf("%q... (%d bytes, crc %08x)", p[:shown], len(p), crc32.ChecksumIEEE(p))
}

// directories matches all but the last of a source file's directories, which
// depend on the machine.
var directories = regexp.MustCompile(` spawned at .*/([^/]+/[^/]+)$`)

func describeTask(t world.Task) string {
	return fmt.Sprintf("#%d %s", t.ID(), directories.ReplaceAllString(strings.TrimPrefix(t.String(), "task "), " ($1)"))
}

func describeTasks(tasks []world.Task) string {
	var b strings.Builder
	for _, t := range tasks {
		state := "is runnable"
		if what := t.Awaiting(); what != "" {
			state = "awaits " + what
		}
		fmt.Fprintf(&b, "    task %s %s\n", describeTask(t), state)
	}
	return b.String()
}

func (p *Process) describeDescriptors() string {
	var b strings.Builder
	for _, d := range p.descriptors {
		if d == nil {
			continue
		}
		fmt.Fprintf(&b, "    %v", d.object)
		if d.opener != nil {
			fmt.Fprintf(&b, ", opened by task %s", describeTask(d.opener))
		}
		b.WriteByte('\n')
	}
	return b.String()
}

// Waiting says what every task and program waits for.
func (k *Kernel) Waiting() string {
	var b strings.Builder
	for _, h := range k.hosts {
		for _, t := range k.threads {
			switch {
			case t.process != h.process || t.body != nil:
			case !t.parked:
				fmt.Fprintf(&b, "  %s: %v is blocked outside the simulator, as on a Go channel\n", h.Name, t)
			case t.name != "" || t.foreign:
				fmt.Fprintf(&b, "  %s: %v waits in %s\n", h.Name, t, t.place())
			}
		}
		for _, c := range k.cores {
			if c.process.host == h && len(c.Tasks()) > 0 {
				fmt.Fprintf(&b, "  %s, core %d:\n%s", h.Name, c.number, describeTasks(c.Tasks()))
			}
		}
		if h.process != nil && h.process.open > 0 {
			fmt.Fprintf(&b, "  %s has open:\n%s", h.Name, h.process.describeDescriptors())
		}
	}
	return b.String()
}

// CheckLeaks fails the run if a runtime or a descriptor has outlived the programs.
func (k *Kernel) CheckLeaks() {
	for _, c := range k.cores {
		k.Fail("leaked runtime", fmt.Sprintf("%s: a runtime was never shut down\n%s", c.process.host.Name, describeTasks(c.Tasks())))
	}
	for _, h := range k.hosts {
		if p := h.process; p != nil && p.open > 0 {
			k.Fail("leaked descriptor", fmt.Sprintf("%s: its programs have ended, and left open:\n%s", h.Name, p.describeDescriptors()))
		}
	}
}

func isPlumbing(function string) bool {
	return strings.Contains(function, "/internal/world.") || strings.Contains(function, "/internal/kernel.")
}

func shortName(function string) string {
	if function == "" {
		return ""
	}
	return path.Base(function)
}
