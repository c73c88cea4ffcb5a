package proxy

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestHashFollowsWeightsAndMovesOnlyTheKeysOfOneServer(t *testing.T) {
	const keys = 6000
	homes := func(p *pool) (homes []string, shares map[string]int) {
		shares = map[string]int{}
		for i := range keys {
			search := p.search(0)
			s := search.next(&Client{Source: netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), 1)})
			homes = append(homes, s.address)
			shares[s.address]++
		}
		return homes, shares
	}
	before, _ := homes(weightedPool(Hash, 1, 1, 1))
	grown := weightedPool(Hash, 1, 1, 1, 3)
	after, shares := homes(grown)
	assert.InDeltaMapValues(t, map[string]int{"/0": 1000, "/1": 1000, "/2": 1000, "/3": 3000}, shares, 120)
	for i := range keys {
		assert.Contains(t, []string{before[i], "/3"}, after[i])
	}
	grown.upstreams[3].servers[0].down.Store(true)
	without, _ := homes(grown)
	assert.Equal(t, before, without)
	assert.Equal(t, "[/1 /2 /0 /1 /0 /1 /1 /0 /0 /2 /1 /1]", fmt.Sprint(before[:12]), "another release must hash alike")

	client := &Client{Source: netip.MustParseAddrPort("192.0.2.1:1")}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		search := grown.search(0)
		_, _ = search.take(nil, client)
	}))
}

func TestACertificateIsNearItsEndAfterItsUsualRenewal(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		life, age time.Duration
		want      string
	}{
		{90 * day, -day, "a certificate is not valid yet"},
		{90 * day, 61 * day, ""},
		{90 * day, 70 * day, "a certificate expires soon"},
		{365 * day, 330 * day, ""},
		{365 * day, 340 * day, "a certificate expires soon"},
		{day, 2 * day, "a certificate has expired"},
	} {
		issued := time.Unix(1e9, 0)
		now := issued.Add(c.age)
		_, message, until := expiry{cert: &x509.Certificate{NotBefore: issued, NotAfter: issued.Add(c.life)}}.state(now)
		assert.Equal(t, c.want, message)
		assert.True(t, until.After(now))
	}
}

func TestMistakesInPoolsAndTLSNameFileLineAndCause(t *testing.T) {
	dir := t.TempDir()
	writeKeyPair(t, dir, "a")
	for keys, cause := range map[string]string{
		"hash_header: X-User":                            "unless the listener has http",
		"hash_header: 'X User'\n  http: true":            "not the name of a header",
		"hash_header: X\n  http: true\n  balance: rr":    "write balance: hash",
		"max_queue: 0":                                   "more than 0",
		"health_check: {path: healthz}":                  "want a path such as",
		"health_check: {type: redis}":                    "unknown value",
		"health_check: {path: /, send: x}":               "belongs to a check of type tcp",
		"health_check: {mode: passive, path: /}":         "sends no probes",
		"health_check: {expect_status: 20}":              "from 200 to 599",
		"health_check: {host: 'a b'}":                    "want a host",
		`health_check: {send: 'PING\r\n'}`:               "double quotes",
		"health_check: {send_hex: xyz}":                  "hexadecimal",
		"outlier_detection: {max_ejection_percent: 101}": "from 1 to 100",
		"outlier_detection: {max_ejection_time: 1s}":     "at least ejection_time",
		"upstream_tls: maybe":                            "unknown value",
		"upstream_tls: {ca_file: absent.pem}":            "no such file",
		"upstream_tls: {key_file: a.key}":                "needs a cert_file",
		"upstream_tls: {server_name: 'a:443'}":           "without a port",
		"upstream_tls: {min_version: 1.4}":               "unknown value",
		"tls: {min_version: 1.3}":                        "without certificates",
		"tls: {client_auth: required}\n  " + pairA:       "needs a client_ca_file",
		"tls: {alpn: mqtt}\n  http: true\n  " + pairA:    "h2 or http/1.1",
	} {
		_, err := loadConfigText(t, dir, "listeners:\n- address: ':80'\n  upstreams: 'app:81'\n  "+keys)
		if assert.ErrorContains(t, err, cause, keys) {
			assert.ErrorContains(t, err, filepath.Join(dir, "c.yaml")+":4: ")
			assert.NotContains(t, err.Error(), "\n", "one mistake gives one message")
		}
	}
}

func TestAHealthCheckCanBeAPathOrAProtocol(t *testing.T) {
	for text, want := range map[string]Probe{"/Ready": {Path: "/Ready"}, "gRPC": {Type: ProbeGRPC}} {
		config, err := loadListener(t, "upstreams: 'a:1', health_check: "+text)
		if assert.NoError(t, err) {
			assert.Equal(t, HealthCheck{Probe: want}, config.Listeners[0].HealthCheck)
		}
	}
}

const pairA = "certificates: {cert_file: a.crt, key_file: a.key}"
