package kernel

import (
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/world"
)

// firstDescriptor is above the numbers of real descriptors, so that a real call on
// one of ours fails, and so does the reverse.
const firstDescriptor = 1 << 30

// An object is what a descriptor names: a socket, a file or an end of a pipe.
type object interface {
	fmt.Stringer
	// events returns the poll(2) events that hold.
	events() int16
	// release is called when its last descriptor is closed.
	release()
}

// A description is what duplicates share.
type description struct {
	object
	flags, holders int
}

type descriptor struct {
	*description
	opener world.Task
}

// reserve reports why p cannot have another descriptor, if so.
func (p *Process) reserve() unix.Errno {
	h := p.host
	if p.dead {
		return unix.EIO
	}
	if p.working { // no program can be expected to start without descriptors
		if d := h.injectFor(descriptorShortage, outages[:4], "the host has no descriptors for"); d > 0 {
			h.shortUntil = p.k.now() + d
		}
	}
	if p.outOfDescriptors() {
		h.trace(Event, "is out of descriptors")
		return unix.EMFILE
	}
	return 0
}

func (p *Process) outOfDescriptors() bool {
	return p.open >= p.host.descriptorLimit || p.k.now() < p.host.shortUntil
}

// install gives d the lowest free number.
func (p *Process) install(d *description) int {
	i := slices.Index(p.descriptors, nil)
	if i < 0 {
		i = len(p.descriptors)
		p.descriptors = append(p.descriptors, nil)
	}
	p.descriptors[i] = &descriptor{d, p.task}
	d.holders++
	p.open++
	return firstDescriptor + i
}

// find returns nil if fd is not open.
func (p *Process) find(fd int) *descriptor {
	if i := fd - firstDescriptor; i >= 0 && i < len(p.descriptors) {
		return p.descriptors[i]
	}
	return nil
}

// use enters the kernel and finds fd.
func (p *Process) use(fd int) *descriptor {
	p.enter()
	d := p.find(fd)
	switch {
	case d != nil || p.dead:
	case fd >= 0 && fd < firstDescriptor:
		p.k.Fail("real descriptor", fmt.Sprintf("%s: the real descriptor %d was given to a simulated host, which can adopt no socket or file of package net or os", p.host.Name, fd))
	default:
		p.k.Fail("closed descriptor", fmt.Sprintf("%s: a descriptor was used after it was closed", p.host.Name))
	}
	return d
}

func (p *Process) events(fd int) int16 {
	if d := p.find(fd); d != nil {
		return d.events()
	}
	return unix.POLLERR | unix.POLLHUP
}

// Events implements world.Descriptors.
func (p *Process) Events(fd int, wanted int16) int16 {
	p.use(fd)
	return p.events(fd) & (wanted | unix.POLLERR | unix.POLLHUP)
}

// CloseSocket implements world.Sockets.
func (p *Process) CloseSocket(fd int) { p.Close(fd) }

// Close implements world.Descriptors.
func (p *Process) Close(fd int) {
	d := p.use(fd)
	if d == nil {
		return
	}
	p.descriptors[fd-firstDescriptor] = nil
	p.open--
	d.holders--
	if d.holders == 0 {
		d.release()
	}
}

// Dup implements world.Descriptors.
func (p *Process) Dup(fd int) (int, error) {
	d := p.use(fd)
	if d == nil {
		return -1, unix.EBADF
	}
	if errno := p.reserve(); errno != 0 {
		return -1, errno
	}
	return p.install(d.description), nil
}

// Flags implements world.Descriptors.
func (p *Process) Flags(fd int) (int, error) {
	if d := p.use(fd); d != nil {
		return d.flags, nil
	}
	return -1, unix.EBADF
}

// SetFlags implements world.Descriptors.
func (p *Process) SetFlags(fd, flags int) error {
	const changeable = unix.O_APPEND | unix.O_NONBLOCK
	d := p.use(fd)
	if d == nil {
		return unix.EBADF
	}
	d.flags = d.flags&^changeable | flags&changeable
	return nil
}

// DescriptorUse implements world.Descriptors.
func (p *Process) DescriptorUse() (open, limit int64, err error) {
	p.enter()
	return int64(p.open), int64(p.host.descriptorLimit), nil
}

func asError(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

func bytesOf(part unix.Iovec) []byte { return unsafe.Slice(part.Base, part.Len) }

func gather(parts []unix.Iovec) (all []byte) {
	if len(parts) == 1 {
		return bytesOf(parts[0])
	}
	for _, part := range parts {
		all = append(all, bytesOf(part)...)
	}
	return all
}

// scatter has read fill a buffer of the size of parts, and spreads it over them.
func scatter(parts []unix.Iovec, read func([]byte) (int, unix.Errno)) (int, unix.Errno) {
	if len(parts) == 1 {
		return read(bytesOf(parts[0]))
	}
	all := gather(parts)
	n, errno := read(all)
	rest := all[:n]
	for _, part := range parts {
		rest = rest[copy(bytesOf(part), rest):]
	}
	return n, errno
}
