package backend_test

import (
	"fmt"
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/host"
	"github.com/percore/percore/ring/ringdriver"
)

func ExampleChoices() {
	levels, _ := backend.Choices("io_uring")
	for _, level := range levels {
		fmt.Println(level.Name)
	}
	// Output:
	// io_uring-full
	// io_uring-basic
}

func TestOnlyAutoFallsBackToEpoll(t *testing.T) {
	for name, want := range map[string][]string{
		"auto":           {"io_uring-full", "io_uring-basic", "io_uring-files", "epoll"},
		"io_uring-files": {"io_uring-files"},
		"epoll":          {"epoll"},
	} {
		levels, err := backend.Choices(name)
		require.NoError(t, err)
		var got []string
		for _, level := range levels {
			got = append(got, level.Name)
		}
		assert.Equal(t, want, got)
	}
}

func TestUnknownBackendIsRefusedWithTheChoices(t *testing.T) {
	_, err := backend.Choices("mine")
	assert.ErrorContains(t, err, `unknown backend "mine": want one of auto, io_uring, io_uring-full`)
}

func TestExplainTellsRefusalsApart(t *testing.T) {
	for _, c := range []struct {
		err                            error
		seccomp, sysctl, cause, remedy string
	}{
		{ringdriver.ErrTooOld, "2", "0", "too old", "6.1"},
		{unix.EPERM, "2", "0", "seccomp", "io_uring_setup"},
		{unix.EPERM, "2", "1", "seccomp", "io_uring_setup"},
		{unix.EPERM, "2", "2", "io_uring_disabled=2", "set it to 0"},
		{unix.EPERM, "0", "1", "io_uring_disabled=1", "io_uring_group"},
		{unix.EPERM, "0", "0", "security policy", "SELinux"},
		{unix.EACCES, "2", "0", "security policy", "SELinux"},
		{unix.ENOSYS, "2", "", "seccomp", "io_uring_setup"},
		{unix.ENOSYS, "0", "", "no io_uring", "5.1"},
		{unix.ENOMEM, "0", "0", "locked memory", "RLIMIT_MEMLOCK"},
		{unix.EMFILE, "0", "0", "descriptors", "RLIMIT_NOFILE"},
		{unix.EIO, "0", "0", "set-up failed", ""},
	} {
		cause, remedy := backend.Explain(host.Host{Root: fstest.MapFS{
			"proc/thread-self/status":           {Data: []byte("Seccomp:\t" + c.seccomp + "\n")},
			"proc/sys/kernel/io_uring_disabled": {Data: []byte(c.sysctl + "\n")},
		}}, os.NewSyscallError("io_uring_setup", c.err))
		assert.Contains(t, cause, c.cause, c)
		assert.Contains(t, remedy, c.remedy, c)
	}
}
