package sim

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/world"
)

// A Program is a main function on a host.
type Program struct {
	host   *Host
	main   func(context.Context) error
	serves bool

	cancel    context.CancelFunc // nil while the host is down
	stopping  bool
	finished  bool
	done      chan struct{}
	err       error
	collected bool
}

func (p *Program) boot() {
	ctx, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	k := p.host.sim.kernel
	p.host.host.Boot("main", func() {
		err := p.main(ctx)
		k.Enter()
		if !k.Haunted() {
			p.returned(err)
		}
	})
}

func (p *Program) returned(err error) {
	if p.stopping && errors.Is(err, context.Canceled) {
		err = nil
	}
	p.host.sim.kernel.Note("main returns %v", firstLine(err))
	p.cancel()
	p.finish(err)
	// A server may be all that others wait for, and a panic is nobody's result.
	if _, panicked := errors.AsType[*core.PanicError](err); panicked || err != nil && p.serves && !p.stopping {
		p.blame()
	}
}

// firstLine leaves out the stack of a panic, which differs from run to run.
func firstLine(err error) string {
	line, _, _ := strings.Cut(fmt.Sprint(err), "\n")
	return line
}

func (p *Program) finish(err error) {
	p.finished, p.err = true, err
	if !p.serves {
		p.host.host.Precious--
	}
	close(p.done)
}

// numbers vary between failures that have one cause.
var numbers = regexp.MustCompile(`[0-9]+`)

func (p *Program) blame() {
	name := p.host.host.Name
	p.host.sim.kernel.Fail(name+numbers.ReplaceAllString(firstLine(p.err), ""), fmt.Sprintf("%s: main returned an error: %v", name, p.err))
}

func (p *Program) await() { p.host.sim.kernel.Script().Wait(world.Forever, p.done) }

func (p *Program) interrupt() {
	p.stopping = true
	switch {
	case p.finished:
	case p.cancel == nil:
		p.finish(nil)
	default:
		p.cancel()
	}
}

// Wait waits until main has returned, and returns its error. A task must not call it.
func (p *Program) Wait() error {
	p.await()
	p.collected = true
	return p.err
}

// Stop cancels main's context, and then is [Program.Wait]. If main returns
// [context.Canceled], that is no error. A server that was stopped does not restart.
func (p *Program) Stop() error {
	p.host.sim.kernel.Enter()
	p.interrupt()
	return p.Wait()
}
