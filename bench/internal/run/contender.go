package run

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/bench/internal/serve"
	"github.com/percore/percore/core"
)

// A contender is a server under test. One of spec, peer, command and remote is set.
type contender struct {
	result.Contender
	spec    *serve.Spec
	peer    *peer
	command string
	remote  string
	// speaksHTTP says which kind of workload a command is for.
	speaksHTTP bool
}

// serves reports whether c can take part in a scenario.
func (c *contender) serves(l result.Load) bool {
	switch {
	case c.peer != nil:
		return c.peer.serves(l)
	case c.command != "":
		has := func(placeholder string) bool { return strings.Contains(c.command, placeholder) }
		return l.Workload.IsHTTP() == c.speaksHTTP && l.Workload.Relayed() == has("{upstream}") &&
			l.Work == 0 && l.Workload != result.FileIO &&
			(!l.HTTPS || has("{cert}")) && (!l.AccessLog || has("{log}")) &&
			(!hasLargeBody(l) || l.Workload.Relayed() || has("{body}"))
	case c.spec != nil && c.spec.StandardHandler:
		return l.Workload == result.HTTP
	case c.Without != "":
		return l.Workload != result.HTTPProxy // the proxy has no settings for its ring
	}
	return true
}

var usualServers = []string{
	string(core.IOUring), string(core.Epoll),
	string(core.IOUring) + serve.StandardSuffix, string(core.Epoll) + serve.StandardSuffix,
	serve.GoNet, "haproxy", "nginx",
}

// contenders returns those of p that can run here, and why the others cannot.
// One that was asked for by name and cannot run is an error.
func (p *Plan) contenders(ctx context.Context, loads []result.Load) (all []*contender, skipped []result.Skip, err error) {
	servers := orElse(p.Servers, usualServers...)
	if len(p.Remotes) > 0 {
		servers = nil
	}
	for _, name := range servers {
		c := p.builtin(strings.ToLower(strings.TrimSpace(name)))
		if len(p.Servers) == 0 && !slices.ContainsFunc(loads, c.serves) {
			continue
		}
		err := c.probe(ctx, loads)
		switch {
		case err == nil:
			all = append(all, c)
		case len(p.Servers) > 0:
			return nil, nil, err
		default:
			skipped = append(skipped, result.Skip{Name: c.Name, Reason: strings.TrimPrefix(err.Error(), "percore: ")})
		}
	}
	if p.Ablate {
		i := slices.IndexFunc(all, func(c *contender) bool { return c.Backend == string(core.IOUringFull) })
		if i < 0 {
			return nil, nil, fmt.Errorf("turning features off needs the contender %s, which is not in this run (see percore doctor)", core.IOUringFull)
		}
		all = slices.Insert(all, i+1, ablations(all[i])...)
	}
	onlyHTTP := !slices.ContainsFunc(loads, func(l result.Load) bool { return !l.Workload.IsHTTP() })
	for i, pair := range slices.Concat(p.Commands, p.Remotes) {
		name, text, _ := strings.Cut(pair, "=")
		c := &contender{Contender: result.Contender{Name: name, Detail: text}, speaksHTTP: onlyHTTP}
		if i >= len(p.Commands) {
			c.remote = text
		} else if strings.Contains(text, "{port}") && name != "" {
			c.command = text
		} else {
			return nil, nil, fmt.Errorf("contender %q: want NAME=COMMAND, with {port} in the command", pair)
		}
		if name == "" || text == "" {
			return nil, nil, fmt.Errorf("contender %q: want NAME=ADDRESS", pair)
		}
		all = append(all, c)
	}
	for i, c := range all {
		if slices.ContainsFunc(all[:i], func(other *contender) bool { return other.Name == c.Name }) {
			return nil, nil, fmt.Errorf("two contenders are named %q", c.Name)
		}
		if !slices.ContainsFunc(loads, c.serves) {
			return nil, nil, fmt.Errorf("contender %q fits no scenario: proxy, stream and http-proxy take haproxy, nginx and commands with {upstream}; "+
				"a command does no work, speaks HTTP only if every workload does, and needs {cert} for --tls, {log} for --access-log and {body} for a large body", c.Name)
		}
	}
	return all, skipped, nil
}

func (p *Plan) builtin(name string) *contender {
	c := &contender{Contender: result.Contender{Name: name}}
	if peer, ok := peers[name]; ok {
		c.peer = &peer
		return c
	}
	c.spec = &serve.Spec{Spin: p.Spin}
	c.spec.Server, c.spec.StandardHandler = strings.CutSuffix(name, serve.StandardSuffix)
	return c
}

// probe checks that the built-in c can run here, and notes what it turns out to be.
func (c *contender) probe(ctx context.Context, loads []result.Load) error {
	if c.peer != nil {
		return c.probePeer(ctx, loads)
	}
	if c.Name == serve.GoNet {
		return nil
	}
	if !strings.HasPrefix(c.spec.Server, string(core.IOUring)) && c.spec.Server != string(core.Epoll) {
		return fmt.Errorf("unknown contender %q: want a backend, with or without %s, or %s, haproxy, haproxy-spin, haproxy-splice or nginx",
			c.Name, serve.StandardSuffix, serve.GoNet)
	}
	rt, err := core.Start(core.Config{Cores: 1, Backend: core.Backend(c.spec.Server), KeepGOMAXPROCS: true})
	if err != nil {
		return err
	}
	// The server is asked for exactly this level, and so cannot fall to another.
	c.spec.Server = string(rt.Backend().Name)
	if c.spec.StandardHandler {
		// It has no Backend, as a verdict between backends needs the same program on both.
		c.Detail = "a handler of net/http on " + c.spec.Server
		return rt.Shutdown(ctx)
	}
	c.Backend = c.spec.Server
	if c.Backend != c.Name {
		c.Detail = c.Backend
	}
	return rt.Shutdown(ctx)
}

func (c *contender) probePeer(ctx context.Context, loads []result.Load) error {
	version, err := exec.CommandContext(ctx, c.peer.program, "-v").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s is not installed: %w", c.peer.program, err)
	}
	c.Detail, _, _ = strings.Cut(strings.TrimSpace(string(version)), "\n")
	c.Detail, _, _ = strings.Cut(c.Detail, " - ")
	checked := map[result.Workload]bool{}
	for _, l := range loads {
		if c.serves(l) && !checked[l.Workload] {
			checked[l.Workload] = true
			if err := c.peer.check(ctx, l); err != nil {
				return err
			}
		}
	}
	return nil
}

func ablations(full *contender) (all []*contender) {
	for _, a := range []struct {
		name, feature string
		remove        func(*serve.Spec)
	}{
		{"no-multishot", "multishot", func(s *serve.Spec) { s.Ring.NoMultishot = true }},
		{"no-buffer-ring", "buffer ring", func(s *serve.Spec) { s.Ring.NoBufferRing = true }},
		{"no-defer", "deferred task work", func(s *serve.Spec) { s.Ring.NoDeferredTaskWork = true }},
		{"no-spin", "spin", func(s *serve.Spec) { s.Spin = 0 }},
	} {
		spec := *full.spec
		a.remove(&spec)
		all = append(all, &contender{Contender: result.Contender{Name: a.name, Backend: full.Backend, Without: a.feature}, spec: &spec})
	}
	return all
}
