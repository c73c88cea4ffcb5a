package proxy

import (
	"bufio"
	"io"
	stdnet "net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
)

func TestRequestsOfAConnectionChangeOnlyItsCoresCounts(t *testing.T) {
	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		arrived, answer := make(chan struct{}), make(chan struct{})
		config := Listener{Address: "127.0.0.1:0", HTTP: true}
		for range 2 {
			origin := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				arrived <- struct{}{}
				<-answer
			}))
			defer origin.Close()
			config.Upstreams = append(config.Upstreams, Upstream{Address: origin.Listener.Addr().String()})
		}
		p := serve(t, Config{Backend: backend, Cores: 2, Listeners: []Listener{config}})
		pool := p.plan.Load().listeners[0].pools[""]
		conn, err := stdnet.Dial("tcp", p.Addrs()[0].String())
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		in := bufio.NewReader(conn)
		for i := range 6 {
			_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
			require.NoError(t, err)
			<-arrived
			home := int(p.plan.Load().listeners[0].tallies[1].accepted.Load())
			u := pool.upstreams[i%2]
			assert.EqualValues(t, 1, u.open[home].Load())
			assert.EqualValues(t, 1, u.attempts[home].Load())
			assert.EqualValues(t, 1, u.servers[0].load.byCore[home].Load())
			assert.Zero(t, u.servers[0].load.common.Load())
			assert.EqualValues(t, 1, pool.turns.common.Load(), "only the connection takes a common turn")
			answer <- struct{}{}
			resp, err := http.ReadResponse(in, nil)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
		}
	})
}

func TestEachCoreSharesLaterRequestsByWeight(t *testing.T) {
	p := weightedPool(RoundRobin, 3, 1)
	shares := [2]map[string]int{{}, {}}
	for i := range 80 {
		search := p.search(i % 2)
		search.later = true
		shares[i%2][search.next(nil).address]++
	}
	for _, share := range shares {
		assert.Equal(t, map[string]int{"/0": 30, "/1": 10}, share)
	}
}

func TestLimitThatAReloadAddsCountsTheUsesOfEveryCore(t *testing.T) {
	p := weightedPool(RoundRobin, 1)
	take := func(core int) *server {
		search := p.search(core)
		return search.next(nil)
	}
	s := take(0)
	take(1)
	p.Upstreams[0].MaxConnections = 3
	p.muster()
	assert.NotNil(t, take(1))
	assert.Nil(t, take(0))
	s.release(0)
	assert.NotNil(t, take(1))
	assert.Nil(t, take(1))

	p.Upstreams[0].MaxConnections = 0
	p.muster()
	for left := int64(3); left > 0; left-- {
		assert.Equal(t, left, s.load.now())
		s.release(1)
	}
	assert.Zero(t, s.upstream.open.sum())
}
