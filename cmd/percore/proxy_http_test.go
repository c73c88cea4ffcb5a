package main

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/internal/testkit/testport"
)

// describing answers with name and what it got, and takes HTTP/2 in clear text too.
func describing(t *testing.T, name string) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		delay, _ := time.ParseDuration(r.URL.Query().Get("delay"))
		select {
		case <-time.After(delay):
		case <-r.Context().Done():
		}
		w.Header().Set("Server", name)
		w.Header().Set("Seen", fmt.Sprint(r.Proto, r.Header["X-Forwarded-For"], r.Header["X-Forwarded-Proto"], r.Header["X-Env"], r.Header["Cookie"]))
		_, _ = fmt.Fprint(w, name, " ", r.Host, r.RequestURI)
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// An httpPeer is a client that keeps one connection.
type httpPeer struct {
	t *testing.T
	net.Conn
	in *bufio.Reader
}

func dialHTTP(t *testing.T, address string) httpPeer {
	conn := dialPeer(t, address)
	return httpPeer{t, conn, bufio.NewReader(conn)}
}

func (c httpPeer) try(host, target string, fields ...string) (*http.Response, string, error) {
	_, _ = fmt.Fprintf(c, "GET %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", target, host, strings.Join(append(fields, ""), "\r\n"))
	resp, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return nil, "", err
	}
	body, err := io.ReadAll(resp.Body)
	return resp, string(body), err
}

func (c httpPeer) get(host, target string, fields ...string) (*http.Response, string) {
	c.t.Helper()
	resp, body, err := c.try(host, target, fields...)
	require.NoError(c.t, err)
	return resp, body
}

func TestHTTPProxyBalancesEachRequestAndSkipsTheDead(t *testing.T) {
	a, b := describing(t, "a"), describing(t, "b")
	dead, _ := testport.Reserve(t)
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.relayTo(a.URL, "--http", "--to", dead, "--to", "h2c://"+b.Listener.Addr().String())
		client, seen := dialHTTP(t, p.addr), map[string]int{}
		for range 30 {
			resp, body := client.get("x", "/a?b", "X-Forwarded-For: 1.2.3.4")
			seen[body+" "+resp.Header.Get("Seen")]++
		}
		assert.Equal(t, map[string]int{"a x/a?b HTTP/1.1[127.0.0.1] [http] [] []": 15, "b x/a?b HTTP/2.0[127.0.0.1] [http] [] []": 15}, seen)
		p.awaitMetric("http_requests_total", `class="2xx"`, 30)
		assert.Equal(t, 30, p.metric("http_request_duration_seconds_count", ""))
		assert.Equal(t, 1, p.metric("upstream_connects_total", a.Listener.Addr().String()))
		assert.Zero(t, p.metric("upstream_connections_open", ""))
	})
}

func TestHTTPProxyRoutesChangesAndRedirects(t *testing.T) {
	api, site, rest := describing(t, "api"), describing(t, "site"), describing(t, "rest")
	dead, _ := testport.Reserve(t)
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.serve(`http: true, upstreams: %q, trusted_proxies: 127.0.0.1,
      request_headers: {set: {X-Env: all}, remove: cookie}, response_headers: {remove: Server, set: {Via: us}},
      routes: [
        {path_prefix: /api/, strip_prefix: true, upstreams: %q, request_headers: {set: {x-env: api, Host: inner}}},
        {hosts: .example.com, upstreams: %q, response_timeout: 100ms},
        {hosts: old.test, redirect: https},
        {path_prefix: /moved, strip_prefix: true, redirect: {to: /, status: 302}},
        {path_prefix: /dead, upstreams: %q}]`, rest.URL, api.URL, site.URL, dead)
		client := dialHTTP(t, p.addr)
		for _, c := range []struct{ host, target, want string }{
			{"x", "/api/a%2Fb?c", "200 api inner/a%2Fb?c"},
			{"x", "/api", "200 api inner/"},
			{"x", "/apiary", "200 rest x/apiary"},
			{"x", "/api/../other", "200 rest x/api/../other"},
			{"x", "/other/%2e%2e/api/a", "200 api inner/a"},
			{"WWW.example.com:80", "/api/a", "200 site WWW.example.com:80/api/a"},
			{"example.com", "/?delay=1h", "504 504 Gateway Timeout\n"},
			{"old.test:8080", "/a?b", "301 https://old.test/a?b"},
			{"x", "/moved//evil.test/a", "302 /evil.test/a"},
			{"x", "/dead", "502 502 Bad Gateway\n"},
		} {
			resp, body := client.get(c.host, c.target)
			assert.Equal(t, c.want, fmt.Sprint(resp.StatusCode, " ", body, resp.Header.Get("Location")))
			assert.Equal(t, []string{"us"}, resp.Header["Via"], c.target)
			assert.Empty(t, resp.Header["Server"])
		}
		resp, _ := client.get("x", "/api", "Cookie: a", "X-Forwarded-For: 1.2.3.4", "X-Forwarded-Proto: https", `User-Agent: a"b`)
		assert.Equal(t, "HTTP/1.1[1.2.3.4, 127.0.0.1] [https] [api] []", resp.Header.Get("Seen"))
		resp, _ = client.get("x", "/a b")
		assert.Equal(t, 400, resp.StatusCode)

		var lines []string
		p.until("every request is logged", func() bool {
			lines = strings.Split(strings.TrimSpace(p.stdout.String()), "\n")
			return len(lines) == 12
		})
		var record struct {
			Msg, Route, Host, Target, Upstream string
			Status                             int
			Agent                              string `json:"user_agent"`
		}
		require.NoError(t, json.Unmarshal([]byte(lines[10]), &record))
		assert.Equal(t, "{request /api/ x /api "+api.Listener.Addr().String()+` 200 a"b}`, fmt.Sprint(record))
		assert.Equal(t, 1, p.metric("http_requests_total", `class="5xx",listener="main",route="/dead"`))
	})
}

