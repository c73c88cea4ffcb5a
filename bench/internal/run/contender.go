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
}

// serves reports whether c can take part in a scenario.
func (c *contender) serves(l result.Load) bool {
	switch {
	case c.peer != nil:
		return l.Workload.Relayed()
	case c.command != "":
		return l.Workload.Relayed() == strings.Contains(c.command, "{upstream}") && l.Work == 0 && l.Workload != result.FileIO
	}
	return true
}

// contenders returns those of p that can run here, and why the others cannot.
// One that was asked for by name and cannot run is an error.
func (p *Plan) contenders(ctx context.Context, loads []result.Load) (all []*contender, skipped []result.Skip, err error) {
	servers := orElse(p.Servers, string(core.IOUring), string(core.Epoll), serve.GoNet, "haproxy", "nginx")
	if len(p.Remotes) > 0 {
		servers = nil
	}
	for _, name := range servers {
		name = strings.ToLower(strings.TrimSpace(name))
		if _, isPeer := peers[name]; isPeer && len(p.Servers) == 0 && !slices.ContainsFunc(loads, func(l result.Load) bool { return l.Workload.Relayed() }) {
			continue
		}
		c, err := p.builtin(ctx, name)
		switch {
		case err == nil:
			all = append(all, c)
		case len(p.Servers) > 0:
			return nil, nil, err
		default:
			skipped = append(skipped, result.Skip{Name: name, Reason: strings.TrimPrefix(err.Error(), "percore: ")})
		}
	}
	if p.Ablate {
		i := slices.IndexFunc(all, func(c *contender) bool { return c.Backend == string(core.IOUringFull) })
		if i < 0 {
			return nil, nil, fmt.Errorf("turning features off needs the contender %s, which is not in this run (see percore doctor)", core.IOUringFull)
		}
		all = slices.Insert(all, i+1, ablations(all[i])...)
	}
	for i, pair := range slices.Concat(p.Commands, p.Remotes) {
		name, text, _ := strings.Cut(pair, "=")
		c := &contender{Contender: result.Contender{Name: name, Detail: text}}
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
			return nil, nil, fmt.Errorf("contender %q fits no scenario: proxy and stream take relays, "+
				"which are haproxy, nginx and commands with {upstream}; other commands must echo, and do no work", c.Name)
		}
	}
	return all, skipped, nil
}

func (p *Plan) builtin(ctx context.Context, name string) (*contender, error) {
	c := &contender{Contender: result.Contender{Name: name}}
	if peer, ok := peers[name]; ok {
		c.peer = &peer
		version, err := exec.CommandContext(ctx, peer.program, "-v").CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("%s is not installed: %w", peer.program, err)
		}
		c.Detail, _, _ = strings.Cut(strings.TrimSpace(string(version)), "\n")
		c.Detail, _, _ = strings.Cut(c.Detail, " - ")
		return c, peer.check(ctx)
	}
	c.spec = &serve.Spec{Server: name, Spin: p.Spin}
	if name == serve.GoNet {
		return c, nil
	}
	if !strings.HasPrefix(name, string(core.IOUring)) && name != string(core.Epoll) {
		return nil, fmt.Errorf("unknown contender %q: want a backend, %s, haproxy, haproxy-spin, haproxy-splice or nginx", name, serve.GoNet)
	}
	rt, err := core.Start(core.Config{Cores: 1, Backend: core.Backend(name), KeepGOMAXPROCS: true})
	if err != nil {
		return nil, err
	}
	// The server is asked for exactly this level, and so cannot fall to another.
	c.Backend = string(rt.Backend().Name)
	if c.Backend != name {
		c.spec.Server, c.Detail = c.Backend, c.Backend
	}
	return c, rt.Shutdown(ctx)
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
