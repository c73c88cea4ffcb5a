package run

import (
	"context"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/percore/percore/bench/internal/result"
)

//go:embed haproxy.tmpl nginx.tmpl
var configs embed.FS

// A peer is another project's server, set up as its manual would have it for speed.
type peer struct {
	program string
	// run and test are arguments, to which the path of the configuration is added.
	run, test []string
	variant   string
}

var peers = map[string]peer{
	"haproxy":        haproxy(""),
	"haproxy-spin":   haproxy("spin"),
	"haproxy-splice": haproxy("splice"),
	"nginx":          {program: "nginx", run: []string{"-e", "stderr", "-c"}, test: []string{"-e", "stderr", "-tq", "-c"}},
}

func haproxy(variant string) peer {
	return peer{"haproxy", []string{"-db", "-f"}, []string{"-c", "-f"}, variant}
}

func (p *peer) serves(l result.Load) bool {
	// HAProxy answers only with what fits one of its buffers.
	const haproxyBody = 8 << 10
	if l.Workload == result.HTTP {
		return p.program != "haproxy" || l.MessageSize <= haproxyBody
	}
	return l.Workload.Relayed()
}

// command writes p's configuration into the site and returns the command line
// that gives it to the program after args.
func (p *peer) command(s site, args []string) ([]string, error) {
	t, err := template.ParseFS(configs, p.program+".tmpl")
	if err != nil {
		return nil, err
	}
	var config strings.Builder
	s.Variant = p.variant
	if err := t.Execute(&config, s); err != nil {
		return nil, err
	}
	path := filepath.Join(s.Dir, "peer.conf")
	return slices.Concat([]string{p.program}, args, []string{path}), os.WriteFile(path, []byte(config.String()), 0o600)
}

// check has the program judge its configuration for l: nginx may lack a module.
func (p *peer) check(ctx context.Context, l result.Load) error {
	dir, err := os.MkdirTemp("", "percore-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s, err := newSite(dir, l, 1)
	if err != nil {
		return err
	}
	argv, err := p.command(s, p.test)
	if err != nil {
		return err
	}
	if said, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s cannot serve the workload %s: %s", p.program, l.Workload, strings.TrimSpace(string(said)))
	}
	return nil
}
