package succession

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// linkEnv tells a process that its predecessor has started which descriptor is the link.
const linkEnv = "PERCORE_HANDOVER_FD"

const (
	// startPatience is how long a successor may take to get ready. It may have to
	// wait for a silent name server.
	startPatience = time.Minute
	// answerPatience is how long it may take over any other answer.
	answerPatience = 5 * time.Second
	// deathPatience is how long the door of a process that has died may outlive its link.
	deathPatience = 250 * time.Millisecond
)

// A Seat is a process's place between its predecessor and its successor. Its
// methods are called in the order TakeOver, Inherit, and then any of the rest.
type Seat struct {
	// Offer and Sockets came from the predecessor. If there is none, Offer is nil.
	// The sockets are the caller's to close.
	Offer   *Offer
	Sockets []int

	path    string // may be empty
	from    link
	knocked bool // from came through the door

	mu     sync.Mutex
	door   *door // nil unless successors are to ask this process
	closed bool
}

// Take asks for the sockets of the process that has started this one as its
// successor, or else of the one at path, which may be empty. If others are asking
// too, it waits for its turn, and then asks whichever process has taken over.
func Take(ctx context.Context, path string) (*Seat, error) {
	s := &Seat{path: path}
	if err := s.take(ctx); err != nil {
		return nil, s.describe(err)
	}
	return s, nil
}

func (s *Seat) describe(err error) error {
	if s.path == "" {
		return fmt.Errorf("hand-over: %w", err)
	}
	return fmt.Errorf("hand-over at %s: %w", s.path, err)
}

func (s *Seat) take(ctx context.Context) error {
	if number, ok := os.LookupEnv(linkEnv); ok {
		os.Unsetenv(linkEnv)
		fd, err := strconv.Atoi(number)
		if err != nil {
			return fmt.Errorf("%s: %w", linkEnv, err)
		}
		s.from, err = linkOn(fd)
		if err != nil {
			return fmt.Errorf("%s: %w", linkEnv, err)
		}
		return s.greet(ctx)
	}
	if s.path == "" {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 2*startPatience, errors.New("the process there does not answer"))
	defer cancel()
	s.knocked = true
	for {
		var err error
		s.from, s.door, err = knock(ctx, s.path)
		if err != nil || s.door != nil {
			return err
		}
		err = s.greet(ctx)
		// One that hangs up has stopped, or has handed over to somebody else.
		if !hungUp(err) || !pause(ctx) {
			return err
		}
	}
}

// greet gets the offer, or closes the link.
func (s *Seat) greet(ctx context.Context) (err error) {
	from := s.from
	defer func() {
		if err != nil {
			from.Close()
		}
	}()
	defer context.AfterFunc(ctx, func() { from.Close() })()
	if err := from.checkUser(); err != nil {
		return err
	}
	if err := from.send(message{Hello: &hello{Version: version, PID: os.Getpid()}}, nil); err != nil {
		return err
	}
	m, sockets, err := from.receive()
	switch {
	case err != nil && ctx.Err() != nil:
		err = context.Cause(ctx)
	case err != nil:
	case m.Refusal != "":
		err = fmt.Errorf("the predecessor refuses: %q", m.Refusal)
	case m.Offer == nil:
		err = errStranger
	case m.Offer.Version != version:
		err = fmt.Errorf("the predecessor speaks version %d of the protocol, and this process version %d", m.Offer.Version, version)
	default:
		s.Offer, s.Sockets = m.Offer, sockets
		s.makeRoom(m.Offer.Descriptors)
		return nil
	}
	closeAll(sockets)
	return err
}

// makeRoom grows the descriptor table by n. Each time that the kernel doubles it,
// it waits for all CPUs, for long enough to be felt by a connection on its way.
func (s *Seat) makeRoom(n int) {
	const own = 1024
	var limit unix.Rlimit
	if n <= 0 || unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return
	}
	_ = WithDescriptor(s.from, func(fd int) error { // it can grow later too
		high, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, int(min(uint64(n+n/8+own), limit.Cur-1)))
		if err == nil {
			err = unix.Close(high)
		}
		return err
	})
}

