package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	stdnet "net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/net"
)

// ErrStopped is the error of using a proxy that is draining or has stopped.
var ErrStopped = errors.New("the proxy is stopping or has stopped")

// Options holds what a program gives its proxy for life. The zero value is a good one.
type Options struct {
	// Logger is told of starting, stopping and trouble. It is called off the
	// cores, so it may block. The default is [slog.Default].
	Logger *slog.Logger

	// AccessLog, if not nil, gets the access log in place of Config.AccessLog.
	// It too may block.
	AccessLog slog.Handler

	// Resolver looks up the names of upstreams. The default is [stdnet.DefaultResolver].
	Resolver *stdnet.Resolver

	// Profiler, if not nil, is served at /debug/pprof/ on the admin endpoint, to
	// the clients that may use the inspector. This package does not import
	// net/http/pprof, which would add itself to [http.DefaultServeMux].
	Profiler http.Handler

	// Sockets are bound already, as those of systemd's socket activation are. A
	// listener or the admin endpoint uses those that have its address. The caller
	// may close them once New has returned.
	Sockets []*os.File

	// Ready, if not nil, is called once Run serves and any predecessor has let go.
	// Replaced is called when a successor has taken over, with its process's id.
	// Neither may wait for the proxy.
	Ready    func()
	Replaced func(pid int)
}

// A Proxy serves a [Config] on a runtime of its own. Its methods may be called
// from any goroutine, but not from a task.
type Proxy struct {
	clock
	options Options
	runtime *core.Runtime
	log     *slog.Logger // never blocks
	events  *eventLog
	access  *accessLog
	monitor *monitor
	admin   *adminServer // nil if there is none

	// alive ends with Close, and background counts the goroutines that end with it.
	alive      context.Context
	kill       context.CancelFunc
	background *world.Group

	stopLock *world.Lock
	stopped  bool
	stopErr  error

	// serving ends when draining begins, and with it any wait of a reload.
	serving     context.Context
	stopServing context.CancelFunc

	// mu orders Run, Reload and stopping. No core takes it.
	mu                *world.Lock
	running, draining bool

	plan  atomic.Pointer[plan]
	ready atomic.Bool

	tickets         tls.Config         // holds and rotates the keys of session tickets
	stopExpiryWatch context.CancelFunc // nil if there is none; guarded by mu

	lineage   lineage
	allowance allowance
	rolls     []roll // by core
	origins   origins
	hops      sync.Map // from hopKey to *hop

	acceptWarning, loopWarning  throttle
	refusalWarning, dropWarning [len(reasonNames)]throttle

	_           cacheLine    // every core writes what follows, and reads what precedes
	open        atomic.Int64 // client connections
	descriptors budget       // for clients and their upstreams
}

// New checks config, starts a runtime and binds every address. Clients wait in
// the kernel's queue, or stay with a predecessor, until [Proxy.Run]. Release the
// proxy with Run or Close.
func New(config Config, options Options) (*Proxy, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config = config.withDefaults()
	options.Resolver = cmp.Or(options.Resolver, stdnet.DefaultResolver)
	w := world.Current()
	p := &Proxy{
		clock: newClock(w), options: options, events: newEventLog(),
		background: world.NewGroup(w), stopLock: world.NewLock(w), mu: world.NewLock(w),
	}
	p.log = slog.New(queuedHandler{cmp.Or(options.Logger, slog.Default()).Handler(), p.events})
	settings := core.Config{Backend: config.Backend, Cores: config.Cores, Logger: p.log}
	if config.NoSpin {
		settings.Spin = -1
	}
	var err error
	p.runtime, err = core.Start(settings)
	if err != nil {
		p.events.close()
		return nil, err
	}
	backend := p.runtime.Backend()
	facts := []any{"backend", backend.Name, "cores", len(p.runtime.Cores()), "reason", backend.Reason}
	if backend.Remedy != "" {
		facts = append(facts, "remedy", backend.Remedy)
	}
	p.log.Info("starting", facts...)
	p.alive, p.kill = context.WithCancel(context.Background())
	p.serving, p.stopServing = context.WithCancel(p.alive)
	p.access = newAccessLog(options.AccessLog, p.log, p.clock)
	p.origins.clock = p.clock
	p.lineage.open(p)
	p.plan.Store(new(plan))
	if err := p.prepare(config); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Proxy) prepare(config Config) (err error) {
	p.allowance, err = measureAllowance(p.world)
	if err != nil {
		return err
	}
	p.monitor = newMonitor(p)
	p.rolls = make([]roll, len(p.runtime.Cores()))
	adminSocket, err := p.inherit(config)
	if adminSocket != nil {
		defer adminSocket.Close()
	}
	if err != nil {
		return err
	}
	if err := p.apply(config); err != nil {
		return err
	}
	if config.Admin.Address != "" {
		p.admin, err = p.serveAdmin(config.Admin, adminSocket)
	}
	return err
}