func TestHTTPProxyTerminatesTLSBehindAProxyHeader(t *testing.T) {
	origin, cert := describing(t, "a"), testcert.New()
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.write("both.pem", append(cert.CertPEM, cert.KeyPEM...))
		p.serve(`http: true, upstreams: %q, certificates: both.pem, accept_proxy: true, trusted_sources: 127.0.0.1, handshake_timeout: 30s`, origin.URL)
		for proto, h2 := range map[string]bool{"HTTP/1.1": false, "HTTP/2.0": true} {
			transport := &http.Transport{TLSClientConfig: cert.Client.Clone(), ForceAttemptHTTP2: h2, Dial: func(_, _ string) (net.Conn, error) {
				conn := dialPeer(t, p.addr)
				_, err := io.WriteString(conn, "PROXY TCP4 192.0.2.7 192.0.2.8 1 443\r\n")
				return conn, err
			}}
			resp, err := (&http.Client{Transport: transport}).Get("https://localhost/")
			require.NoError(t, err)
			assert.Equal(t, proto, resp.Proto)
			assert.Equal(t, "HTTP/1.1[192.0.2.7] [https] [] []", resp.Header.Get("Seen"))
			resp.Body.Close()
		}
	})
}

func TestHTTPProxyLosesNoRequestToReloadsAndDrains(t *testing.T) {
	origins := []*httptest.Server{describing(t, "a"), describing(t, "b")}
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.serve("http: true, upstreams: %q", origins[0].URL)
		kept := dialHTTP(t, p.addr)
		var load sync.WaitGroup
		for range 8 {
			client := dialHTTP(t, p.addr)
			load.Go(func() {
				defer client.Close()
				for {
					resp, _, err := client.try("x", "/")
					if !assert.NoError(t, err) || !assert.Equal(t, 200, resp.StatusCode) || resp.Close {
						return
					}
				}
			})
		}
		for i := range sized(20, 4) {
			p.configureListener("http: true, upstreams: %q", origins[i%2].URL)
			p.reload("reloaded")
			resp, _ := kept.get("x", "/")
			assert.Equal(t, string("ab"[i%2]), resp.Header.Get("Server"))
		}
		p.signal(syscall.SIGTERM)
		load.Wait()
		assert.Zero(t, p.exitStatus())
	})
}

func TestReloadTellsHTTP2ClientsThatHaveAskedNothingToGo(t *testing.T) {
	origin, cert := describing(t, "a"), testcert.New()
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.write("both.pem", append(cert.CertPEM, cert.KeyPEM...))
		p.configure(`listeners: [
  {name: clear, address: "127.0.0.1:0", http: true, upstreams: %[1]q},
  {name: secure, address: "127.0.0.1:0", http: true, upstreams: %[1]q, certificates: both.pem, handshake_timeout: 1m}]`, origin.URL)
		p.start("--config", p.path("percore.yaml"))
		config := cert.Client.Clone()
		config.ServerName, config.NextProtos = "localhost", []string{"h2"}
		await := func(frames *http2.Framer, want http2.FrameType) {
			for {
				frame, err := frames.ReadFrame()
				require.NoError(t, err)
				if frame.Header().Type == want {
					return
				}
			}
		}
		greet := func(conn net.Conn) *http2.Framer {
			require.NoError(t, conn.SetDeadline(time.Now().Add(patience/2))) // before the idle timeout
			_, err := io.WriteString(conn, http2.ClientPreface)
			require.NoError(t, err)
			frames := http2.NewFramer(conn, conn)
			require.NoError(t, frames.WriteSettings())
			_, err = frames.ReadFrame()
			require.NoError(t, err)
			return frames
		}
		plain, secure := greet(dialPeer(t, p.addrs[0])), greet(tls.Client(dialPeer(t, p.addrs[1]), config))
		late := dialPeer(t, p.addrs[1]) // whose handshake spans the reload
		p.awaitMetric("connections_open", "secure", 2)
		p.reload("reloaded")
		await(plain, http2.FrameGoAway)
		await(secure, http2.FrameGoAway)
		await(greet(tls.Client(late, config)), http2.FrameGoAway)
	})
}

