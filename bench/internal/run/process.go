package run

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/bench/internal/serve"
)

const startTimeout = 20 * time.Second

// A process is a running contender, with whatever it has forked.
type process struct {
	address string
	cmd     *exec.Cmd
	dir     string
	exited  chan struct{}

	// ask and answers are the pipes of a serve.Child, and nil for other programs.
	ask     io.Writer
	answers *json.Decoder
	// syscalls are the kernel's counters, if they were asked for.
	syscalls []*os.File
}

// freePort returns a port below those that Linux hands out by default. One of
// those could go to another program before the contender listens on it.
func freePort() (port int, err error) {
	const lowest, ephemeral, attempts = 12000, 32768, 100
	for range attempts {
		port = lowest + rand.IntN(ephemeral-lowest)
		var ln net.Listener
		if ln, err = net.Listen("tcp", loopback(port)); err == nil {
			return port, ln.Close()
		}
	}
	return 0, err
}

// launch starts c for a load, on the server's CPUs, and returns once it serves.
func (r *runner) launch(ctx context.Context, c *contender, l result.Load, upstream int) (_ *process, err error) {
	p := &process{exited: make(chan struct{})}
	p.dir, err = os.MkdirTemp("", "percore-bench")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("contender %s did not start: %w%s", c.Name, err, p.lastWords())
			p.kill()
		}
	}()
	s, err := newSite(p.dir, l, upstream)
	if err != nil {
		return nil, err
	}
	p.address = loopback(s.Port)
	argv, err := r.commandLine(c, s)
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(p.dir, "stderr"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd = exec.Command(argv[0], argv[1:]...)
	p.cmd.Stderr, p.cmd.SysProcAttr = log, &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if c.peer != nil && s.Log != "" { // HAProxy has no log files of its own
		accessLog, err := os.Create(s.Log)
		if err != nil {
			return nil, err
		}
		defer accessLog.Close()
		p.cmd.Stdout = accessLog
	}
	if c.spec != nil {
		in, inErr := p.cmd.StdinPipe()
		out, outErr := p.cmd.StdoutPipe()
		if err := cmp.Or(inErr, outErr); err != nil {
			return nil, err
		}
		p.ask, p.answers = in, json.NewDecoder(out)
	}
	if err := p.start(r.serverCPUs[:min(l.Cores, len(r.serverCPUs))]); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := p.awaitService(ctx, l.Workload); err != nil || !r.CountSyscalls {
		return p, err
	}
	return p, p.countSyscalls()
}

func (r *runner) commandLine(c *contender, s site) ([]string, error) {
	switch {
	case c.spec != nil:
		spec := *c.spec
		spec.Load, spec.Listen, spec.Upstream = s.Load, "127.0.0.1:0", loopback(s.Upstream)
		spec.CertFile, spec.LogFile = s.Cert, s.Log
		text, err := json.Marshal(spec)
		return append(slices.Clone(r.Self), string(text)), err
	case c.peer != nil:
		return c.peer.command(s, c.peer.run)
	}
	return []string{"sh", "-c", "exec env " + s.fill(c.command)}, nil
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// start forks from a thread that has the process's CPUs, since a child inherits
// them, and that lives as long as the child, since its death signal follows it.
func (p *process) start(cpus []int) error {
	started := make(chan error)
	go func() {
		defer close(p.exited)
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var own, set unix.CPUSet
		for _, cpu := range cpus {
			set.Set(cpu)
		}
		err := cmp.Or(unix.SchedGetaffinity(0, &own), unix.SchedSetaffinity(0, &set))
		if err == nil {
			err = p.cmd.Start()
			_ = unix.SchedSetaffinity(0, &own) // it was allowed a moment ago
		}
		started <- err
		if err == nil {
			_ = p.cmd.Wait()
		}
	}()
	return <-started
}

func (p *process) awaitService(ctx context.Context, w result.Workload) error {
	if p.answers != nil {
		defer context.AfterFunc(ctx, func() { p.signal(syscall.SIGKILL) })()
		var status serve.Status
		if err := p.answers.Decode(&status); err != nil {
			return cmp.Or(ctx.Err(), errExited)
		}
		p.address = status.Address
		return nil
	}
	for !answersOn(p.address, w) {
		select {
		case <-p.exited:
			return errExited
		case <-ctx.Done():
			return fmt.Errorf("nothing answers on %s: %w", p.address, ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

var errExited = errors.New("it exited")

func answersOn(address string, w result.Workload) bool {
	network := "tcp"
	if w == result.UDP {
		network = "udp"
	}
	conn, err := net.DialTimeout(network, address, time.Second)
	if err != nil {
		return false
	}
	defer conn.Close()
	if w == result.UDP {
		_ = conn.SetDeadline(time.Now().Add(100 * time.Millisecond))
		_, _ = conn.Write([]byte{0})
		_, err = conn.Read(make([]byte, 1))
	}
	return err == nil
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil && p.cmd.Process != nil
	}
}

// signal sends sig to the process's group, unless its id may have been reused.
func (p *process) signal(sig syscall.Signal) {
	if p.running() {
		_ = syscall.Kill(-p.cmd.Process.Pid, sig)
	}
}

// lastWords returns the end of the process's standard error, for a message.
func (p *process) lastWords() string {
	said, _ := os.ReadFile(filepath.Join(p.dir, "stderr"))
	if text := strings.TrimSpace(string(said[max(len(said)-600, 0):])); text != "" {
		return fmt.Sprintf("; it said %q", text)
	}
	return ""
}

func (p *process) kill() {
	if p.running() {
		p.signal(syscall.SIGKILL)
		<-p.exited
	}
	for _, counter := range p.syscalls {
		_ = counter.Close()
	}
	_ = os.RemoveAll(p.dir)
}
