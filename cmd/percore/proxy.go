package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	_ "net/http/pprof" // on http.DefaultServeMux, which is served only behind the admin endpoint's guard
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/percore/percore/internal/lines"
	"github.com/percore/percore/proxy"
)

func newProxyCommand() *cobra.Command {
	var flags proxyFlags
	cmd := &cobra.Command{
		Use:   "proxy",
		Short: "Relay TCP and Unix connections to a pool of upstreams",
		Long: "Proxy relays the connections of one listener, given by --listen and --to, or of\n" +
			"those in a config file. SIGTERM or SIGINT drains it, a second one stops it at\n" +
			"once, and SIGHUP reloads the config and certificates and reopens the access log.",
		Example: "  percore proxy --listen :8080 --to 127.0.0.1:8081 --to 127.0.0.1:8082\n" +
			"  percore proxy --config percore.yaml --check",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !flags.check {
				return runProxy(cmd.Context(), flags.load, slog.New(slog.NewTextHandler(lines.NewWriter(cmd.ErrOrStderr()), nil)))
			}
			if _, err := flags.load(); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "the configuration is valid")
			return err
		},
	}
	flags.addTo(cmd)
	return cmd
}

func runProxy(ctx context.Context, load func() (proxy.Config, error), log *slog.Logger) error {
	config, err := load()
	if err != nil {
		return err
	}
	// Otherwise a write to a standard stream that nobody reads ends the process.
	signal.Ignore(syscall.SIGPIPE)
	stops, reloads := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(stops, syscall.SIGTERM, syscall.SIGINT)
	signal.Notify(reloads, syscall.SIGHUP)
	defer signal.Stop(stops)
	defer signal.Stop(reloads)

	// Starting can wait for a name server, and a stop must not.
	var p *proxy.Proxy
	started := make(chan error, 1)
	go func() {
		var err error
		p, err = proxy.New(config, proxy.Options{Logger: log, Profiler: http.DefaultServeMux})
		started <- err
	}()
	select {
	case err := <-started:
		if err != nil {
			return err
		}
	case <-stops:
		return nil
	}
	ended := make(chan struct{})
	defer close(ended)
	next := func(signals <-chan os.Signal) bool {
		select {
		case <-signals:
			return true
		case <-ended:
			return false
		}
	}
	ctx, drain := context.WithCancel(ctx)
	defer drain()
	go func() {
		next(stops)
		drain()
		if next(stops) {
			p.Close() // Run returns the same error
		}
	}()
	go func() {
		for next(reloads) {
			reloadProxy(p, load)
		}
	}()
	return p.Run(ctx)
}

func reloadProxy(p *proxy.Proxy, load func() (proxy.Config, error)) {
	log := p.Logger() // a stalled standard error must not hold up the next reload
	// First, so that a broken config does not break log rotation.
	if err := p.ReopenLog(); err != nil {
		log.Error("cannot reopen the access log", "error", err)
	}
	var needRestart []string
	config, err := load()
	if err == nil {
		needRestart, err = p.Reload(config)
	}
	switch {
	case err != nil:
		for problem := range strings.SplitSeq(err.Error(), "\n") {
			log.Error("reload failed; the old configuration stays", "error", problem)
		}
	case len(needRestart) > 0:
		log.Warn("reloaded, except for settings that need a restart", "settings", strings.Join(needRestart, ","))
	default:
		log.Info("reloaded")
	}
}
