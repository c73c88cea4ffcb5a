// Package confine runs a program where the kernel really refuses io_uring or locked memory, so that
// tests meet the errors that users meet. It is a test aid, not a security boundary.
//
// The profiles are:
//
//	old-kernel  ENOSYS from io_uring and every other system call newer than Linux 4.4
//	docker      EPERM from the three io_uring calls, as under Docker's default seccomp profile
//	errno=NAME  EPERM, ENOSYS, EACCES or ENOMEM from io_uring_setup alone
//	memlock     RLIMIT_MEMLOCK of 64 KiB; root becomes nobody, and so loses CAP_IPC_LOCK
//
// All work for root and for an ordinary user, and hold for the program's threads and children.
// old-kernel hides system calls only: newer flags of older calls, and uname, are unchanged.
// memlock refuses rings only on kernels that charge for them; errno=ENOMEM does so on all.
package confine

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// refusals holds the profiles that are seccomp filters.
var refusals = map[string]refusal{
	// Numbers are handed out in order, and on both architectures mlock2 was the last that 4.4 added.
	"old-kernel":   {unix.SYS_MLOCK2 + 1, lastSyscall, unix.ENOSYS},
	"docker":       {unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_REGISTER, unix.EPERM},
	"errno=EPERM":  {unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_SETUP, unix.EPERM},
	"errno=ENOSYS": {unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_SETUP, unix.ENOSYS},
	"errno=EACCES": {unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_SETUP, unix.EACCES},
	"errno=ENOMEM": {unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_SETUP, unix.ENOMEM},
}

// Exec gives the calling process over to program, run under profile. It returns only if the program
// could not start; the caller may be partly confined by then, and should exit.
func Exec(profile, program string, args ...string) error {
	refused, filtered := refusals[profile]
	if !filtered && profile != "memlock" {
		return fmt.Errorf("unknown profile %q: want old-kernel, docker, memlock or errno=EPERM|ENOSYS|EACCES|ENOMEM", profile)
	}
	path, err := exec.LookPath(program)
	if err != nil {
		return err
	}

	// A filter and a parent-death signal both belong to one thread.
	runtime.LockOSThread()
	if filtered {
		err = refused.install()
	} else {
		err = limitLockedMemory()
	}
	if err != nil {
		return err
	}

	if !filtered && os.Geteuid() == 0 {
		status, err := runAsNobody(path, args)
		if err != nil {
			return fmt.Errorf("run %q as nobody: %w", program, err)
		}
		os.Exit(status)
	}
	err = syscall.Exec(path, append([]string{program}, args...), os.Environ())
	return fmt.Errorf("exec %q: %w", program, err)
}

// limitLockedMemory lowers the hard limit too, so that the program cannot raise the soft one again.
func limitLockedMemory() error {
	const limit = 64 << 10
	return os.NewSyscallError("setrlimit", unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}))
}
