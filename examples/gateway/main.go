// Gateway is a reverse proxy that asks an authentication service who each client
// is, and limits the rate of each user's requests.
//
//	gateway --to 127.0.0.1:8081 --auth http://127.0.0.1:8082/whoami
package main

import (
	"context"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/web"
)

type gateway struct {
	client  web.Client
	authURL string
	rate    int // requests a second, for each user

	mu     sync.Mutex // is shared by all cores, and never held across an await
	second int64
	counts map[string]int
}

// admit runs before a request is forwarded.
func (g *gateway) admit(t *core.Task, w web.ResponseWriter, r web.Request) error {
	user, err := g.identify(t, r.Header().Get("Authorization"))
	switch {
	case err != nil:
		return &web.Error{Status: http.StatusServiceUnavailable, Cause: err}
	case user == "":
		w.Header().Set("WWW-Authenticate", "Bearer")
		return &web.Error{Status: http.StatusUnauthorized}
	case !g.allow(user, t.Core().Now()):
		w.Header().Set("Retry-After", "1")
		return &web.Error{Status: http.StatusTooManyRequests}
	}
	r.Header().Del("Authorization")
	r.Header().Set("X-User", user)
	return nil
}

// identify returns the X-User field of the service's answer, if that is a 200.
func (g *gateway) identify(t *core.Task, credentials string) (user string, err error) {
	question, err := g.client.NewRequest(http.MethodHead, g.authURL)
	if err != nil {
		return "", err
	}
	question.Header().Set("Authorization", credentials)
	answer, err := core.Timeout(2*time.Second, g.client.Do(question)).Await(t)
	if err != nil {
		return "", err
	}
	defer answer.Close()
	if answer.Status() != http.StatusOK {
		return "", nil
	}
	return answer.Header().Get("X-User"), nil
}

func (g *gateway) allow(user string, now time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if now.Unix() > g.second {
		g.second, g.counts = now.Unix(), map[string]int{}
	}
	g.counts[user]++
	return g.counts[user] <= g.rate
}

func logFailure(_ *core.Task, r web.Record) {
	if r.Status >= 500 {
		slog.Warn("request failed", "path", r.Request.Path(), "status", r.Status, "error", r.Err)
	}
}

func (g *gateway) proxyTo(address string) (web.Handler, error) {
	upstream, err := g.client.Upstream(address)
	return &web.ReverseProxy{Upstream: upstream, OnRequest: g.admit, Log: logFailure}, err
}

func main() {
	var g gateway
	listen := flag.String("listen", "127.0.0.1:8080", "`address` to listen on")
	to := flag.String("to", "127.0.0.1:8081", "`address` of the upstream")
	flag.StringVar(&g.authURL, "auth", "http://127.0.0.1:8082/", "`URL` that answers good credentials with 200 and an X-User field")
	flag.IntVar(&g.rate, "rate", 100, "requests a second that each user may make")
	flag.Parse()
	proxy, err := g.proxyTo(*to)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	config := core.Config{DrainTimeout: 10 * time.Second}
	if err := core.Run(ctx, config, func(t *core.Task) error { return web.Serve(t, *listen, proxy) }); err != nil {
		log.Fatal(err)
	}
}
