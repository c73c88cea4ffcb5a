package proxy

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTypedFormsMeanWhatCleanOnesDo(t *testing.T) {
	const m = minimalConfig
	on := func(address string) string { return strings.Replace(m, ":80", address, 1) }
	to := func(upstreams string) string { return strings.Replace(m, "[{address: 'app:81'}]", upstreams, 1) }
	const trust = m + "  accept_proxy: true\n  trusted_sources: "
	const route = m + "  routes: [{upstreams: [{address: 'b:1'}], server_names: "
	dir := t.TempDir()
	writeKeyPair(t, dir, "a")
	for clean, typed := range map[string][]string{
		m: {
			on("80"), on("80/tcp"), on("tcp://:80"), on("' :80 '"),
			to("[app:81]"), to("app:81"), to("{address: app:81}"), to("TCP://app:81/"),
			"Listener: {ADDRESS: 80, upstream: app:81}",
			"x-pool: &pool {upstreams: app:81, x-note: '${UNSET}'}\nlisteners: [{<<: *pool, address: 80}]",
			m + "version: 1.0\ncores: auto\nmax_connections: unlimited\nshutdown_delay: off\nno_spin: No\nadmin: off\naccess_log: none",
			m + "  send_proxy: false\n  accept_proxy: 'off'\n  idle_timeout: default\nmax_connections: -1\naccess_log: {output: OFF}",
		},
		m + "  name: web":                          {"listeners: {web: {address: 80, upstreams: app:81}}"},
		on("0.0.0.0:80"):                           {on("'*:80'")},
		on("'[::]:80'"):                            {on(":::80")},
		on("unix:/run/a.sock"):                     {on("/run/a.sock"), on("unix@/run/a.sock"), on("UNIX:/run/a.sock")},
		on("unix:@a"):                              {on("abns@a")},
		to("[{address: 'unix:s'}]"):                {to("./s")},
		to("[{address: 'a:1'}, {address: 'b:2'}]"): {to("a:1, b:2"), to("[a:1, {address: b:2}]")},
		m + "  idle_timeout: 876000h":              {m + "  idle_timeout: 0", m + "  idle_timeout: 0s", m + "  idle_timeout: off", m + "  idle_timeout: None"},
		m + "drain_timeout: 876000h":               {m + "drain_timeout: never"},
		m + "  idle_timeout: 36h":                  {m + "  Idle-Timeout: 1.5d", m + "  idleTimeout: 1d 12H", m + "  idle_timeout: 36 hours"},
		m + "  idle_timeout: 168h0.5s":             {m + "  idle_timeout: 1w500ms"},
		m + "  balance: least_connections":         {m + "  balance: Least_Connections", m + "  balance: leastconn", m + "  balance: least-conn"},
		m + "  balance: round_robin":               {m + "  balance: roundrobin"},
		m + "  send_proxy: v2":                     {m + "  send-proxy: 2", m + "  send_proxy: V2"},
		m + "  send_proxy: v1":                     {m + "  send_proxy: on"},
		m + "  health_check: {mode: 'off'}":        {m + "  health_check: off", m + "  healthcheck: false", m + "  health_check: {mode: none}"},
		m + "  health_check: {mode: both}":         {m + "  health_check: yes"},
		m + "max_connections: 10000":               {m + "max_connections: 10_000", m + "max_connections: '010000'"},
		m + "no_spin: true":                        {m + "no_spin: 'TRUE'", m + "no-spin: 1"},
		m + "backend: io_uring-full":               {m + "backend: IO-URING_FULL"},
		m + "access_log: {output: stdout}":         {m + "access_log: stdout", m + "access_log: on", m + "access_log: '-'", m + "access_log: {output: STDOUT}"},
		m + "access_log: {output: a-b.log}":        {m + "access_log: a-b.log"},
		m + "admin: {address: ':9090'}":            {m + "admin: 9090"},
		trust + "[10.0.0.1/32, '::1/128']":         {trust + "[10.0.0.1, '::1']", trust + "::ffff:10.0.0.1 ::1"},
		route + "[a.com, '*.a.com']}]":             {route + ".a.com}]", route + "'a.com *.a.com'}]"},

		m + "  certificates: [{cert_file: a.crt, key_file: a.key}]": {m + "  certificate: {cert-file: a.crt, key-file: a.key}"},
	} {
		want, err := loadConfigText(t, dir, clean)
		require.NoError(t, err, clean)
		for _, text := range typed {
			got, err := loadConfigText(t, dir, text)
			if assert.NoError(t, err, text) {
				assert.Equal(t, want, got, text)
			}
		}
	}
}