// Logger returns a logger that passes records to Options.Logger without ever
// waiting for it, as the proxy's own do. A [Router] or [Balancer] may use it.
func (p *Proxy) Logger() *slog.Logger { return p.log }

// Addrs returns the addresses that are bound, in the order of Config.Listeners.
func (p *Proxy) Addrs() []net.Addr {
	return mapSlice(p.plan.Load().listeners, func(l *listener) net.Addr { return l.socket.addr() })
}

// AdminAddr returns the address of the admin endpoint, or nil if there is none.
func (p *Proxy) AdminAddr() net.Addr {
	if p.admin == nil {
		return nil
	}
	return p.admin.listener.Addr()
}

// Run serves until ctx is done. Then it fails its readiness check, accepts for
// Config.ShutdownDelay more, lets connections finish for Config.DrainTimeout,
// resets the rest and releases everything. Being stopped is no error.
// Run may be called once.
//
// If New has found a predecessor, Run first takes its place. When a successor has
// taken this proxy's, Run drains what could not move, without the delay.
func (p *Proxy) Run(ctx context.Context) error {
	if err := p.begin(); err != nil {
		return err
	}
	p.world.Wait(world.Forever, ctx.Done(), p.alive.Done(), p.lineage.over)
	if p.lineage.isOver() {
		return errors.Join(p.lineage.failure, p.stop())
	}
	p.ready.Store(false)
	if delay := p.plan.Load().config.ShutdownDelay; delay > 0 && p.alive.Err() == nil {
		p.log.Info("no longer ready, but still accepting", "delay", delay)
		p.sleep(p.alive, delay)
	}
	return p.stop()
}

func (p *Proxy) begin() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.draining:
		return ErrStopped
	case p.running:
		return errors.New("the proxy is already running")
	}
	p.running = true
	for _, l := range p.plan.Load().listeners {
		p.startAccepting(l.socket)
	}
	p.ready.Store(true)
	p.takeOver()
	return nil
}

// Close stops the proxy at once, also while it drains, and resets its
// connections. It returns when everything is released, and may be repeated.
func (p *Proxy) Close() error {
	p.kill()
	return p.stop()
}

// stop shuts p down once, and has later callers wait for that.
func (p *Proxy) stop() error {
	p.stopLock.Lock()
	defer p.stopLock.Unlock()
	if !p.stopped {
		p.stopped, p.stopErr = true, p.shutDown()
	}
	return p.stopErr
}

func (p *Proxy) shutDown() error {
	p.stopServing()
	p.mu.Lock()
	p.draining = true
	running, last := p.running, p.plan.Load()
	p.mu.Unlock()

	drain, cancel := world.WithTimeout(p.alive, p.world, last.config.DrainTimeout)
	defer cancel()
	p.leaveSeat(drain)
	replaced := p.lineage.isOver()
	p.ready.Store(replaced) // the service still is
	retiring := world.NewGroup(p.world)
	switch {
	case p.admin == nil:
	case replaced:
		retiring.Go(p.admin.retire)
	default:
		p.admin.offerAddress()
	}
	for _, s := range last.bound() {
		p.closeSocket(drain, s)
	}
	if running {
		p.log.Info("draining", "connections", p.open.Load(), "timeout", last.config.DrainTimeout)
	}
	p.moveStragglers(last.config.DrainTimeout)
	retiring.Wait()
	err := p.runtime.Shutdown(drain)

	p.kill()
	if p.admin != nil {
		p.admin.close()
	}
	p.background.Wait()
	p.access.newest.retire()
	p.access.close()
	if running {
		p.log.Info("stopped")
	}
	p.events.close()
	return err
}

// onEachCore runs body on every core and returns the first error. If ctx ends
// the wait, body may still be running.
func (p *Proxy) onEachCore(ctx context.Context, body func(t *core.Task) error) (first error) {
	tasks := mapSlice(p.runtime.Cores(), func(c *core.Core) *core.JoinHandle[struct{}] { return c.Go(body) })
	for _, task := range tasks {
		if _, err := future.BlockOn(ctx, task.Join()); first == nil {
			first = err
		}
	}
	return first
}
