package proxy

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	sampleConfig = "../deploy/percore.yaml"
	// minimalConfig is three lines long, and ends inside its listener.
	minimalConfig = "listeners:\n- address: :80\n  upstreams: [{address: 'app:81'}]\n"
)

func loadConfigText(t testing.TB, dir, text string) (Config, error) {
	t.Helper()
	path := filepath.Join(dir, "c.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return LoadConfig(path)
}

// writeKeyPair writes name.crt and name.key into dir.
func writeKeyPair(t *testing.T, dir, name string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{name}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	for ext, block := range map[string]*pem.Block{".crt": {Type: "CERTIFICATE", Bytes: cert}, ".key": {Type: "PRIVATE KEY", Bytes: key}} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name+ext), pem.EncodeToMemory(block), 0o600))
	}
}

func TestSampleConfigLoadsHoweverItIsSaved(t *testing.T) {
	if testing.Short() {
		t.Skip("reads the repository, and does not run under -short")
	}
	want, err := LoadConfig(sampleConfig)
	require.NoError(t, err)
	require.Len(t, want.Listeners, 5)
	assert.Equal(t, Listener{
		Name: "app", Address: ":8090", AcceptProxy: true,
		TrustedSources: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("127.0.0.1/32")},
		Pool:           Pool{SendProxy: HeaderV2, Upstreams: []Upstream{{Address: "unix:/run/app/app.sock"}}},
	}, want.Listeners[2])

	data, err := os.ReadFile(sampleConfig)
	require.NoError(t, err)
	text := string(data)
	for name, saved := range map[string]string{
		"CRLF":        strings.ReplaceAll(text, "\n", "\r\n"),
		"BOM":         "\ufeff" + text,
		"blank lines": strings.ReplaceAll(text, "\n", "  \n\n"),
		"separators":  "---\n" + text + "---\n",
	} {
		got, err := loadConfigText(t, t.TempDir(), saved)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestZeroFieldsTakeDefaultsInACopy(t *testing.T) {
	build := func() Config {
		pool := Pool{Upstreams: []Upstream{{Address: "app:81"}}}
		return Config{Listeners: []Listener{{Address: ":80", Pool: pool, Routes: []Route{{ServerNames: []string{"*.Example.com."}, Pool: pool}}}}}
	}
	pool := Pool{
		Upstreams: []Upstream{{Address: "app:81", Weight: 1}},
		Balance:   RoundRobin, ConnectTimeout: 5 * time.Second, ResolveInterval: 30 * time.Second,
		HealthCheck: HealthCheck{Mode: HealthBoth, Interval: 2 * time.Second, Timeout: 2 * time.Second, DownAfter: 3, UpAfter: 2, Probe: Probe{Type: ProbeTCP}},
		OutlierDetection: OutlierDetection{
			Enabled: On, ConsecutiveErrors: 5, EjectionTime: 10 * time.Second, MaxEjectionTime: 5 * time.Minute, MaxEjectionPercent: 100,
		},
		MaxQueue: 1024, QueueTimeout: 5 * time.Second,
	}
	config := build()
	require.NoError(t, config.Validate())
	assert.Equal(t, Config{
		DrainTimeout: 8 * time.Second,
		AccessLog:    AccessLog{Format: "json"},
		Listeners: []Listener{{
			Name: ":80", Address: ":80", HandshakeTimeout: 5 * time.Second, IdleTimeout: time.Hour,
			Pool: pool, Routes: []Route{{Name: "*.example.com", ServerNames: []string{"*.example.com"}, Pool: pool}},
		}},
	}, config.withDefaults())
	assert.Equal(t, build(), config)
}

func TestConfigMistakesNameFileLineAndCause(t *testing.T) {
	const m = minimalConfig
	to := func(upstreams string) string { return strings.Replace(m, "{address: 'app:81'}", upstreams, 1) }
	route := func(names string) string {
		return "  routes: [{server_names: [" + names + "], upstreams: [{address: 'b:1'}]}]"
	}
	trust := m + "  accept_proxy: true\n  trusted_sources: "
	for _, tc := range []struct{ text, line, cause string }{
		{"# nothing\n", "", "holds no settings"},
		{strings.Repeat("#", 1<<20+1), "", "limit of 1 MiB"},
		{"cores: 1", ":1", "at least one listener"},
		{"novelty: 1\nversion: 2", ":2", "reads version 1, not 2"},
		{m + "---\ncores: 1", ":4", "second YAML document"},
		{"admin:\n\taddress: :1", ":2", "not tabs"},
		{"&a {<<: *a}", ":1", "once aliases are expanded"},
		{m + "core: 2\nCORES: 2", ":5", "first set on line 4"},
		{m + "corez: 2", ":4", `did you mean "cores"?`},
		{m + "admin.address: ':1'", ":4", `indented under "admin"`},
		{m + "# caf\xe9\n", ":4", "save the file as UTF-8"},
		{m + "cores: 1025", ":4", "at most 1024"},
		{m + "max_connections: 10,000", ":4", "plain digits"},
		{m + "max_connections: 10.000", ":4", "plain digits"},
		{m + "  idle_timeout: 30", ":4", "with a unit"},
		{m + "  idle_timeout: 1M", ":4", "minutes or months"},
		{m + "  idle_timeout: 300y", ":4", "less than 292 years"},
		{m + "  resolve_interval: 0", ":4", "at once or never"},
		{m + "  health_check: {interval: 0}", ":4", "more than 0"},
		{m + "access_log: json", ":4", "a format or a file"},
		{m + "access_log: $LOG_FILE", ":4", "as ${LOG_FILE}"},
		{m + "access_log: syslog:server=10.0.0.1", ":4", "cannot go to"},
		{m + "access_log: udp://10.0.0.1:514", ":4", "cannot go to"},
		{m + "admin: fd:3", ":4", "inherited descriptor"},
		{m + "admin: '8080:80'", ":4", "pair of ports"},
		{m + "  name: ${PERCORE_TEST_UNSET}", ":4", "PERCORE_TEST_UNSET is not set"},
		{m + "  name: ${PERCORE_TEST_UNSET:?ask ops}", ":4", "ask ops"},
		{m + "  name: ${A", ":4", "no closing brace"},
		{m + "  name: ${A/b/c}", ":4", "want ${NAME}"},
		{m + "  name: " + strings.Repeat("${A_:-", 99) + strings.Repeat("}", 99), ":4", "nested"},
		{m + "admin: {port: 1}", ":4", "want one of address, remote_debug"},
		{m + "cores: 1\ncores: 2", ":5", "first set on line 4"},
		{m + "cores: 1.5", ":4", "whole number"},
		{m + "cores: -1", ":4", "negative"},
		{m + "cores:", ":4", "has no value"},
		{m + "cores: [1]", ":4", "single value"},
		{m + "drain_timeout: 0s", ":4", "at once or never"},
		{m + "backend: kqueue", ":4", `unknown backend "kqueue": want one of auto, io_uring,`},
		{m + "access_log: {output: syslog}", ":4", "cannot go to"},
		{m + "admin: {remote_debug: true}", ":4", "admin.address: is required"},
		{m + "admin: {address: '127.0.0.1:80'}", ":4", "taken by listeners[0].address"},
		{m + "  name: \"a\\nb\"", ":4", `"a\nb" is not printable`},
		{m + "  name: a\n- {name: a, address: ':1', upstreams: [{address: 'b:1'}]}", ":5", "repeats listeners[0].name"},
		{m + "- address: :82", ":4", "at least one upstream"},
		{m + "- address: :82\n  send_proxy: v1\n" + route("a"), ":4", "inherit nothing"},
		{m + "  send_proxy: v3", ":4", "want one of v1, v2"},
		{m + "  routes: a", ":4", "want keys with values"},
		{m + route("a.com, A.com."), ":4", "repeats listeners[0].routes[0].server_names[0]"},
		{m + route("'a.*.com'"), ":4", "wildcard such as"},
		{m + route(""), ":4", "at least one name"},
		{m + "  accept_proxy: maybe", ":4", "true or false"},
		{m + "  accept_proxy: true", ":4", "needs trusted_sources"},
		{m + "  trusted_sources: [10.0.0.0/8]", ":4", "without accept_proxy"},
		{trust + "[10.0.0.0/255.0.0.0]", ":5", "CIDR"},
		{trust + "[10.0.0.1/8]", ":5", "10.0.0.1/32 for the host"},
		{to("app"), ":3", "port is missing"},
		{to("8081"), ":3", "as in 127.0.0.1:8081"},
		{to("'0.0.0.0:81'"), ":3", "needs a host"},
		{to("'a:1 weight=3'"), ":3", "keys of their own"},
		{to("{address: 'a:1', weight: 0}"), ":3", "more than 0"},
		{to("{address: 'a:1', weight: 1001}"), ":3", "from 1 to 1000"},
		{to("{address: 'a:1'}, {address: 'A:1'}"), ":3", "repeats"},
		{to("{address: 'http://a'}"), ":3", "needs http: true"},
		{to("{address: 'a:65536'}"), ":3", "up to 65535"},
		{to("{address: '10.0.0.256:1'}"), ":3", "neither an IP address"},
		{to("{address: ':81'}"), ":3", "needs a host"},
		{to("{address: 'localhost:80'}"), ":3", "would loop"},
		{to("{address: 'unix:'}"), ":3", "socket path"},
		{to("{address: 'unix:/" + strings.Repeat("a", 107) + "'}"), ":3", "Linux allows 107"},
	} {
		dir := t.TempDir()
		_, err := loadConfigText(t, dir, tc.text)
		if assert.ErrorContains(t, err, tc.cause) {
			assert.ErrorContains(t, err, filepath.Join(dir, "c.yaml")+tc.line+": ")
			assert.NotContains(t, err.Error(), "\n", "one mistake gives one message")
		}
	}
}

func TestConfigKeysOverrideMergedOnes(t *testing.T) {
	config, err := loadConfigText(t, t.TempDir(), `
listeners:
- &first {address: ":80", idle_timeout: 1m, upstreams: [{address: "a:1"}, {address: "b:1"}]}
- {<<: *first, address: ":81", upstreams: [{address: "127.0.0.1:80"}]}`)
	require.NoError(t, err)
	assert.Equal(t, Listener{
		Address: ":81", IdleTimeout: time.Minute, Pool: Pool{Upstreams: []Upstream{{Address: "127.0.0.1:80"}}},
	}, config.Listeners[1])
}

func TestRelativePathsStartAtTheConfigFile(t *testing.T) {
	dir := t.TempDir()
	writeKeyPair(t, dir, "a")
	config, err := loadConfigText(t, dir, `
access_log: {output: log}
listeners:
- address: unix:@abstract
  accept_proxy: true
  certificates: [{cert_file: a.crt, key_file: a.key}]
  routes: [{server_names: [a], upstreams: [{address: "unix:s"}]}]`)
	require.NoError(t, err)
	l := config.Listeners[0]
	assert.Equal(t, dir+"/log", config.AccessLog.Output)
	assert.Equal(t, "unix:@abstract", l.Address)
	assert.Equal(t, "unix:"+dir+"/s", l.Routes[0].Upstreams[0].Address)
	assert.Equal(t, []Certificate{{CertFile: dir + "/a.crt", KeyFile: dir + "/a.key"}}, l.Certificates)
}

func FuzzLoadConfig(f *testing.F) {
	f.Add(minimalConfig)
	f.Add("listeners: [&a {address: ':1', routes: [{server_names: ['*.a'], upstreams: [{address: 'unix:a'}]}]}, {<<: [*a], address: ':2'}]")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "_file") {
			t.Skip("would open files outside the test's directory")
		}
		config, err := loadConfigText(t, t.TempDir(), text)
		if err != nil {
			require.ErrorContains(t, err, "c.yaml")
			return
		}
		require.NoError(t, config.Validate())
	})
}