func TestVariablesComeFromTheEnvironmentAndStayText(t *testing.T) {
	t.Setenv("SET", "x")
	t.Setenv("EMPTY", "")
	t.Setenv("YAML", "a: [b, *c] # ${SET} $${SET}")
	t.Setenv("NULL", "null")
	for typed, want := range map[string]string{
		"a${SET}b${SET}":          "axbx",
		"${SET:-d}${SET:?why}":    "xx",
		"${EMPTY:-d}":             "d",
		"a${EMPTY-d}${EMPTY}":     "a",
		"${NOT_SET_:-${SET}:{1}}": "x:{1}",
		"${SET:-${NOT_SET_}}":     "x",
		"${SET:+y}${EMPTY:+z}":    "y",
		"$${SET} $$${SET}":        "${SET} $x",
		"$SET a$$b $":             "$SET a$$b $",
		"${YAML}":                 "a: [b, *c] # ${SET} $${SET}",
		"${NULL}":                 "null",
		"a # ${NOT_SET_}":         "a",
	} {
		config, err := loadConfigText(t, t.TempDir(), minimalConfig+"  name: "+typed)
		require.NoError(t, err, typed)
		assert.Equal(t, want, config.Listeners[0].Name, typed)
	}

	t.Setenv("N", "3")
	config, err := loadConfigText(t, t.TempDir(), minimalConfig+"cores: ${N}")
	require.NoError(t, err)
	assert.Equal(t, 3, config.Cores)

	t.Setenv("TO", "a:1, b:2")
	_, err = loadConfigText(t, t.TempDir(), "listeners:\n- address: 80\n  upstreams: ${TO}")
	assert.ErrorContains(t, err, `c.yaml:3: listeners[0].upstreams[0].address: "a:1, b:2"`)
}

func TestHugeFilesAreRefusedCheaply(t *testing.T) {
	var keys strings.Builder
	for i := 0; keys.Len() < 976<<10; i++ {
		fmt.Fprintf(&keys, "k%d: 1\n", i)
	}
	for _, tc := range []struct {
		text, cause string
		mostMiB     uint64
	}{
		{"{" + strings.Repeat("a,", 499_000) + "}", "more than 200000 keys and values", 8},
		{"listeners: [" + strings.Repeat("a,", 499_000) + "]", "more than 200000 keys and values", 8},
		{"[\"\n#\"" + strings.Repeat(",a", 499_000) + "]", "more than 200000 keys and values", 8},
		{strings.Repeat("- a\n", 249_000), "more than 200000 keys and values", 8},
		{keys.String(), "and at least 980 more problems", 80},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := loadConfigText(t, t.TempDir(), tc.text)
		runtime.ReadMemStats(&after)
		assert.ErrorContains(t, err, tc.cause)
		assert.Less(t, (after.TotalAlloc-before.TotalAlloc)>>20, tc.mostMiB, tc.text[:20])
	}
	_, err := loadConfigText(t, t.TempDir(), minimalConfig+strings.Repeat("#"+strings.Repeat(",", 99)+"\n", 5000))
	assert.NoError(t, err, "comments are not values")
}

func BenchmarkRefuseFlatFile(b *testing.B) {
	for _, size := range []int{97 << 10, 976 << 10} {
		text := "{" + strings.Repeat("a,", size/2) + "}"
		b.Run(fmt.Sprint(size>>10, "KiB"), func(b *testing.B) {
			b.ReportAllocs()
			for dir := b.TempDir(); b.Loop(); {
				_, err := loadConfigText(b, dir, text)
				require.Error(b, err)
			}
		})
	}
}