// TakeOver makes the predecessor stop accepting. Unless it fails, the caller is to
// start. It also succeeds if the predecessor has gone and left the path free.
func (s *Seat) TakeOver(ctx context.Context) error {
	if s.Offer == nil {
		return nil
	}
	if s.from.send(message{Ready: true}, nil) == nil {
		return nil
	}
	s.from.Close()
	if s.path == "" {
		return s.describe(errResumed)
	}
	return s.claimPath(ctx)
}

var errResumed = errors.New("the predecessor has given up, and serves on")

// claimPath makes a door, unless another process has one.
func (s *Seat) claimPath(ctx context.Context) error {
	if s.path == "" {
		return nil
	}
	for began := time.Now(); ; {
		other, own, err := knock(ctx, s.path)
		if err != nil {
			return s.describe(err)
		}
		if own != nil {
			s.keep(own)
			return nil
		}
		other.Close()
		if time.Since(began) > deathPatience || !pause(ctx) {
			return s.describe(errResumed)
		}
	}
}

func (s *Seat) keep(d *door) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.door = d
	if s.closed {
		d.remove()
	}
}

// An Heir takes a predecessor's connections.
type Heir interface {
	// Reserve reports whether c can be served, and if so sets aside what it needs.
	Reserve(c Connection) bool
	// Serve takes over the connections that have been reserved.
	Serve(batch []Connection)
	// Forgo is called in place of Serve if they have stayed where they were.
	Forgo()
}

// Inherit gives heir the connections that can move at once. A nil heir takes none.
// Afterwards successors may ask this process. If it fails, then another process
// serves the sockets, and this one should stop.
func (s *Seat) Inherit(ctx context.Context, heir Heir) error {
	if s.Offer == nil {
		return nil
	}
	defer context.AfterFunc(ctx, func() { s.from.Close() })()
	if !s.receive(heir) {
		s.from.Close()
	}
	if s.currentDoor() != nil || ctx.Err() != nil {
		return nil
	}
	return s.claimPath(ctx)
}

// InheritRest gives heir the connections that the predecessor sends while it
// drains, until it has ended or ctx is done.
func (s *Seat) InheritRest(ctx context.Context, heir Heir) {
	if s.Offer == nil {
		return
	}
	defer s.from.Close()
	defer context.AfterFunc(ctx, func() { s.from.Close() })()
	s.receive(heir)
}

// receive reports whether it has ended at a farewell, and not because the link broke.
func (s *Seat) receive(heir Heir) bool {
	for {
		m, fds, err := s.from.receive()
		switch {
		case err != nil && err != errNoDescriptors:
			return false
		case m.Farewell != nil:
			return s.takeDoor(m.Farewell, fds)
		case !s.takeBatch(heir, m.Batch, fds):
			return false
		}
	}
}

func (s *Seat) takeBatch(heir Heir, batch []Connection, fds []int) bool {
	taken := make([]bool, len(batch))
	if heir == nil || len(fds) != len(descriptorsOf(batch...)) {
		closeAll(fds)
		return s.from.send(message{Receipt: &receipt{taken}}, nil) == nil
	}
	var reserved []Connection
	for i, c := range batch {
		for j := range c.Sockets {
			c.Sockets[j].Descriptor, fds = fds[0], fds[1:]
		}
		taken[i] = heir.Reserve(c)
		if taken[i] {
			reserved = append(reserved, c)
		} else {
			c.Close()
		}
	}
	if s.from.send(message{Receipt: &receipt{taken}}, nil) != nil {
		heir.Forgo()
		for _, c := range reserved {
			c.Close()
		}
		return false
	}
	heir.Serve(reserved)
	return true
}

func (s *Seat) takeDoor(f *farewell, fds []int) bool {
	var d *door
	if len(fds) == 1 && (s.knocked || f.Door == s.path) {
		d, _ = doorOn(fds[0], s.path) // if not, the predecessor removes it and this process makes another
	} else {
		closeAll(fds)
	}
	err := s.from.send(message{Receipt: &receipt{[]bool{d != nil}}}, nil)
	switch {
	case d == nil:
	case err == nil:
		s.keep(d)
	default:
		d.Close()
	}
	return err == nil
}

func (s *Seat) currentDoor() *door {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.door
}

// Close gives up the path, unless a successor has it, and makes Await return. It
// may be called at any time, and more than once.
func (s *Seat) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.door != nil {
		s.door.remove()
		s.door = nil
	}
	if s.Offer != nil {
		s.from.Close()
	}
}
