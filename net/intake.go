package net

import (
	"github.com/percore/percore/internal/poll"
	"github.com/percore/percore/internal/reactor"
)

// An intake is where a member's clients or datagrams come from.
type intake struct {
	// These do not change once the member has a group.
	home   *reactor.Reactor
	socket *socket

	// spareNumbers are the inherited sockets that it serves beside its own, since
	// their group has too few members. They are guarded by groups.
	spareNumbers []int

	// These are the core's.
	spares []*poll.FD
	turn   int
	paused bool
	// mute keeps a core from reading a duplicate of an inherited UDP socket, which
	// would scatter one sender's datagrams over the cores.
	mute bool
}

// addSpare has m serve sys too. It is called with groups locked.
func (m *member) addSpare(sys int) {
	m.spareNumbers = append(m.spareNumbers, sys)
	s := m.socket
	posted := m.home.Post(func() {
		if s.closed {
			s.home.World.Close(sys)
			return
		}
		fd := new(poll.FD)
		s.home.Add(fd, sys, s.fd.Kind)
		fd.Shared, fd.Waiter[poll.In] = true, (*readAlarm)(s)
		m.spares = append(m.spares, fd)
	})
	if !posted {
		m.spareNumbers = m.spareNumbers[:len(m.spareNumbers)-1]
		m.home.World.Close(sys)
	}
}

func (m *member) resume() {
	m.paused = m.mute
	m.socket.wake(poll.In)
}

func (m *member) closeSpares() {
	for _, fd := range m.spares {
		fd.Close()
	}
}

// inTurn calls try with own and with each spare, until one does not have to wait.
func (in *intake) inTurn(own *poll.FD, try func(fd *poll.FD) (int, error)) (int, error) {
	if in.paused {
		return 0, poll.ErrWait
	}
	for range len(in.spares) + 1 {
		fd := own
		if in.turn > 0 {
			fd = in.spares[in.turn-1]
		}
		in.turn++
		if in.turn > len(in.spares) {
			in.turn = 0
		}
		if n, err := try(fd); !isWait(err) {
			return n, err
		}
	}
	return 0, poll.ErrWait
}

// withSpares returns what steer needs in order to reach the spares of members too.
func withSpares(members []*member) []*member {
	total := len(members)
	for _, m := range members {
		total += len(m.spareNumbers)
	}
	if total == len(members) {
		return members
	}
	return firstSlots(members[0].sys, total)
}

// firstSlots stands for the first n sockets on the address of sys.
func firstSlots(sys, n int) []*member {
	members := make([]*member, n)
	for slot := range members {
		members[slot] = &member{sys: sys, slot: slot}
	}
	return members
}
