package main

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

const isolatedEnv = "PERCORE_TEST_ISOLATED"

// eachIsolatedProxy is like eachProxy, but each test runs in a process of its
// own, which has a network with only loopback, and mounts of its own.
func eachIsolatedProxy(t *testing.T, test func(t *testing.T, p *proxyProgram)) {
	if os.Getenv(isolatedEnv) == "" {
		eachProxyAtOnce(t, func(t *testing.T, _ *proxyProgram) { rerunIsolated(t) })
		return
	}
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		require.NoError(t, err)
		defer unix.Close(fd)
		lo, err := unix.NewIfreq("lo")
		require.NoError(t, err)
		lo.SetUint16(unix.IFF_UP)
		if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo); err != nil {
			t.Skip("cannot bring loopback up in a network namespace:", err)
		}
		p.env = []string{nameServerEnv + "=" + isolated, "GODEBUG=netdns=go"}
		test(t, p)
	})
}

func rerunIsolated(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self, "-test.v", "-test.run=^"+strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^")+"$")
	cmd.Env = append(os.Environ(), isolatedEnv+"=1", "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		Unshareflags: syscall.CLONE_NEWNS, // which also makes every mount private
		UidMappings:  []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	raw, err := cmd.CombinedOutput()
	output := "| " + strings.ReplaceAll(string(raw), "\n", "\n| ")
	switch {
	case cmd.ProcessState == nil:
		t.Skip("cannot make a user and network namespace:", err)
	case err != nil:
		t.Fatalf("%v\n%s", err, output)
	case strings.Contains(output, "--- SKIP: "+t.Name()):
		t.Skip(output)
	}
	require.Contains(t, output, "--- PASS: "+t.Name())
}

// resolveWith gives the namespace a resolv.conf of its own.
func (p *proxyProgram) resolveWith(conf string) {
	p.write("resolv.conf", []byte(conf))
	if err := unix.Mount(p.path("resolv.conf"), "/etc/resolv.conf", "", unix.MS_BIND, ""); err != nil {
		p.t.Skip("cannot replace /etc/resolv.conf in a mount namespace:", err)
	}
}

// A zone is what a name server knows: addresses, separated by spaces, by absolute name.
type zone struct {
	names   map[string]string
	failing dnsmessage.Type // queries of this type fail
}

// serveZone answers on 127.0.0.1:53 from z, or whatever is stored in its place.
func serveZone(t *testing.T, z zone) *atomic.Pointer[zone] {
	var current atomic.Pointer[zone]
	current.Store(&z)
	conn, err := net.ListenPacket("udp", "127.0.0.1:53")
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	go func() {
		for buf := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(buf)
			var m dnsmessage.Message
			if err != nil || m.Unpack(buf[:n]) != nil {
				return
			}
			current.Load().answer(&m)
			if reply, err := m.Pack(); err == nil {
				_, _ = conn.WriteTo(reply, from) // the resolver asks again
			}
		}
	}()
	return &current
}

func (z *zone) answer(m *dnsmessage.Message) {
	m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
	q := m.Questions[0]
	addresses, known := z.names[q.Name.String()]
	switch {
	case !known:
		m.RCode = dnsmessage.RCodeNameError
	case q.Type == z.failing:
		m.RCode = dnsmessage.RCodeServerFailure
		return
	}
	header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
	for text := range strings.FieldsSeq(addresses) {
		switch ip := netip.MustParseAddr(text); {
		case ip.Is4() && q.Type == dnsmessage.TypeA:
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: ip.As4()}})
		case ip.Is6() && q.Type == dnsmessage.TypeAAAA:
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: ip.As16()}})
		}
	}
}
