package main

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/spelling"
	"github.com/percore/percore/proxy"
)

// proxyFlags holds the flags of percore proxy. One that was not given is zero.
type proxyFlags struct {
	file  string
	check bool

	// These stand in for a file.
	http                        bool
	listen, to                  []string
	connectTimeout, idleTimeout time.Duration

	// These override one.
	runtime                     core.Config
	noSpin                      bool
	admin, accessLog, handover  string
	maxConnections              int
	drainTimeout, shutdownDelay time.Duration

	given func(name string) bool
}

func (f *proxyFlags) addTo(cmd *cobra.Command) {
	set := cmd.Flags()
	set.SortFlags, f.given = false, set.Changed
	duration := func(value *time.Duration, name string, span spelling.Range, fallback time.Duration, usage string) {
		set.Func(name, usage+" (default "+fallback.String()+")", func(text string) (err error) {
			*value, err = span.Duration(text)
			return err
		})
	}
	set.BoolFunc("http", "be a reverse proxy for HTTP/1.1, HTTP/2 and gRPC, and not a TCP relay", func(text string) (err error) {
		f.http, err = spelling.Bool(text)
		return err
	})
	set.StringArrayVar(&f.listen, "listen", nil, "accept clients on `ADDR`: host:port, :port or unix:/path")
	set.StringArrayVar(&f.to, "to", nil, "relay to `ADDR`, which with --http may begin with https:// or h2c://; repeat it for round robin")
	duration(&f.connectTimeout, "connect-timeout", spelling.Limit, proxy.DefaultConnectTimeout, "try the next upstream after `TIME`")
	duration(&f.idleTimeout, "idle-timeout", spelling.Limit, proxy.DefaultIdleTimeout, "close a connection that is silent for `TIME`")
	set.StringVar(&f.file, "config", "", "read listeners from the YAML `FILE`; the flags below override it")
	set.BoolVar(&f.check, "check", false, "check that the configuration can start on this machine, and exit")
	addRuntimeFlags(cmd, &f.runtime)
	set.BoolFunc("no-spin", "sleep as soon as there is no work: less CPU time, more latency", func(text string) (err error) {
		f.noSpin, err = spelling.Bool(text)
		return err
	})
	set.Func("max-connections", "reset clients beyond `N` open connections (default 0, no limit)", func(text string) (err error) {
		f.maxConnections, err = spelling.Limit.Int(text)
		return err
	})
	duration(&f.shutdownDelay, "shutdown-delay", spelling.OrZero, 0, "when told to stop, fail /readyz but accept for `TIME`")
	duration(&f.drainTimeout, "drain-timeout", spelling.OrNever, proxy.DefaultDrainTimeout, "then give open connections `TIME` to finish")
	set.StringVar(&f.handover, "handover", "", "take over from the proxy at the socket `PATH`, and wait there for the next")
	set.StringVar(&f.admin, "admin", "", "serve /metrics, /healthz and /readyz on `ADDR`")
	set.StringVar(&f.accessLog, "access-log", "", "log each connection or request to `OUTPUT`: stdout, stderr or a file")
}

// load returns the checked configuration, and reads the file anew each time.
func (f *proxyFlags) load() (config proxy.Config, err error) {
	if strings.Contains(f.accessLog, "${") {
		return proxy.Config{}, errors.New("--access-log: variables are expanded by a shell or in a config file, but not in a flag")
	}
	if f.file != "" {
		config, err = f.fromFile()
	} else {
		config, err = f.oneListener()
	}
	if err != nil {
		return proxy.Config{}, err
	}
	config.Backend = cmp.Or(f.runtime.Backend, config.Backend)
	config.Admin.Address = cmp.Or(f.admin, config.Admin.Address)
	config.Handover = cmp.Or(f.handover, config.Handover)
	config.AccessLog.Output = cmp.Or(f.accessLog, config.AccessLog.Output)
	if f.given("cores") {
		config.Cores = f.runtime.Cores
	}
	if f.given("drain-timeout") {
		config.DrainTimeout = f.drainTimeout
	}
	if f.given("no-spin") {
		config.NoSpin = f.noSpin
	}
	if f.given("max-connections") {
		config.MaxConnections = f.maxConnections
	}
	if f.given("shutdown-delay") {
		config.ShutdownDelay = f.shutdownDelay
	}
	check := config.Validate
	if f.check {
		check = config.Preflight
	}
	if err := check(); err != nil {
		return proxy.Config{}, f.inFlagTerms(err)
	}
	return config, nil
}

func (f *proxyFlags) fromFile() (proxy.Config, error) {
	for _, name := range []string{"http", "listen", "to", "connect-timeout", "idle-timeout"} {
		if f.given(name) {
			return proxy.Config{}, errors.New("--" + name + " cannot be used with --config: set it for each listener in the file")
		}
	}
	return proxy.LoadConfig(f.file)
}

func (f *proxyFlags) oneListener() (proxy.Config, error) {
	switch {
	case len(f.listen) == 0 || len(f.to) == 0:
		return proxy.Config{}, errors.New("proxy needs --listen ADDR and --to ADDR, or else --config FILE")
	case len(f.listen) > 1:
		return proxy.Config{}, errors.New("--listen can be given once; for several listeners use --config")
	}
	l := proxy.Listener{Address: f.listen[0], HTTP: f.http, IdleTimeout: f.idleTimeout, Pool: proxy.Pool{ConnectTimeout: f.connectTimeout}}
	for _, to := range f.to {
		addresses := strings.Split(to, ",")
		if strings.HasPrefix(to, "unix:") { // a path may hold a comma
			addresses = []string{to}
		}
		for _, address := range addresses {
			l.Upstreams = append(l.Upstreams, proxy.Upstream{Address: address})
		}
	}
	return proxy.Config{Listeners: []proxy.Listener{l}}, nil
}

var upstreamKey = regexp.MustCompile(`listeners\[0\]\.upstreams\[\d+\]\.address`)

// inFlagTerms rewrites an error that names the keys of a config file: it names
// the flag where the value came from one, and else the file.
func (f *proxyFlags) inFlagTerms(err error) error {
	flags := map[string]string{"admin.address": "admin", "access_log.output": "access-log", "backend": "backend", "cores": "cores", "handover": "handover"}
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		key, cause, _ := strings.Cut(line, ": ")
		switch {
		case f.given(flags[key]):
			lines[i] = "--" + flags[key] + ": " + cause
		case f.file != "":
			lines[i] = f.file + ": " + line
		}
	}
	text := strings.Join(lines, "\n")
	if f.file == "" {
		text = strings.ReplaceAll(upstreamKey.ReplaceAllString(text, "--to"), "listeners[0].address", "--listen")
		text = strings.ReplaceAll(text, "http: true", "--http")
	}
	return errors.New(text)
}
