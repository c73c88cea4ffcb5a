package top

import (
	"fmt"
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"
	"github.com/stretchr/testify/assert"

	"github.com/percore/percore/internal/snapshot"
)

// proxySample is a proxy whose connection n moves n bytes a second.
func proxySample(name string, seconds int) *snapshot.Snapshot {
	s := sample(1, 1, seconds)
	s.Proxy = &snapshot.Proxy{
		ListenerCount: 1, UpstreamCount: 1, ConnectionCount: 5000,
		Listeners: []snapshot.Listener{{Name: name, Address: "[::]:80", Protocol: "tcp", Open: 5000}},
		Upstreams: []snapshot.Upstream{{Listener: name, Name: "10.0.0.1:81", Health: snapshot.Down}},
	}
	for n := range 50 {
		s.Proxy.Connections = append(s.Proxy.Connections, snapshot.Connection{
			Listener: name, Client: fmt.Sprint("192.0.2.1:", n), Upstream: "10.0.0.1:81", ServerName: name, BytesIn: uint64(n * seconds),
		})
	}
	return s
}

func TestAProxyShowsItsListenersUpstreamsAndFastestConnections(t *testing.T) {
	m := open(80, 24, got(proxySample("web", 1)), got(proxySample("web", 2)))
	assert.Regexp(t, `web +\[::\]:80 +tcp +5000`, shown(m))
	assert.Regexp(t, `10.0.0.1:81 +- +down +web`, shown(m))
	assert.Regexp(t, `CLIENT.*\n192.0.2.1:49 +web +10.0.0.1:81 .* 49\n`, shown(m))
	assert.Contains(t, shown(send(m, key(tea.KeyEnd))), "-50 of 5000 connections")
	assert.Contains(t, shown(send(m, key(tea.KeyEnd), key('u'))), "1-1 of 1 upstreams")
	assert.Equal(t, []string{"job-001"}, jobs(send(m, key('t'))))
	assert.Equal(t, []string{"job-001"}, jobs(send(m, got(sample(1, 1, 3)))), "another program has taken the address")
}

func TestTextFromAProxysPeersStaysText(t *testing.T) {
	m := open(200, 24, got(proxySample(hostile, 1)))
	for range subjects {
		assert.NotContains(t, m.View().Content, "\x1b[5m")
		assertInert(t, shown(m))
		assert.Equal(t, 23, strings.Count(shown(m), "\n"))
		m = send(m, key(tea.KeyTab))
	}
}
