package confine

import (
	"fmt"
	"math"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

const lastSyscall = math.MaxUint32

// A refusal answers errno to the system calls numbered first to last.
type refusal struct {
	first, last uint32
	errno       unix.Errno
}

var auditArch = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}

// install filters the calling thread, and whatever it starts or execs, for good.
func (r refusal) install() error {
	arch, ok := auditArch[runtime.GOARCH]
	if !ok {
		return fmt.Errorf("no seccomp filter for %s", runtime.GOARCH)
	}
	const (
		numberOffset, archOffset = 0, 4 // in struct seccomp_data

		load = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		jump = unix.BPF_JMP | unix.BPF_K // Jt and Jf count the instructions to skip
		ret  = unix.BPF_RET | unix.BPF_K
	)
	filter := []unix.SockFilter{
		// Another ABI numbers its calls differently, so all of them are refused.
		{Code: load, K: archOffset},
		{Code: jump | unix.BPF_JEQ, K: arch, Jf: 3},
		{Code: load, K: numberOffset},
		{Code: jump | unix.BPF_JGE, K: r.first, Jf: 2},
		{Code: jump | unix.BPF_JGT, K: r.last, Jt: 1},
		{Code: ret, K: unix.SECCOMP_RET_ERRNO | uint32(r.errno)},
		{Code: ret, K: unix.SECCOMP_RET_ALLOW},
	}

	// Without this, only a privileged process may install a filter.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("set no_new_privs: %w", err)
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// x/sys has no typed wrapper for seccomp.
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return fmt.Errorf("install seccomp filter: %w", errno)
	}
	return nil
}
