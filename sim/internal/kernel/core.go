package kernel

import (
	"fmt"
	"slices"
	"time"

	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/ring/ringdriver"
)

// A core is one core of a runtime, as an actor.
type core struct {
	turn
	world.Core
	driver *driver
	number int // among those that its process has had
}

// Level implements backend.Provider.
func (p *Process) Level() backend.Level {
	return backend.Level{Name: "simulated", Open: func(table *poll.Table, _ ringdriver.Options) (poll.Driver, error) {
		p.enter()
		p.opened = &driver{process: p, table: table, completes: p.host.stream(completionDriver).Below(2) == 1}
		return p.opened, nil
	}}
}

// CPUs implements world.Stepper.
func (p *Process) CPUs() int { return p.host.cpus }

// AddCore implements world.Stepper.
func (p *Process) AddCore(added world.Core) {
	p.enter()
	c := &core{Core: added, driver: p.opened, number: p.coresAdded}
	c.process, c.current = p, added.Current
	p.coresAdded++
	p.k.cores = append(p.k.cores, c)
}

// Pick implements world.Stepper.
func (p *Process) Pick(runnable []world.Task) int {
	i := 0
	if len(runnable) > 1 {
		i = p.host.stream(taskOrder).Rarely(4, len(runnable)-1)
	}
	p.task = runnable[i]
	if p.k.Tracing {
		p.host.trace(Step, "core %d polls %v", p.core.number, describeTask(p.task))
	}
	return i
}

// Rouse implements world.Stepper.
func (p *Process) Rouse() { p.k.rouse() }

// Leak implements world.Stepper.
func (p *Process) Leak(tasks []world.Task, descriptors int) {
	if p.dead {
		return
	}
	if len(tasks) > 0 {
		p.k.Fail("leaked task", fmt.Sprintf("%s: main returned and left tasks running\n%s", p.host.Name, describeTasks(tasks)))
		return
	}
	p.k.Fail("leaked descriptor", fmt.Sprintf("%s: core %d stopped with %d sockets or files that nobody had closed. The host has:\n%s",
		p.host.Name, p.core.number, descriptors, p.describeDescriptors()))
}

func (c *core) due(now time.Duration) time.Duration {
	if c.driver.hasNews() {
		return now
	}
	if wait := c.Due(); wait != world.Forever {
		return now + min(wait, never-now)
	}
	return never
}

func (c *core) step() {
	p := c.process
	p.k.running, p.core = nil, c
	alive := false
	if p.dead {
		c.Abandon()
	} else {
		alive = c.Turn()
	}
	p.task = nil
	if !alive {
		p.k.cores = slices.DeleteFunc(p.k.cores, func(other *core) bool { return other == c })
	}
}
