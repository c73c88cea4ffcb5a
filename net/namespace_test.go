package net_test

import (
	"context"
	"fmt"
	stdnet "net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/net"
)

// inOwnNetwork runs the calling test again in a process with a network and mounts
// of its own, and reports whether the caller is that process. There it first gives
// each line of setup to ip(8).
func inOwnNetwork(t *testing.T, setup ...string) bool {
	const marker = "PERCORE_OWN_NETWORK"
	if os.Getenv(marker) == t.Name() {
		for _, line := range append([]string{"link set lo up"}, setup...) {
			if output, err := exec.Command("ip", strings.Fields(line)...).CombinedOutput(); err != nil {
				t.Skipf("ip %s: %v: %s", line, err, output)
			}
		}
		return true
	}
	t.Parallel() // which also keeps the fork from holding the sockets of tests that close them
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.timeout=2m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"="+t.Name(), "GODEBUG=netdns=go", "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	raw, err := cmd.CombinedOutput()
	output := "| " + strings.ReplaceAll(string(raw), "\n", "\n| ")
	if cmd.ProcessState == nil || strings.Contains(output, "--- SKIP: "+t.Name()+" (") {
		t.Skipf("no network namespace: %v\n%s", err, output)
	}
	require.NoError(t, err, output)
	require.Contains(t, output, "--- PASS: "+t.Name()+" (")
	return false
}

// replaceFile mounts text over path, for a process that is inOwnNetwork.
func replaceFile(t *testing.T, path, text string) {
	source := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(source, []byte(text), 0o600))
	if err := unix.Mount(source, path, "", unix.MS_BIND, ""); err != nil {
		t.Skipf("cannot replace %s: %v", path, err)
	}
}

// serveNames answers DNS queries at host. With no ipOf, it stays silent.
func serveNames(t *testing.T, host string, ipOf map[string]netip.Addr) {
	server, err := stdnet.ListenPacket("udp", host+":53")
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	go func() {
		for query := make([]byte, 1500); ipOf != nil; {
			n, from, err := server.ReadFrom(query)
			if err != nil {
				return
			}
			var name string
			for label := query[12:]; label[0] != 0; label = label[1+label[0]:] {
				name += string(label[1:1+label[0]]) + "."
			}
			var ips []netip.Addr
			if ip, ok := ipOf[name]; ok {
				ips = append(ips, ip)
			}
			_, _ = server.WriteTo(answerQuery(query[:n], ips), from)
		}
	}()
}

// expectNameMeans checks each of the four calls that look a name up.
func expectNameMeans(t *testing.T, task *core.Task, name, want string) {
	ln, err := net.Listen(task, "tcp", name+":0")
	require.NoError(t, err)
	defer ln.Close()
	packets, err := net.ListenPacket(task, "udp", name+":0")
	require.NoError(t, err)
	defer packets.Close()
	address := fmt.Sprint(name, ":", portOfAddr(ln.Addr()))
	conn := mustAwait(t, task, net.Dial("tcp", address))
	defer conn.Close()
	dialled := mustAwait(t, task, net.DialPacket("udp", address))
	defer dialled.Close()
	for _, addr := range []net.Addr{ln.Addr(), packets.LocalAddr(), conn.RemoteAddr(), dialled.RemoteAddr()} {
		assert.Equal(t, want, netip.MustParseAddrPort(addr.String()).Addr().WithZone("").String(), name)
	}
}

// oneLink is a link with two addresses of each kind, whose far end is unused: its
// MTU is too small for IPv6.
var oneLink = []string{
	"link add near type veth peer name far", "link set near up", "link set far mtu 1200 up",
	"address add 10.9.0.1/24 broadcast + dev near", "address add 10.9.0.2/24 dev near",
	"address add fd09::1/64 dev near nodad", "address add fd09::2/64 dev near nodad",
	"address add fe80::1/64 dev near nodad", "address add fe80::2/64 dev near nodad",
	"route add default dev near", "route add local fd0a::/64 dev lo",
}

func TestNamesKeepTheirFinalDotAndTheirZone(t *testing.T) {
	if !inOwnNetwork(t, oneLink...) {
		return
	}
	replaceFile(t, "/etc/resolv.conf", "nameserver 127.0.0.53\nsearch corp.test\n")
	replaceFile(t, "/etc/hosts", "fe80::2%near neighbour\n")
	serveNames(t, "127.0.0.53", map[string]netip.Addr{"db.": loopbackIP(2), "db.corp.test.": loopbackIP(3)})
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		expectNameMeans(t, task, "db.", "127.0.0.2")
		expectNameMeans(t, task, "db", "127.0.0.3")
		expectNameMeans(t, task, "neighbour", "fe80::2")
	})
}

