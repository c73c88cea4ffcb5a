package core

import (
	"cmp"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/coro"
	"github.com/percore/percore/internal/reactor"
	"github.com/percore/percore/internal/reactor/wheel"
	"github.com/percore/percore/internal/world"
)

// forStepper fills in c for a World that turns the cores itself.
func (c Config) forStepper(w world.Stepper) Config {
	c.Spin, c.StallThreshold, c.KeepGOMAXPROCS, c.PauseClock = -1, -1, true, false
	c.Logger = cmp.Or(c.Logger, w.Logger())
	return c.withDefaults(w.CPUs(), 0)
}

// startStepped gives c a driver, and leaves the turning to w.
func (c *Core) startStepped(w world.Stepper, level backend.Level, clock reactor.Clock) error {
	if err := c.open(level, clock); err != nil {
		return err
	}
	c.scheduler.chooser = &chooser{stepper: w}
	c.io.Doze()
	w.AddCore(steppedCore{c})
	return nil
}

// A steppedCore implements world.Core.
type steppedCore struct{ *Core }

func (c steppedCore) Turn() bool {
	if closed(c.exited) {
		return false
	}
	c.thread.Claim()
	defer c.thread.Disown() // the same goroutine turns other cores
	c.io.Rise()
	alive := true
	if p := coro.Catch(func() { alive = c.turn() }); p != nil {
		c.survive(p)
	}
	if !alive {
		c.Abandon()
		return false
	}
	c.publish(true)
	c.io.Doze()
	return true
}

func (c steppedCore) Current() bool { return c.thread.Current() }

func (c steppedCore) Due() time.Duration {
	switch next := c.io.Timers.Next(); {
	case closed(c.exited):
		return world.Forever
	case c.hasWork():
		return 0
	case next == wheel.Never:
		return world.Forever
	default:
		return time.Duration(max(next-c.io.Elapsed(), 0))
	}
}

func (c steppedCore) Tasks() []world.Task {
	tasks := make([]world.Task, len(c.tasks))
	for i, t := range c.tasks {
		tasks[i] = steppedTask{t}
	}
	slices.SortFunc(tasks, func(a, b world.Task) int { return cmp.Compare(a.ID(), b.ID()) })
	return tasks
}

func (c steppedCore) Abandon() {
	if !closed(c.exited) {
		c.phase = stopped
		c.exit()
		close(c.exited)
	}
}

// reportLeakedTasks tells a Stepper of the program's own tasks that are about to be
// aborted only because the mains have returned.
func (c *Core) reportLeakedTasks() {
	if c.scheduler.chooser == nil || !c.runtime.mainsReturned.Load() {
		return
	}
	leaked := slices.DeleteFunc(steppedCore{c}.Tasks(), func(task world.Task) bool {
		t := task.(steppedTask)
		return t.Background() || t.aborted() || t.spawnedByPercore()
	})
	if len(leaked) > 0 {
		c.scheduler.chooser.stepper.Leak(leaked, 0)
	}
}

// spawnedByPercore reports whether t is work that the library does by itself, such
// as the sending of what a closed connection still owes.
func (t *task) spawnedByPercore() bool {
	frame := t.frame()
	name, ours := strings.CutPrefix(frame.Function, path.Dir(reflect.TypeFor[Core]().PkgPath())+"/")
	return ours && !strings.HasPrefix(name, "examples/") && !strings.HasSuffix(frame.File, "_test.go")
}

// reportLeakedDescriptors tells a Stepper of what is open when all tasks have ended.
func (c *Core) reportLeakedDescriptors() {
	if leaked := c.io.Descriptors() - c.io.Shelved; leaked > 0 && c.scheduler.chooser != nil {
		c.scheduler.chooser.stepper.Leak(nil, leaked)
	}
}

// A steppedTask implements world.Task.
type steppedTask struct{ *task }

func (t steppedTask) ID() uint64       { return t.id }
func (t steppedTask) Background() bool { return t.rank == background }

func (t steppedTask) Awaiting() string {
	if t.queued || t.state.Load()&wokenRemotely != 0 {
		return ""
	}
	return t.awaits()
}

// A chooser lets a Stepper decide the order of a run queue.
type chooser struct {
	stepper  world.Stepper
	runnable []world.Task
}

// take removes the chosen task from ready, which is not empty.
func (c *chooser) take(ready *taskList) *task {
	c.runnable = c.runnable[:0]
	for t := range ready.All() {
		c.runnable = append(c.runnable, steppedTask{t})
	}
	t := c.runnable[c.stepper.Pick(c.runnable)].(steppedTask).task
	ready.Remove(&t.inLine)
	return t
}
