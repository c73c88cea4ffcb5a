package proxy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func relaying(to string, addresses ...string) (c Config) {
	for _, address := range addresses {
		c.Listeners = append(c.Listeners, Listener{Address: address, Pool: Pool{Upstreams: []Upstream{{Address: to}}}})
	}
	return c
}

func TestEndpointsKeepTheirMeaning(t *testing.T) {
	for address, want := range map[string]string{
		":1": ":1", "0.0.0.0:1": "0.0.0.0:1", "[0::0]:1": "[::]:1", "DB.:1": "db.:1", "db:1": "db:1",
		"[fe80::1%Eth0]:1": "[fe80::1%Eth0]:1", "[::ffff:10.0.0.1]:1": "10.0.0.1:1",
	} {
		e, err := parseEndpoint(address)
		require.NoError(t, err)
		_, got := e.dialArgs()
		assert.Equal(t, want, got)
	}
}

func TestListenersShareAPortUnlessTheyOverlap(t *testing.T) {
	for hosts, overlap := range map[[2]string]bool{
		{"0.0.0.0", "[::]"}: false, {"0.0.0.0", "[::1]"}: false, {"127.0.0.1", "[::1]"}: false, {"127.0.0.1", "127.0.0.2"}: false,
		{"", "0.0.0.0"}: true, {"", "[::]"}: true, {"", "[::1]"}: true, {"[::]", "[::1]"}: true, {"[::]", "127.0.0.1"}: true,
		{"0.0.0.0", "127.0.0.1"}: true, {"0.0.0.0", "localhost"}: true, {"localhost", "127.0.0.1"}: true,
	} {
		a, b := hosts[0]+":80", hosts[1]+":80"
		for _, err := range []error{relaying("app:1", a, b).Validate(), relaying("app:1", b, a).Validate()} {
			if overlap {
				assert.ErrorContains(t, err, "already taken by listeners[0].address", hosts)
			} else {
				assert.NoError(t, err, hosts)
			}
		}
	}
}

func TestAListenerIsNotItsOwnUpstream(t *testing.T) {
	for hosts, loops := range map[[2]string]bool{
		{"127.0.0.1", "localhost"}: true, {"127.0.0.1", "LocalHost."}: true, {"localhost", "127.0.0.1"}: true,
		{"0.0.0.0", "127.0.0.2"}: true, {"0.0.0.0", "localhost"}: true, {"[::]", "127.0.0.1"}: true, {"", "[::1]"}: true,
		{"0.0.0.0", "[::1]"}: false, {"127.0.0.2", "localhost"}: false, {"", "app"}: false,
	} {
		err := relaying(hosts[1]+":80", hosts[0]+":80").Validate()
		if loops {
			assert.ErrorContains(t, err, "would loop", hosts)
		} else {
			assert.NoError(t, err, hosts)
		}
	}
}

func TestPreflightFindsWhatWouldNotStart(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/file", nil, 0o600))
	require.NoError(t, os.Symlink("absent/log", dir+"/link"))
	logging := func(output string) Config {
		c := relaying("unix:/absent/for/now", "127.0.0.1:80", "unix:"+dir+"/s")
		c.AccessLog.Output = filepath.Join(dir, output)
		return c
	}
	admin := logging("log")
	admin.Admin.Address = "unix:" + dir + "/absent/s"
	for _, tc := range []struct {
		config     Config
		key, cause string
	}{
		{logging("absent/log"), "access_log.output", `absent": no such file`},
		{logging("link"), "access_log.output", `absent": no such file`},
		{logging("file/log"), "access_log.output", "not a directory"},
		{logging("."), "access_log.output", "is a directory"},
		{admin, "admin.address", `absent": no such file`},
		{relaying("a:1", "unix:"+dir+"/file"), "listeners[0].address", "is not a socket"},
		{relaying("a:1", "[fe80::1%absent0]:80"), "listeners[0].address", `zone "absent0"`},
		{relaying("[fe80::1%absent0]:1", ":80"), "upstreams[0].address", `zone "absent0"`},
		{relaying("[fe80::1]:1", ":80"), "upstreams[0].address", "needs a zone"},
	} {
		require.NoError(t, tc.config.Validate())
		err := tc.config.Preflight()
		assert.ErrorContains(t, err, tc.key+": ")
		assert.ErrorContains(t, err, tc.cause)
	}
	require.NoError(t, logging("log").Preflight())
	assert.NoFileExists(t, dir+"/log")
	assert.NoFileExists(t, dir+"/s")

	t.Setenv("PERCORE_BACKEND", "kqueue")
	assert.ErrorContains(t, logging("log").Preflight(), "PERCORE_BACKEND")
}

func TestARouterCannotChooseEveryInterface(t *testing.T) {
	for _, address := range []string{":80", "0.0.0.0:80", "[::]:80"} {
		_, err := new(listener).poolFor(Target{Address: address})
		assert.ErrorContains(t, err, "the host is missing", address)
	}
}
