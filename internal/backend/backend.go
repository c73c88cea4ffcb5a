// Package backend names the drivers, and explains why one cannot start.
package backend

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/epoll/epolldriver"
	"github.com/percore/percore/internal/host"
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/world"
	"github.com/percore/percore/ring/ringdriver"
)

// An Opener opens a driver, on the thread that will use it.
type Opener func(*poll.Table, ringdriver.Options) (poll.Driver, error)

// A Level is one backend.
type Level struct {
	Name string
	Open Opener
}

// A Provider is a World that brings its own driver, which its runtimes use
// whatever backend they ask for.
type Provider interface {
	world.World
	Level() Level
}

// The levels, best first.
var (
	Full  = Level{"io_uring-full", ringdriver.OpenFull}
	Basic = Level{"io_uring-basic", ringdriver.OpenBasic}
	Files = Level{"io_uring-files", openFiles}
	Epoll = Level{"epoll", openEpoll}
)

func openEpoll(t *poll.Table, _ ringdriver.Options) (poll.Driver, error) {
	return epolldriver.Open(t)
}

func openFiles(t *poll.Table, o ringdriver.Options) (poll.Driver, error) {
	sockets, err := epolldriver.Open(t)
	if err != nil {
		return nil, err
	}
	d, err := ringdriver.OpenFiles(t, o, sockets)
	if err != nil {
		sockets.Close()
	}
	return d, err
}

// Choices returns the levels that a lower-case name allows, best first.
func Choices(name string) ([]Level, error) {
	// Whoever names io_uring gets it, also on kernels where it is not to be trusted.
	all := []Level{Full, {Basic.Name, ringdriver.ForceBasic}, Files, Epoll}
	switch name {
	case "auto":
		return []Level{Full, Basic, Files, Epoll}, nil
	case "io_uring":
		return all[:2], nil
	}
	names := []string{"auto", "io_uring"}
	for _, level := range all {
		if level.Name == name {
			return []Level{level}, nil
		}
		names = append(names, level.Name)
	}
	return nil, fmt.Errorf("unknown backend %q: want one of %s", name, strings.Join(names, ", "))
}

const allowInSeccomp = "allow io_uring_setup, io_uring_enter and io_uring_register; " +
	"with Docker or Podman, add --security-opt seccomp=deploy/seccomp.json"

// Explain says in plain words why a level failed with err on h, and what would
// mend that, if anything is known to.
func Explain(h host.Host, err error) (cause, remedy string) {
	filtered := strings.Contains(h.Read("proc/thread-self/status"), "Seccomp:\t2")
	disabled := h.Read("proc/sys/kernel/io_uring_disabled")
	denied := errors.Is(err, unix.EPERM)
	switch {
	case errors.Is(err, ringdriver.ErrTooOld):
		return "this kernel is too old", "run Linux 6.1 or later"
	case denied && (disabled == "2" || disabled == "1" && !filtered):
		return "io_uring is turned off by the sysctl kernel.io_uring_disabled=" + disabled,
			"set it to 0, or to 1 and join the group in kernel.io_uring_group"
	case filtered && (denied || errors.Is(err, unix.ENOSYS)):
		return "io_uring is refused by a seccomp filter, such as a container's default", allowInSeccomp
	case errors.Is(err, unix.ENOSYS):
		return "this kernel has no io_uring", "run Linux 5.1 or later, built with CONFIG_IO_URING"
	case denied || errors.Is(err, unix.EACCES):
		return "io_uring is refused by a security policy", "allow io_uring in the SELinux, AppArmor or sandbox policy"
	case errors.Is(err, unix.ENOMEM):
		return "there is too little locked memory for a ring",
			fmt.Sprintf("raise RLIMIT_MEMLOCK to %d KiB for each core of this user's processes (ulimit -l, or --ulimit memlock=)", ringdriver.LockedPerCore>>10)
	case errors.Is(err, unix.ENOSPC):
		return "this user has too many epoll watches", "raise the sysctl fs.epoll.max_user_watches"
	case errors.Is(err, unix.EMFILE):
		return "the process is out of descriptors", "raise RLIMIT_NOFILE (ulimit -n)"
	}
	return "its set-up failed", ""
}
