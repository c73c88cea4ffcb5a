package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/percore/percore/internal/testkit/testcert"
)

// A setup is the proxy's config file, and what goes into it.
type setup struct {
	Config
	path      string
	upstreams []string
	cert      *testcert.Cert
}

func newSetup(dir string, config Config, upstreams []string) (*setup, error) {
	s := &setup{config, filepath.Join(dir, "percore.yaml"), upstreams, testcert.Until(time.Now().AddDate(1, 0, 0))}
	return s, errors.Join(
		os.WriteFile(filepath.Join(dir, "cert.pem"), append(s.cert.CertPEM, s.cert.KeyPEM...), 0o600),
		s.write(rand.New(rand.NewPCG(config.Seed, 0)), ""))
}

// write writes a config with the two lasting listeners, pools chosen by dice, and then more.
func (s *setup) write(dice *rand.Rand, more string) error {
	return os.WriteFile(s.path, fmt.Appendf(nil, `backend: %q
cores: %d
handover: door
drain_timeout: %v
admin: {address: "127.0.0.1:0"}
access_log: {output: %s}
listeners:
  - {name: plain, address: "127.0.0.1:0", %s}
  - {name: secure, address: "127.0.0.1:0", certificates: [{cert_file: cert.pem, key_file: cert.pem}], %s}
%s
`, s.Backend, s.Cores, patience, os.DevNull, s.pool(dice), s.pool(dice), more), 0o600)
}

func (s *setup) pool(dice *rand.Rand) string {
	var members []string
	for _, i := range dice.Perm(len(s.upstreams))[:1+dice.IntN(len(s.upstreams))] {
		members = append(members, fmt.Sprintf("{address: %q, weight: %d}", s.upstreams[i], 1+dice.IntN(3)))
	}
	return fmt.Sprintf("balance: %s, upstreams: [%s], idle_timeout: 8760h, connect_timeout: %v, handshake_timeout: %[3]v",
		[]string{"round_robin", "least_connections"}[dice.IntN(2)], strings.Join(members, ", "), patience)
}

// listener returns a listener to append to a config. Its keys go between braces.
func (s *setup) listener(name, address, keys string) string {
	return fmt.Sprintf("  - {name: %s, address: %q, upstreams: [{address: %q}], %s}\n", name, address, s.upstreams[0], keys)
}

// reload adds a listener and uses it, offers a broken config, uses the listener
// again, and takes it away from under a connection, which must live on.
func (r *run) reload(ctx context.Context, dice *rand.Rand) error {
	// A name of its own each time shows whatever the proxy keeps by name.
	name := fmt.Sprint("passing", r.reloads.Load())
	said, err := r.hangUp(ctx, dice, r.setup.listener(name, "127.0.0.1:0", ""), true)
	if err != nil {
		return err
	}
	passing := door{address: said[name]}
	if err := r.play(ctx, passing, dice, (*link).chat); err != nil {
		return err
	}

	mistakes := []string{
		"]",
		r.setup.listener("misspelt", "127.0.0.1:0", "idle_timout: 1s"),
		r.setup.listener("keyless", "127.0.0.1:0", "certificates: [{cert_file: cert.pem, key_file: absent.pem}]"),
		// This one is found late, when a socket has been opened for the first listener.
		r.setup.listener("opened", "127.0.0.1:0", "") + r.setup.listener("taken", r.setup.upstreams[1], ""),
	}
	if _, err := r.hangUp(ctx, dice, mistakes[dice.IntN(len(mistakes))], false); err != nil {
		return err
	}
	return r.play(ctx, passing, dice, func(l *link) error {
		if _, err := r.hangUp(ctx, dice, "", true); err != nil {
			return err
		}
		return l.chat()
	})
}

// hangUp has the proxy load a config that ends with more, and returns the addresses of its new listeners.
func (r *run) hangUp(ctx context.Context, dice *rand.Rand, more string, valid bool) (map[string]string, error) {
	if err := r.setup.write(dice, more); err != nil {
		return nil, err
	}
	if err := r.proxy.cmd.Process.Signal(syscall.SIGHUP); err != nil {
		return nil, err
	}
	r.reloads.Add(1)
	opened := map[string]string{}
	// The log may say that a listener is open after it says that the reload is done.
	wanted := strings.Count(more, "\n")
	for accepted := false; !accepted || len(opened) < wanted; {
		e, err := r.proxy.next(ctx)
		switch {
		case err != nil:
			return nil, err
		case e["msg"] == "listening":
			opened[e["listener"]] = e["address"]
		case e["msg"] == "reloaded" && !valid:
			return nil, fmt.Errorf("the proxy accepted a config that ends with %q", more)
		case e["msg"] == "reloaded":
			accepted = true
		case e["msg"] == reloadFailed && valid:
			return nil, fmt.Errorf("the proxy refused a good config: %s", e["error"])
		case e["msg"] == reloadFailed:
			return nil, nil
		}
	}
	return opened, nil
}
