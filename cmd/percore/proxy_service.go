package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/percore/percore/proxy"
)

// A serviceManager tells systemd, if that has started the proxy, how it is doing.
type serviceManager struct {
	started chan struct{} // closed once the proxy serves

	mu sync.Mutex
	// stopped and replaced say that the service is stopping, and that it is another
	// process's to report on.
	stopped, replaced bool
}

func newServiceManager() *serviceManager { return &serviceManager{started: make(chan struct{})} }

// notify is called with mu held.
func (m *serviceManager) notify(state string) {
	if !m.replaced {
		_, _ = daemon.SdNotify(false, state) // a manager that does not hear has its own timeouts
	}
}

// report sends a state that a service which is stopping is no longer in.
func (m *serviceManager) report(state string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.stopped {
		m.notify(state)
	}
}

func readyAs(pid int) string { return "MAINPID=" + strconv.Itoa(pid) + "\n" + daemon.SdNotifyReady }

func (m *serviceManager) serving() {
	m.report(readyAs(os.Getpid()))
	close(m.started)
}

// awaitServing reports whether the proxy began to serve before ctx was done.
func (m *serviceManager) awaitServing(ctx context.Context) bool {
	select {
	case <-m.started:
		return true
	case <-ctx.Done():
		return false
	}
}

// during reports a reload for as long as change takes.
func (m *serviceManager) during(change func()) {
	m.report(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
	change()
	m.report(daemon.SdNotifyReady)
}

func (m *serviceManager) stopping() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopped = true
	m.notify(daemon.SdNotifyStopping)
}

// replacedBy names the successor before this process exits, which would otherwise
// end the service.
func (m *serviceManager) replacedBy(pid int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notify(readyAs(pid))
	m.replaced = true
}

// feedWatchdog tells the watchdog, if there is one, whenever every core has answered.
func (m *serviceManager) feedWatchdog(ctx context.Context, p *proxy.Proxy) {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		p.Logger().Warn("cannot feed the watchdog", "error", err)
	}
	if limit == 0 {
		return
	}
	for ticks := time.Tick(max(limit/4, time.Millisecond)); ; {
		if p.Ping(ctx) == nil {
			m.mu.Lock()
			m.notify(daemon.SdNotifyWatchdog)
			m.mu.Unlock()
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// ownBinary returns the name under which this program was started, if it can tell.
// Unlike the file that runs, that follows a symbolic link to a later release.
func ownBinary() string {
	running, _ := os.Executable() // Upgrade would say that it cannot be started
	named, err := exec.LookPath(os.Args[0])
	if err != nil {
		return running
	}
	a, aErr := os.Stat(running)
	b, bErr := os.Stat(named)
	if aErr != nil || bErr != nil || !os.SameFile(a, b) {
		return running
	}
	named, _ = filepath.Abs(named)
	return named
}

// upgradeProxy starts binary with this process's arguments, and hands over to it.
func upgradeProxy(p *proxy.Proxy, binary string) {
	log := p.Logger()
	if os.Getpid() == 1 {
		log.Error("cannot upgrade: this is the first process of its container, which would end with it")
		return
	}
	cmd := &exec.Cmd{Path: binary, Args: os.Args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	// Without a process's id, the watchdog is the successor's too.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "WATCHDOG_PID=") })
	log.Info("starting a successor", "binary", binary)
	if err := p.Upgrade(cmd); err != nil && err != proxy.ErrStopped {
		log.Error("the upgrade failed; this process serves on", "error", err)
	}
}
