package soak

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	reloadFailed  = "reload failed; the old configuration stays"
	maxComplaints = 64 << 10
)

// A child is the running proxy.
type child struct {
	cmd      *exec.Cmd
	events   chan event
	stopping atomic.Bool
	killed   chan struct{}

	exited chan struct{}
	// These may be read once exited is closed.
	status     error
	complaints strings.Builder
}

// An event is the keys and values of a line in the proxy's log.
type event map[string]string

var attribute = regexp.MustCompile(`(\w+)=("(?:[^"\\]|\\.)*"|\S*)`)

func parseEvent(line string) event {
	e := event{}
	for _, match := range attribute.FindAllStringSubmatch(line, -1) {
		if text, err := strconv.Unquote(match[2]); err == nil {
			match[2] = text
		}
		e[match[1]] = match[2]
	}
	return e
}

// start runs the proxy, and calls fail if it exits before it is asked to.
func start(program, config string, fail func(error)) (*child, error) {
	c := &child{
		cmd:    exec.Command(program, "proxy", "--config", config),
		events: make(chan event, 64),
		killed: make(chan struct{}),
		exited: make(chan struct{}),
	}
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	log, err := c.cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(c.exited)
		for lines := bufio.NewReader(log); ; {
			line, err := lines.ReadString('\n')
			c.hear(line)
			if err != nil {
				break
			}
		}
		c.status = c.cmd.Wait()
		if !c.stopping.Load() {
			fail(fmt.Errorf("the proxy ended by itself: %v", c.cmd.ProcessState))
		}
	}()
	return c, nil
}

// hear sorts a line of the log. Warnings are shown but are no fault: a busy machine causes some.
func (c *child) hear(line string) {
	if e := parseEvent(line); e["level"] == "INFO" || e["msg"] == reloadFailed {
		select {
		case c.events <- e:
		case <-c.killed:
		}
	} else if c.complaints.Len() < maxComplaints {
		c.complaints.WriteString(line)
	}
}

func (c *child) next(ctx context.Context) (event, error) {
	select {
	case e := <-c.events:
		return e, nil
	case <-time.After(patience):
		return nil, errors.New("the proxy's log has gone quiet")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// A greeting is what the proxy says as it starts.
type greeting struct{ backend, admin, plain, secure string }

func (c *child) awaitStart(ctx context.Context) (g greeting, err error) {
	for g.backend == "" || g.admin == "" || g.plain == "" || g.secure == "" {
		switch e, err := c.next(ctx); {
		case err != nil:
			return g, err
		case e["msg"] == "starting":
			g.backend = e["backend"]
		case e["msg"] == "serving the admin endpoint":
			g.admin = e["address"]
		case e["msg"] == "listening" && e["listener"] == "plain":
			g.plain = e["address"]
		case e["msg"] == "listening" && e["listener"] == "secure":
			g.secure = e["address"]
		}
	}
	return g, nil
}

// stop asks the proxy to exit, and checks that it does so cleanly.
func (c *child) stop(ctx context.Context) error {
	c.stopping.Store(true)
	if err := c.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return c.awaitExit(ctx)
}

func (c *child) awaitExit(ctx context.Context) error {
	select {
	case <-c.exited:
		if c.status != nil {
			return fmt.Errorf("the proxy did not stop cleanly: %w", c.status)
		}
		return nil
	case <-time.After(patience):
		return errors.New("the proxy did not exit")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *child) kill() {
	close(c.killed)
	_ = c.cmd.Process.Kill() // it may have exited
	<-c.exited
}
