package proxy

import (
	"bytes"
	"errors"
	"net/netip"
	"syscall"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
	"github.com/percore/percore/net"
)

const (
	maxDatagram = 1 << 16
	// readBatch is how many datagrams a listener reads at once.
	readBatch = 8
	// udpReadBuffer is asked of the kernel, which grants up to net.core.rmem_max.
	udpReadBuffer = 4 << 20
	// A stopping proxy waits this long for the answers that are due. Without a
	// hand-over, a successor is waiting for the address.
	lastAnswers           = bindPatience / 2
	lastAnswersOnHandover = time.Second
	lastAnswersPause      = 5 * time.Millisecond
)

var errNoDescriptor = &refusal{noResources, syscall.EMFILE.Error()}

// A switchboard is one core's part of a UDP socket, and is the core's own. The
// kernel gives all datagrams of a client to one core.
type switchboard struct {
	socket   *socket
	conn     *net.PacketConn
	reading  *core.JoinHandle[struct{}] // nil until it serves
	sessions map[net.Peer]*session
	// answer is for the reads of all sessions, so that an idle one needs no buffer. A
	// read fills it when it completes, and its task is done with it before it waits.
	answer []byte
	// held is the size of the datagrams that sessions keep.
	held int
}

func (s *socket) listenUDP(t *core.Task, address string) error {
	conn, err := net.ListenPacket(t, "udp", address)
	if err != nil {
		return err
	}
	_ = conn.SetReadBuffer(udpReadBuffer) // the default serves too
	s.boards[t.Core().Index()] = &switchboard{socket: s, conn: conn, sessions: map[net.Peer]*session{}}
	return nil
}

// serve relays clients' datagrams until b is closed or t is aborted.
func (b *switchboard) serve(t *core.Task) error {
	b.answer = make([]byte, maxDatagram)
	batch := make([]net.Message, readBatch)
	for i := range batch {
		batch[i].Buf = make([]byte, maxDatagram)
	}
	for {
		n, err := b.conn.ReadBatch(batch).Await(t)
		l := b.socket.listener.Load()
		if errors.Is(err, net.ErrClosed) || stopping(err) {
			return nil
		}
		if err != nil {
			l.proxy.log.Error("the listener has failed", "listener", l.Name, "error", err)
			return nil
		}
		for i := range batch[:n] {
			if err := b.relay(t, l, &batch[i]); err != nil {
				l.drop(batch[i].Peer.AddrPort, err)
			}
		}
	}
}

func (b *switchboard) relay(t *core.Task, l *listener, m *net.Message) error {
	if _, refused := l.guard.check(t, l.proxy, m.Peer.AddrPort.Addr()); refused != nil {
		return refused
	}
	s := b.sessions[m.Peer]
	if s != nil && s.stranded() {
		s.close(upstreamFailed, errUpstreamDown)
		s = nil
	}
	if s == nil {
		var err error
		s, err = b.open(t, l, m.Peer)
		if err != nil {
			return err
		}
	}
	return s.send(t, m.Data)
}

// open starts a session for a new client.
func (b *switchboard) open(t *core.Task, l *listener, peer net.Peer) (*session, error) {
	p, bound := l.proxy, b.conn.LocalAddr().(*net.UDPAddr).AddrPort()
	local := bound.Addr().Unmap()
	if peer.Local.IsValid() {
		local = peer.Local
	}
	s := &session{board: b, peer: peer, idleTimeout: l.IdleTimeout, responses: l.Responses}
	s.connection = connection{
		Client: Client{Source: peer.AddrPort, Destination: netip.AddrPortFrom(local, bound.Port())},
		front:  l.front, tally: &l.tallies[t.Core().Index()], began: p.uptime(),
	}
	if !p.descriptors.tryTake(l.descriptorsHeld(), l.cost) {
		return nil, errNoDescriptor
	}
	var err error
	if refused := s.enter(t, l); refused != nil {
		err = refused
	} else {
		search := l.pools[""].search(s.core())
		s.search = &search
		err = s.connect(t)
	}
	if err != nil {
		s.exit()
		l.giveRoom()
		return nil, err
	}
	s.tally.accepted.Add(1)
	b.sessions[peer] = s
	t.Go(s.run)
	return s, nil
}