func TestHTTPProxyCutsALoop(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.configure(`listeners: [{address: "unix:a", http: true, upstreams: "unix:b"}, {address: "unix:b", http: true, upstreams: "unix:a"}]`)
		p.start("--config", p.path("percore.yaml"))
		resp, _ := dialHTTP(t, "unix:"+p.path("a")).get("x", "/")
		assert.Equal(t, http.StatusLoopDetected, resp.StatusCode)
		p.awaitLog("cutting a loop")
	})
}

func TestHTTPProxyServesMoreRequestsThanItHasDescriptors(t *testing.T) {
	a, b := describing(t, "a"), describing(t, "b")
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.env = []string{descriptorsEnv + "=100"}
		p.relayTo(a.URL, "--http", "--to", b.URL, "--connect-timeout", "30s")
		var load sync.WaitGroup
		for range sized(400, 120) {
			client := dialHTTP(t, p.addr)
			load.Go(func() {
				defer client.Close()
				if resp, _, err := client.try("x", "/?delay=5ms"); assert.NoError(t, err) {
					assert.Equal(t, 200, resp.StatusCode)
				}
			})
		}
		p.awaitReadiness(200)
		load.Wait()
		assert.Zero(t, p.metric("upstream_connect_failures_total", ""))
	})
}

const nginxOrigin = `daemon off; master_process off; error_log stderr; pid %[1]s/pid;
events {}
http {
	access_log off; client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	client_max_body_size 0; keepalive_requests 50;
	server { listen unix:%[1]s/nginx.sock; root %[1]s; dav_methods PUT; gzip on; gzip_types *; }
}`

func TestHTTPProxyWorksBetweenCurlOrWrkAndNginx(t *testing.T) {
	for _, tool := range []string{"nginx", "curl", "wrk"} {
		if _, err := exec.LookPath(tool); err != nil || testing.Short() {
			t.Skip("-short, or", err)
		}
	}
	eachProxy(t, func(t *testing.T, p *proxyProgram) {
		p.write("nginx.conf", fmt.Appendf(nil, nginxOrigin, p.dir))
		nginx := exec.CommandContext(t.Context(), "nginx", "-e", "stderr", "-c", p.path("nginx.conf"))
		require.NoError(t, nginx.Start())
		t.Cleanup(func() { _ = nginx.Wait() })
		p.until("nginx listens", func() bool { _, err := os.Stat(p.path("nginx.sock")); return err == nil })
		p.relayTo("unix:"+p.path("nginx.sock"), "--http", "--access-log", "off")

		run := func(tool string, args ...string) string {
			out, err := exec.CommandContext(t.Context(), tool, args...).CombinedOutput()
			require.NoError(t, err, "%s", out)
			return string(out)
		}
		curl := func(args ...string) string { return run("curl", append(args, "-fsS", "--noproxy", "*", "-m", "30")...) }
		content, url := strings.Repeat("0123456789abcdef", 200<<10), "http://"+p.addr
		p.write("source", []byte(content))
		curl("-T", p.path("source"), url+"/counted")
		curl("-T", p.path("source"), "-H", "Transfer-Encoding: chunked", url+"/chunked")
		assert.True(t, curl(url+"/counted") == content)
		assert.True(t, curl("--compressed", "--http1.0", url+"/chunked") == content)
		assert.True(t, curl("--compressed", "--http2-prior-knowledge", url+"/chunked") == content)
		assert.Contains(t, curl("-I", url+"/counted"), "Content-Length: 3276800")

		report := run("wrk", "-t1", "-c8", "-d1s", "--timeout", "30s", url+"/nginx.conf")
		assert.Regexp(t, `[1-9]\d* requests in`, report)
		assert.NotRegexp(t, "errors|Non-2xx", report)
	})
}
