package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/percore/percore/proxy"
)

const (
	// healthSocketVariable names a Unix socket at which the proxy answers "percore health".
	// The image sets it, since its check cannot know whether or where there is an admin endpoint.
	healthSocketVariable = "PERCORE_HEALTH_SOCKET"
	healthTimeout        = 4 * time.Second
)

func newHealthCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "health [ADDR]",
		Aliases: []string{"healthcheck"},
		Short:   "Exit with 0 if a proxy answers, and else with 1",
		Long: "Health asks for /healthz at ADDR, a proxy's admin address: host:port or unix:/path.\n" +
			"Without ADDR it asks the proxy that was started with the same " + healthSocketVariable + ",\n" +
			"the path of a socket, whether all its cores run.",
		Example: "  percore health 127.0.0.1:9090",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			address := "unix:" + os.Getenv(healthSocketVariable)
			if len(args) == 1 {
				address = args[0]
			}
			if address == "unix:" {
				return errors.New("health needs an address or " + healthSocketVariable + ", as in: percore health 127.0.0.1:9090")
			}
			if err := askHealth(cmd.Context(), address); err != nil {
				return fmt.Errorf("no healthy proxy at %s: %w", address, err)
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "ok")
			return err
		},
	}
}

func askHealth(ctx context.Context, address string) error {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		if path, ok := strings.CutPrefix(address, "unix:"); ok {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, healthTimeout, fmt.Errorf("no answer in %v", healthTimeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/healthz", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("it answers with status %d", response.StatusCode)
	}
	return nil
}

// answerHealth serves "percore health" until stop is called, if the environment asks for that.
func answerHealth(p *proxy.Proxy) (stop func()) {
	path := os.Getenv(healthSocketVariable)
	if path == "" {
		return func() {}
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(path) // a predecessor's; if it stays, Listen complains
	}
	ln, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		p.Logger().Warn("cannot answer health checks", "variable", healthSocketVariable, "error", err)
		return func() {}
	}
	ln.SetUnlinkOnClose(false) // by then it may be a successor's
	server := &http.Server{ReadTimeout: healthTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := p.Ping(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})}
	go func() { _ = server.Serve(ln) }() // it ends with stop
	return func() { server.Close() }
}
