package confine_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/testkit/confine"
)

// probed lists the system calls on both sides of each profile's edges, and the new ones Go programs use.
var probed = map[string]uintptr{
	"mlock2":            unix.SYS_MLOCK2,
	"copy_file_range":   unix.SYS_COPY_FILE_RANGE,
	"statx":             unix.SYS_STATX,
	"pidfd_send_signal": unix.SYS_PIDFD_SEND_SIGNAL,
	"io_uring_setup":    unix.SYS_IO_URING_SETUP,
	"io_uring_enter":    unix.SYS_IO_URING_ENTER,
	"io_uring_register": unix.SYS_IO_URING_REGISTER,
	"open_tree":         unix.SYS_OPEN_TREE,
	"epoll_pwait2":      unix.SYS_EPOLL_PWAIT2,
}

// probe makes a system call with arguments so invalid that it has no effect, and names the error.
func probe(number uintptr) string {
	const bad = ^uintptr(0)
	_, _, errno := unix.Syscall6(number, bad, bad, bad, bad, bad, bad)
	return unix.ErrnoName(errno)
}

func TestFiltersRefuseTheirCallsAndNoOthers(t *testing.T) {
	// The children inherit the first process's answers, since that may be confined already.
	for call, number := range probed {
		if os.Getenv("OUTSIDE_"+call) == "" {
			t.Setenv("OUTSIDE_"+call, probe(number))
		}
	}
	setup := []string{"io_uring_setup"}
	ring := []string{"io_uring_setup", "io_uring_enter", "io_uring_register"}
	for _, tt := range []struct {
		profile, errno string
		refused        []string
	}{
		{"old-kernel", "ENOSYS", append([]string{"copy_file_range", "statx", "pidfd_send_signal", "open_tree", "epoll_pwait2"}, ring...)},
		{"docker", "EPERM", ring},
		{"errno=EPERM", "EPERM", setup},
		{"errno=ENOSYS", "ENOSYS", setup},
		{"errno=EACCES", "EACCES", setup},
		{"errno=ENOMEM", "ENOMEM", setup},
	} {
		t.Run(tt.profile, func(t *testing.T) {
			if !confine.Rerun(t, tt.profile) {
				return
			}
			want, got := map[string]string{}, map[string]string{}
			for call, number := range probed {
				want[call], got[call] = os.Getenv("OUTSIDE_"+call), probe(number)
			}
			for _, call := range tt.refused {
				want[call] = tt.errno
			}
			assert.Equal(t, want, got)
		})
	}
}

func TestMemlockRefusesToLockMoreThan64KiB(t *testing.T) {
	if !confine.Rerun(t, "memlock") {
		return
	}
	memory, err := unix.Mmap(-1, 0, 128<<10, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	assert.NoError(t, unix.Mlock(memory[:64<<10]))
	assert.Equal(t, unix.ENOMEM, unix.Mlock(memory))
	assert.Equal(t, unix.EPERM, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 1 << 20, Max: 1 << 20}))
}

func TestMemlockLeavesTheProgramItsFiles(t *testing.T) {
	wasRoot := os.Getenv("OUTSIDE_UID") == "0"
	t.Setenv("OUTSIDE_UID", strconv.Itoa(os.Geteuid()))
	if !confine.Rerun(t, "memlock") {
		return
	}
	assert.NoError(t, exec.Command(os.Args[0], "-test.list=^$").Run())
	assert.NoError(t, os.WriteFile(filepath.Join(t.TempDir(), "file"), nil, 0o600))
	if wasRoot {
		assert.Equal(t, 65534, os.Geteuid())
		assert.NoError(t, unix.Access(os.Getenv("HOME"), unix.W_OK))
		assert.NoError(t, os.MkdirAll(os.Getenv("GOCACHE"), 0o700))
	}
}

func TestExecNamesAMissingProgram(t *testing.T) {
	assert.ErrorContains(t, confine.Exec("docker", "no-such-program"), "no-such-program")
}

func TestRerunReportsWhatBecameOfTheChild(t *testing.T) {
	switch outcome := os.Getenv("CHILD_OUTCOME"); {
	case outcome == "":
	case !confine.Rerun(t, "memlock"):
		return
	case outcome == "fail":
		t.Fatal("the child's complaint")
	case outcome == "skip":
		t.Skip("the child's excuse")
	case outcome == "vanish":
		os.Exit(0)
	case outcome == "nest":
		t.Run("inner", func(t *testing.T) { confine.Rerun(t, "docker") })
		return
	}

	for outcome, want := range map[string]string{
		"fail":   `(?s)the child's complaint.*\n--- FAIL`,
		"skip":   `(?s)the child's excuse.*\n--- SKIP`,
		"vanish": `(?s)did not run this test.*\n--- FAIL`,
		"nest":   `(?s)does not nest.*\n--- FAIL`,
	} {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "CHILD_OUTCOME="+outcome)
		output, err := cmd.CombinedOutput()
		assert.Regexp(t, want, string(output))
		assert.Equal(t, outcome == "skip", err == nil, "%s: %v", outcome, err)
	}
}
