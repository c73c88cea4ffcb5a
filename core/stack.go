package core

import (
	"fmt"
	"reflect"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
)

// coreLabel is the profiler label that a core and its coroutines carry.
const coreLabel = "percore"

// A stack is where a core was at one moment.
type stack struct {
	frames []runtime.Frame // innermost first
	// parked says that it was waiting for a channel, a lock, a timer or Go's poller,
	// and inCall that it was in a system call or in C.
	parked, inCall bool
}

// runningStack finds the one coroutine of c that is not suspended. A profile
// pauses the program far more briefly than runtime.Stack does.
func (c *Core) runningStack() stack {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	label := fmt.Sprintf("%q:%q", coreLabel, c.label)
	for record := range strings.SplitSeq(profile.String(), "\n\n") {
		// Goroutines that tasks start inherit the label, but are no coroutines.
		if !strings.Contains(record, label) || !strings.Contains(record, "coro.(*Routine).serve") {
			continue
		}
		if s := parseStack(record); len(s.frames) > 0 && !strings.HasPrefix(s.frames[0].Function, "iter.Pull") {
			return s
		}
	}
	return stack{}
}

// parseStack reads the line "count @ address address ..." of a profile's record.
func parseStack(record string) stack {
	_, line, _ := strings.Cut(record, " @ ")
	line, _, _ = strings.Cut(line, "\n")
	var addresses []uintptr
	for field := range strings.FieldsSeq(line) {
		address, _ := strconv.ParseUint(field, 0, 64)
		addresses = append(addresses, uintptr(address))
	}
	var s stack
	collecting := false
	for frames, more := runtime.CallersFrames(addresses), true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		name := f.Function
		s.parked = s.parked || name == "runtime.gopark"
		s.inCall = s.inCall || name == "runtime.cgocall" || strings.HasPrefix(name, "syscall.Syscall")
		collecting = collecting || strings.HasPrefix(name, "runtime.gc")
		if !strings.HasPrefix(name, "runtime.") {
			s.frames = append(s.frames, f)
		}
	}
	s.parked = s.parked && !collecting
	return s
}

// place returns the innermost line that is outside the standard library and x/sys.
func (s stack) place() string {
	known, _ := runtime.CallersFrames([]uintptr{reflect.ValueOf(strconv.Itoa).Pointer() + 1}).Next()
	root, _, _ := strings.Cut(known.File, "strconv/")
	i := slices.IndexFunc(s.frames, func(f runtime.Frame) bool {
		// The standard library's files lie at root plus their import path.
		name, _ := strings.CutPrefix(f.File, root)
		top, _, _ := strings.Cut(name, "/")
		standard := top != "" && !strings.Contains(top, ".") && !strings.HasPrefix(f.Function, "main.")
		return !standard && !strings.HasPrefix(f.Function, "golang.org/x/sys/")
	})
	f := s.frames[max(i, 0)]
	return fmt.Sprintf("%s:%d", f.File, f.Line)
}

func (s stack) String() string {
	if len(s.frames) == 0 {
		return "(not found)"
	}
	var lines []string
	for _, f := range s.frames {
		lines = append(lines, fmt.Sprintf("%s\n\t%s:%d", f.Function, f.File, f.Line))
	}
	return strings.Join(lines, "\n")
}
