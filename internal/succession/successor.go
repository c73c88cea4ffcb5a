package succession

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A Successor is a process that wants to take over. Its methods are called in the
// order of the protocol. Once one has failed, so do the rest.
type Successor struct {
	// PID is its process, once it has been greeted.
	PID int

	seat   *Seat
	to     link
	forget func() bool // the context of AbandonWith
}

// ErrNoDoor is the error of Await once no successor can ask this process.
var ErrNoDoor = errors.New("no successor can ask this process")

// Await returns the next process that knocks. After any error but ErrNoDoor, it
// may be called again.
func (s *Seat) Await() (*Successor, error) {
	d := s.currentDoor()
	if d == nil {
		return nil, ErrNoDoor
	}
	conn, err := d.AcceptUnix()
	if errors.Is(err, net.ErrClosed) {
		return nil, ErrNoDoor
	}
	if err != nil {
		time.Sleep(20 * retryPause) // descriptors have run out
		return nil, err
	}
	return &Successor{seat: s, to: link{conn}}, nil
}

// Start starts cmd as a successor, which needs no door.
func (s *Seat) Start(cmd *exec.Cmd) (*Successor, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(ends[1]), "hand-over")
	defer theirs.Close()
	to, err := linkOn(ends[0])
	if err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Environ(), linkEnv+"="+strconv.Itoa(3+len(cmd.ExtraFiles)))
	cmd.ExtraFiles = append(slices.Clip(cmd.ExtraFiles), theirs)
	if err := cmd.Start(); err != nil {
		to.Close()
		return nil, err
	}
	return &Successor{PID: cmd.Process.Pid, seat: s, to: to}, nil
}

// ErrNoHello is the error of Greet for a process that came to the door and left
// without a word, as one does that only looks whether somebody is there.
var ErrNoHello = errors.New("the successor left without a word")

// Abandon makes the step that is under way, or else the next, fail. It may be
// called from any goroutine.
func (n *Successor) Abandon() {
	n.to.hurry()
	_ = n.to.CloseWrite() // it may be closed
}

// AbandonWith has Abandon called when ctx is done.
func (n *Successor) AbandonWith(ctx context.Context) { n.forget = context.AfterFunc(ctx, n.Abandon) }

// Greet finds out whether n may take over.
func (n *Successor) Greet() error {
	patience := answerPatience
	if n.PID != 0 { // it has yet to read its config
		patience = startPatience
	}
	if err := n.to.checkUser(); err != nil {
		return n.refuse(err)
	}
	m, err := n.to.awaitAnswer(patience)
	switch {
	case err == ErrGone && n.PID == 0:
		return ErrNoHello
	case err != nil:
		return err
	case m.Hello == nil:
		return errStranger
	case m.Hello.Version < version:
		return n.refuse(fmt.Errorf("the successor speaks version %d of the protocol, and this process version %d", m.Hello.Version, version))
	}
	n.PID = m.Hello.PID
	return nil
}

func (n *Successor) refuse(why error) error {
	_ = n.send(message{Refusal: why.Error()}, nil) // it need not listen
	return why
}

func (n *Successor) send(m message, fds []int) error {
	err := n.to.SetWriteDeadline(time.Now().Add(answerPatience))
	if err == nil {
		err = n.to.send(m, fds)
	}
	if err != nil {
		n.to.Close() // part of a frame may have gone
	}
	if hungUp(err) {
		return ErrGone
	}
	return err
}

// Offer sends n copies of the sockets, and does not wait for it.
func (n *Successor) Offer(offer Offer, sockets []int) error {
	offer.Version, offer.PID = version, os.Getpid()
	return n.send(message{Offer: &offer}, sockets)
}

// AwaitReady returns nil once n is accepting clients, and the caller should stop.
func (n *Successor) AwaitReady() error {
	m, err := n.to.awaitAnswer(startPatience)
	if err == nil && !m.Ready {
		return errStranger
	}
	return err
}

// Move sends n a batch that is not empty, closes the connections that it has
// taken, and says which those are. The rest, and after an error all, are still
// the caller's.
func (n *Successor) Move(batch []Connection) (taken []bool, err error) {
	err = n.send(message{Batch: batch}, descriptorsOf(batch...))
	if err == nil {
		taken, err = n.awaitReceipt(len(batch))
	}
	if err != nil {
		return make([]bool, len(batch)), err
	}
	for i, c := range batch {
		if taken[i] {
			c.Close()
		}
	}
	return taken, nil
}

func (n *Successor) awaitReceipt(items int) ([]bool, error) {
	m, err := n.to.awaitAnswer(answerPatience)
	if err != nil {
		return nil, err
	}
	if m.Receipt == nil || len(m.Receipt.Taken) != items {
		n.to.Close()
		return nil, errStranger
	}
	return m.Receipt.Taken, nil
}

// Farewell gives n the door. If it succeeds, this process has been replaced.
func (n *Successor) Farewell() error {
	s := n.seat
	s.mu.Lock() // so that Close does not remove a door that is on its way
	defer s.mu.Unlock()
	var err error
	if d := s.door; d == nil {
		err = n.send(message{Farewell: &farewell{}}, nil)
	} else {
		err = WithDescriptor(d, func(fd int) error { return n.send(message{Farewell: &farewell{Door: d.path}}, []int{fd}) })
	}
	if err != nil {
		return err
	}
	taken, err := n.awaitReceipt(1)
	switch {
	case err != nil, s.door == nil:
		return err
	case taken[0]:
		s.door.Close()
	default:
		s.door.remove()
	}
	s.door = nil
	return nil
}

// Close ends the link to n.
func (n *Successor) Close() {
	if n.forget != nil {
		n.forget()
	}
	n.to.Close()
}
