package sim

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/percore/percore/sim/internal/choice"
	"github.com/percore/percore/sim/internal/kernel"
)

// A Failure is a run that failed, after shrinking.
type Failure struct {
	Seed uint64
	// Message says what went wrong.
	Message string
	// Faults are the lines of Events that tell of a fault.
	Faults []string
	// Events is the trace, without the lines that say only who runs.
	Events []string

	summary  string
	commands []string
}

// shownEvents is how many of the last events a Failure prints.
const shownEvents = 60

// String returns the report that [Run] prints, with the commands that repeat the run.
func (f *Failure) String() string {
	var b strings.Builder
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(&b, "\n%s\n%s\n", title, strings.Join(lines, "\n"))
		}
	}
	fmt.Fprintf(&b, "seed %d fails: %s\n", f.Seed, strings.TrimSpace(f.Message))
	if omitted := len(f.Events) - shownEvents; omitted > 0 {
		section(f.summary+" The faults:", append(slices.Clone(f.Faults[:min(len(f.Faults), shownEvents)]), "..."))
		section("The last events:", f.Events[omitted:])
	} else {
		section(f.summary, f.Events)
	}
	section("To repeat it, in this package's directory (PERCORE_TRACE=FILE saves the whole trace):", f.commands)
	return b.String()
}

func (s *search) report(first, shrunk *kernel.Kernel) *Failure {
	f := s.newFailure(shrunk.Failure.Message, shrunk.Trace, "")
	f.summary = fmt.Sprintf("The run has %s.", size(shrunk))
	if first != shrunk {
		f.summary = fmt.Sprintf("Shrunk from %s to %s.", size(first), size(shrunk))
	}
	if choices := choice.Format(shrunk.Choices.Made); len(choices) < 2000 && shrunk.Tracing {
		f.commands = append(f.commands, s.command("PERCORE_CHOICES="+choices+" ")+"  # only the shrunk run")
	}
	return f
}

func (s *search) newFailure(message string, trace []kernel.Line, variables string) *Failure {
	f := &Failure{Seed: s.seed.Load(), Message: message, commands: []string{s.command(variables)}}
	for _, line := range trace {
		if line.Level >= kernel.Event {
			f.Events = append(f.Events, line.String())
		}
		if line.Level == kernel.Fault {
			f.Faults = append(f.Faults, line.String())
		}
	}
	return f
}

func size(k *kernel.Kernel) string {
	faults := 0
	for _, c := range k.Choices.Made {
		if kernel.IsFault(c) {
			faults++
		}
	}
	return fmt.Sprintf("%s in %s", counted(faults, "chosen fault"), counted(k.Steps, "step"))
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func (s *search) command(variables string) string {
	names := strings.Split(s.t.Name(), "/")
	for i, name := range names {
		names[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	pattern := strings.ReplaceAll(strings.Join(names, "/"), "'", `'\''`)
	return fmt.Sprintf("  PERCORE_SEED=%d %sgo test -run '%s'", s.seed.Load(), variables, pattern)
}

const outsideAdvice = "Something that the seed does not choose has a say: the order of a map, math/rand, " +
	"a goroutine of the program's own, or state that outlives a run. Config.Twice finds the place."

// compare returns the first difference between two runs of one seed, or nil.
func (s *search) compare(first, second *kernel.Kernel) *Failure {
	same := 0
	for same < min(len(first.Trace), len(second.Trace)) && first.Trace[same] == second.Trace[same] {
		same++
	}
	if same == len(first.Trace) && same == len(second.Trace) && second.Failure == nil {
		return nil
	}
	next := func(k *kernel.Kernel) string {
		switch {
		case same < len(k.Trace):
			return k.Trace[same].String()
		case k.Failure != nil:
			return "it fails: " + k.Failure.Message
		}
		return "it ends"
	}
	advice, _, _ := strings.Cut(outsideAdvice, " Config.Twice")
	message := fmt.Sprintf("two runs differ at line %d of their traces\n   first: %s\n  second: %s\n%s", same+1, next(first), next(second), advice)
	f := s.newFailure(message, first.Trace[:same], "PERCORE_TWICE=1 ")
	f.summary = "Up to there, they agree."
	return f
}

// traceFiles are those that this process has begun, which later tests append to.
var traceFiles sync.Map

// save writes k's trace, if the environment asks for it.
func (s *search) save(note string, k *kernel.Kernel) {
	if s.plan.traceFile == "" {
		return
	}
	text := fmt.Appendf(nil, "# %s, seed %d%s\n", s.t.Name(), s.seed.Load(), note)
	for _, line := range k.Trace {
		text = fmt.Appendln(text, line)
	}
	if k.Failure != nil {
		line, _, _ := strings.Cut(k.Failure.Message, "\n")
		text = fmt.Appendln(text, "# fails:", line)
	}
	flag := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if _, begun := traceFiles.LoadOrStore(s.plan.traceFile, true); !begun {
		flag |= os.O_TRUNC
	}
	file, err := os.OpenFile(s.plan.traceFile, flag, 0o666)
	if err == nil {
		_, err = file.Write(text)
		err = cmp.Or(err, file.Close())
	}
	if err != nil {
		s.t.Fatal("sim: PERCORE_TRACE:", err)
	}
}