func TestTheSecondNameServerAnswersForASilentFirst(t *testing.T) {
	if testing.Short() {
		t.Skip("the resolver waits five seconds")
	}
	if !inOwnNetwork(t) {
		return
	}
	replaceFile(t, "/etc/resolv.conf", "nameserver 127.0.0.53\nnameserver 127.0.0.54\n")
	serveNames(t, "127.0.0.53", nil)
	serveNames(t, "127.0.0.54", map[string]netip.Addr{"db.test.": loopbackIP(2)})
	ln, err := stdnet.Listen("tcp", "127.0.0.2:80")
	require.NoError(t, err)
	defer ln.Close()
	// The backends wait side by side.
	var results []chan error
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		for _, call := range []func(*core.Task) error{
			func(task *core.Task) error { return listenError(task, "tcp", "db.test.:0") },
			func(task *core.Task) error { return listenError(task, "udp", "db.test.:0") },
			func(task *core.Task) error {
				_, err := net.Dial("tcp", "db.test.:80").Await(task)
				return err
			},
		} {
			result := make(chan error, 1)
			results = append(results, result)
			config := core.Config{Cores: 1, Backend: backend, StallThreshold: -1}
			go func() { result <- core.Run(context.Background(), config, call) }()
		}
	})
	for _, result := range results {
		assert.NoError(t, <-result)
	}
}

func TestEveryKindOfLocalAddressAnswersAsItself(t *testing.T) {
	if !inOwnNetwork(t, oneLink...) {
		return
	}
	withOneAndTwoCores(t, coretest.RunConfig, func(t *testing.T, task *core.Task) {
		s := serveName(t, task, "udp", ":0", "")
		defer s.close(t, task)
		for _, ends := range [][2]string{
			{"10.9.0.1", "10.9.0.2"}, {"fd09::1", "fd09::2"}, {"fd09::2", "fd09::1"}, {"fd09::1", "fd0a::7"},
			{"fe80::1%near", "fe80::2%near"}, {"fd09::1", "fe80::2%near"},
		} {
			// A connected socket hears only from the address that it asked.
			dialer := net.Dialer{LocalAddr: netip.AddrPortFrom(netip.MustParseAddr(ends[0]), 0)}
			conn := mustAwait(t, task, dialer.DialPacket("udp", stdnet.JoinHostPort(ends[1], fmt.Sprint(portOfAddr(s.addr)))))
			mustAwait(t, task, conn.Write([]byte("?")))
			require.NoError(t, failureOf(t, task, conn.Read(make([]byte, 8))), ends)
			require.NoError(t, conn.Close())
		}
	})
}

func TestBroadcastsAndMulticastsOnALinkAreHandledOnce(t *testing.T) {
	if !inOwnNetwork(t, oneLink...) {
		return
	}
	coretest.RunConfig(t, core.Config{Cores: 3, Spin: -1}, func(t *testing.T, task *core.Task) {
		s := serveName(t, task, "udp", ":0", "")
		defer s.close(t, task)
		mustAwait(t, task, task.Core().Runtime().Cores()[2].Go(func(*core.Task) error {
			raw, err := s.last.SyscallConn()
			require.NoError(t, err)
			return raw.Control(func(sys uintptr) {
				group := unix.IPMreq{Multiaddr: [4]byte{239, 1, 2, 3}}
				assert.NoError(t, unix.SetsockoptIPMreq(int(sys), unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP, &group))
			})
		}).Join())
		for _, to := range []string{"10.9.0.255", "255.255.255.255", "239.1.2.3", "ff02::1%near"} {
			expectEachHandledOnce(t, task, netip.AddrPortFrom(netip.MustParseAddr(to), portOfAddr(s.addr)), s)
		}
	})
}

func TestAListenersOwnAddressCanBeDialledWithoutIPv6Loopback(t *testing.T) {
	if !inOwnNetwork(t, "address del ::1/128 dev lo") {
		return
	}
	coretest.Run(t, func(t *testing.T, task *core.Task) {
		ln, err := net.Listen(task, "tcp", ":0")
		require.NoError(t, err)
		defer ln.Close()
		closeStreams(connectThrough(t, task, ln))
	})
}
