package net

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// SO_REUSEPORT lets every process of the same user into an address. This file
// keeps a group from joining others' sockets, and others from taking its clients.

func setReusePort(w world.World, sys int, on bool) error {
	return setOption(w, sys, unix.SOL_SOCKET, unix.SO_REUSEPORT, oneIf(on))
}

// bindShared sets SO_REUSEPORT and then binds, in the order that socket(7) demands.
func (e endpoint) bindShared(w world.World, sys int) error {
	if err := setReusePort(w, sys, true); err != nil {
		return err
	}
	return e.bind(w, sys)
}

// checkVacant fails if sys could not bind to at without SO_REUSEPORT. It returns
// at, with a vacant port if that had none.
func checkVacant(w world.World, sys int, at endpoint) (endpoint, error) {
	if at.ip.Port() == 0 && at.network.kind == unix.SOCK_STREAM {
		return at, nil // TCP picks a vacant port whatever the option
	}
	probe, err := at.newSocket(w, func(probe int) error {
		copyBindOptions(w, probe, sys)
		return at.bind(w, probe)
	})
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		return at, err
	case err != nil:
		return at, nil // the real bind will say what is wrong
	}
	defer w.Close(probe)
	return at.withPort(at.localOf(w, probe).ip.Port()), nil
}

// copyBindOptions copies the options that decide whether a bind succeeds.
func copyBindOptions(w world.World, to, from int) {
	for _, o := range [...]struct{ level, name int }{
		{unix.SOL_SOCKET, unix.SO_REUSEADDR},
		{unix.IPPROTO_IP, unix.IP_FREEBIND},
		{unix.IPPROTO_IP, unix.IP_TRANSPARENT},
		{unix.IPPROTO_IPV6, unix.IPV6_V6ONLY},
	} {
		if value, err := getOption(w, from, o.level, o.name); err == nil {
			_ = setOption(w, to, o.level, o.name, value) // from was allowed to
		}
	}
	w.CopyDevice(to, from)
}

// isIPv4Half reports whether e is 0.0.0.0, spelled out.
func (e endpoint) isIPv4Half() bool { return !e.anyHost && e.ip.Addr() == netip.IPv4Unspecified() }

// isIPv6Half reports whether e is [::], spelled out, and may take IPv4 too.
func (e endpoint) isIPv6Half() bool {
	return !e.anyHost && e.ip.Addr() == netip.IPv6Unspecified() && e.network.family == unix.AF_UNSPEC
}

// steer has the kernel choose among the sockets of members alone.
//
// The kernel numbers the sockets of an address as they come, and gives the number
// of one that leaves to the last. If the last is a stranger's, ours keep their
// numbers. If not, some of ours are out of range, which makes the kernel choose
// among all by its own hash.
func steer(w world.World, members []*member) error {
	return w.Steer(members[0].sys, steeringProgram(members))
}

// unsteer leaves the address of sys to whoever else has bound it.
func unsteer(w world.World, sys int) {
	_ = setOption(w, sys, unix.SOL_SOCKET, unix.SO_DETACH_REUSEPORT_BPF, 0) // it needs Linux 5.3
}

// steeringProgram returns classic BPF that yields the slot of one of members, by
// a hash of the sender's address and port.
func steeringProgram(members []*member) []unix.SockFilter {
	const (
		ipHeader = 0xfff00000 // SKF_NET_OFF
		golden   = 0x9e3779b1

		loadByte = unix.BPF_LD | unix.BPF_B | unix.BPF_ABS
		loadWord = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		loadAtX  = unix.BPF_LD | unix.BPF_W | unix.BPF_IND
		saveInX  = unix.BPF_MISC | unix.BPF_TAX
		atLeast  = unix.BPF_JMP | unix.BPF_JGE // Jt and Jf count the instructions to skip
		alu      = unix.BPF_ALU
	)
	mixIn := func(offset uint32) []unix.SockFilter {
		return []unix.SockFilter{
			{Code: alu | unix.BPF_MUL, K: golden},
			{Code: saveInX},
			{Code: loadWord, K: ipHeader + offset},
			{Code: alu | unix.BPF_ADD | unix.BPF_X},
		}
	}
	// Each of these hashes the ports, which follow the header, and the source.
	ipv6 := []unix.SockFilter{{Code: loadWord, K: ipHeader + 40}}
	for offset := uint32(8); offset < 24; offset += 4 {
		ipv6 = append(ipv6, mixIn(offset)...)
	}
	ipv4 := []unix.SockFilter{
		{Code: alu | unix.BPF_AND, K: 0xf},
		{Code: alu | unix.BPF_MUL, K: 4},
		{Code: saveInX},
		{Code: loadAtX, K: ipHeader},
	}
	ipv4 = append(ipv4, mixIn(12)...)
	ipv4 = append(ipv4, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(ipv6))})

	program := []unix.SockFilter{{Code: loadByte, K: ipHeader}, {Code: atLeast, K: 0x60, Jt: uint8(len(ipv4))}}
	program = append(program, ipv4...)
	program = append(program, ipv6...)
	program = append(program, []unix.SockFilter{
		// A product's low bits know nothing of its factors' high ones, so fold those in.
		{Code: saveInX},
		{Code: alu | unix.BPF_RSH, K: 16},
		{Code: alu | unix.BPF_XOR | unix.BPF_X},
		{Code: alu | unix.BPF_MUL, K: golden},
		{Code: alu | unix.BPF_RSH, K: 16},
		{Code: alu | unix.BPF_MOD, K: uint32(len(members))},
	}...)
	next := 0
	for _, m := range members {
		if gap := m.slot - next; gap > 0 {
			program = append(program,
				unix.SockFilter{Code: atLeast, K: uint32(next), Jf: 1},
				unix.SockFilter{Code: alu | unix.BPF_ADD, K: uint32(gap)})
		}
		next = m.slot + 1
	}
	return append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_A})
}
