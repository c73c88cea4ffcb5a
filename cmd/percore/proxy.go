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

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/spf13/cobra"

	"github.com/percore/percore/internal/lines"
	"github.com/percore/percore/proxy"
)

func newProxyCommand() *cobra.Command {
	var flags proxyFlags
	cmd := &cobra.Command{
		Use:   "proxy",
		Short: "Proxy TCP, UDP, HTTP and gRPC to pools of upstreams",
		Long: "Proxy serves the clients of one listener, given by --listen and --to, or of\n" +
			"those in a config file. SIGTERM, SIGINT or SIGQUIT drains it, and a second one\n" +
			"stops it at once. SIGHUP reloads the config and certificates and reopens the\n" +
			"access log. SIGUSR2 starts the binary again and hands the connections over to it.",
		Example: "  percore proxy --listen :8080 --to 127.0.0.1:8081 --to 127.0.0.1:8082\n" +
			"  percore proxy --config percore.yaml --check",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !flags.check {
				return runProxy(cmd.Context(), flags.load, slog.New(slog.NewTextHandler(lines.NewWriter(cmd.ErrOrStderr()), nil)))
			}
			config, err := flags.load()
			if err != nil {
				return err
			}
			config.WarnOfExpiry(slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "the configuration is valid")
			return err
		},
	}
	flags.addTo(cmd)
	return cmd
}

func runProxy(ctx context.Context, load func() (proxy.Config, error), log *slog.Logger) error {
	binary := ownBinary()
	config, err := load()
	if err != nil {
		return err
	}
	// Otherwise a write to a standard stream that nobody reads ends the process.
	signal.Ignore(syscall.SIGPIPE)
	stops, reloads, upgrades := make(chan os.Signal, 2), make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(stops, syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT)
	signal.Notify(reloads, syscall.SIGHUP)
	signal.Notify(upgrades, syscall.SIGUSR2)
	defer signal.Stop(stops)
	defer signal.Stop(reloads)
	defer signal.Stop(upgrades)

	manager := newServiceManager()
	// Starting can wait for a name server or a predecessor, and a stop must not.
	var p *proxy.Proxy
	started := make(chan error, 1)
	alive, end := context.WithCancel(context.Background())
	defer end()
	ready := func() {
		// Until a predecessor has let go, the health socket is that one's: it may yet serve on.
		context.AfterFunc(alive, answerHealth(p))
		manager.serving()
	}
	go func() {
		sockets := activation.Files(true)
		var err error
		p, err = proxy.New(config, proxy.Options{
			Logger: log, Profiler: http.DefaultServeMux,
			Sockets: sockets, Ready: ready, Replaced: manager.replacedBy,
		})
		for _, socket := range sockets {
			socket.Close()
		}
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
	next := func(signals <-chan os.Signal) bool {
		select {
		case <-signals:
			return true
		case <-alive.Done():
			return false
		}
	}
	// afterStart is like next, but holds a signal back until the proxy serves.
	afterStart := func(signals <-chan os.Signal) bool { return manager.awaitServing(alive) && next(signals) }
	ctx, drain := context.WithCancel(ctx)
	defer drain()
	go func() {
		if !next(stops) {
			return
		}
		manager.stopping()
		drain()
		if next(stops) {
			p.Close() // Run returns the same error
		}
	}()
	go func() {
		for afterStart(reloads) {
			manager.during(func() { reloadProxy(p, load) })
		}
	}()
	go func() {
		for afterStart(upgrades) {
			manager.during(func() { upgradeProxy(p, binary) })
		}
	}()
	go manager.feedWatchdog(alive, p)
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