// drop accounts for a datagram that was not relayed. It gets no record: a flood would fill the log.
func (f *front) drop(client netip.AddrPort, err error) {
	p, reason := f.proxy, reasonFor(err, noUpstream)
	if shortage(err) {
		reason = noResources
	}
	f.usage.dropped[reason].Add(1)
	if p.dropWarning[reason].allow(p.clock) {
		p.log.Warn("dropping datagrams", "listener", f.name, "client", client.String(), "reason", reasonNames[reason], "error", err)
	}
}

// close ends b and its sessions. If patience is positive, it returns at once, and
// leaves those that are due an answer that long to get it.
func (b *switchboard) close(t *core.Task, patience time.Duration) {
	if b.reading != nil {
		b.reading.Abort()
	}
	if patience == 0 {
		b.hangUp(t)
		return
	}
	t.Go(func(t *core.Task) error {
		defer b.hangUp(t)
		for end := t.Core().Now().Add(patience); b.awaitsAnswers(t) && t.Core().Now().Before(end); {
			if _, err := core.Sleep(lastAnswersPause).Await(t); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *switchboard) awaitsAnswers(t *core.Task) bool {
	now := t.Core().Now()
	for _, s := range b.sessions { // in any order
		if s.asked*max(s.responses, 1) > s.answered && now.Sub(s.active) < lastAnswersOnHandover {
			return true
		}
	}
	return false
}

func (b *switchboard) hangUp(t *core.Task) {
	b.conn.Close()
	if len(b.sessions) == 0 {
		return
	}
	// The roll has an order, which the map lacks. Closing moves its last entry, which has been seen.
	roll := &b.socket.listener.Load().proxy.rolls[t.Core().Index()]
	own := make(map[*connection]*session, len(b.sessions))
	for _, s := range b.sessions { // in any order
		own[&s.connection] = s
	}
	for i := len(roll.open) - 1; i >= 0; i-- {
		if s := own[roll.open[i]]; s != nil {
			s.close(shutDown, nil)
		}
	}
}

var errWouldWait = errors.New("the socket is not ready")

// sendNow sends a datagram if that takes no wait, and else returns errWouldWait.
func sendNow(t *core.Task, write *net.PacketWriteFuture) error {
	cx := future.ContextOf(t)
	if p := write.Poll(cx); p.Ready {
		return p.Err
	}
	write.Cancel()
	write.Poll(cx) // a write holds nothing of the kernel's, so it ends at once
	return errWouldWait
}

// leadsBack reports whether conn, an upstream's, is connected to b itself.
func (b *switchboard) leadsBack(conn *net.PacketConn) bool {
	own, from, to := b.conn.LocalAddr().(*net.UDPAddr), conn.LocalAddr().(*net.UDPAddr), conn.RemoteAddr().(*net.UDPAddr)
	if to.Port != own.Port {
		return false
	}
	everywhere := own.IP.IsUnspecified() && (own.IP.To4() == nil || to.IP.To4() != nil)
	return to.IP.Equal(own.IP) || everywhere && (to.IP.IsLoopback() || to.IP.Equal(from.IP))
}

// askUDP passes if the upstream answers p's datagram, with what is expected if anything is.
func (p *probe) askUDP(t *core.Task) error {
	conn, err := net.DialPacket("udp", p.address).Await(t)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write([]byte(p.send)).Await(t); err != nil {
		return err
	}
	answer := make([]byte, maxProbeAnswer)
	n, err := conn.Read(answer).Await(t)
	if err != nil && !errors.Is(err, net.ErrTruncated) {
		return err
	}
	return p.find(bytes.NewReader(answer[:n]).Read)
}
