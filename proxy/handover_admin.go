package proxy

import (
	stdnet "net"
	"net/http"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/internal/succession"
)

// adminPatience is how long a proxy that has been replaced lets admin requests finish.
const adminPatience = time.Second

// isListener reports whether fd is a stream socket that is bound to e.
func (e endpoint) isListener(fd int) bool {
	if kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); kind != unix.SOCK_STREAM {
		return false
	}
	var ip netip.Addr
	var port int
	name, _ := unix.Getsockname(fd)
	switch name := name.(type) {
	case *unix.SockaddrUnix:
		return e.path != "" && name.Name == e.path
	case *unix.SockaddrInet4:
		ip, port = netip.AddrFrom4(name.Addr), name.Port
	case *unix.SockaddrInet6:
		ip, port = netip.AddrFrom16(name.Addr), name.Port
	}
	return port == int(e.port) && (ip.String() == e.ownHost() || e.host == anyHost && ip.IsUnspecified())
}

// lend calls send with the descriptor of a's socket.
func (a *adminServer) lend(send func(fd int) error) error {
	a.shared.Store(true)
	if ln, ok := a.listener.(*stdnet.UnixListener); ok {
		ln.SetUnlinkOnClose(false)
	}
	return succession.WithDescriptor(a.listener.(syscall.Conn), send)
}

func (a *adminServer) countConnections(_ stdnet.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		a.connections.Add(1)
	case http.StateClosed, http.StateHijacked:
		a.connections.Add(-1)
	}
}

// retire leaves further clients to the other holder of a's socket, and answers
// those that it has. Shutdown would drop one whose request has yet to be read.
func (a *adminServer) retire() {
	a.listener.Close()
	a.accepting.Wait()
	a.server.SetKeepAlivesEnabled(false)
	for began := a.proxy.uptime(); a.connections.Load() > 0 && a.proxy.uptime()-began < adminPatience; {
		if !a.proxy.sleep(a.proxy.alive, 5*time.Millisecond) {
			return
		}
	}
}

// close stops a at once. The file of a shared socket stays while anybody needs it.
func (a *adminServer) close() {
	a.server.Close()
	a.listener.Close() // if it was never served
	a.accepting.Wait()
	if a.shared.Load() {
		removeStaleSocket(a.proxy.world, a.endpoint)
	}
}
