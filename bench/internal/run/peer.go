package run

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// A peer is another project's proxy, set up as its manual would have it for speed.
type peer struct {
	program string
	// run and test are arguments, to which the path of config is added.
	run, test []string
	config    string
}

var peers = map[string]peer{
	"haproxy":        haproxy("", ""),
	"haproxy-spin":   haproxy("busy-polling", ""),
	"haproxy-splice": haproxy("", "option splice-auto"),
	"nginx": {"nginx", []string{"-e", "stderr", "-c"}, []string{"-e", "stderr", "-tq", "-c"}, `
include /etc/nginx/modules-enabled/*stream.conf;
include /usr/share/nginx/modules/*stream.conf;
daemon off;
pid {dir}/nginx.pid;
error_log stderr crit;
worker_processes {cores};
master_process {many};
worker_rlimit_nofile {descriptors};
events { worker_connections {descriptors}; }
stream {
  server {
    listen 127.0.0.1:{port} backlog=4096 reuseport;
    proxy_pass 127.0.0.1:{upstream};
    proxy_timeout 1h;
  }
}
`},
}

func haproxy(global, option string) peer {
	return peer{"haproxy", []string{"-db", "-f"}, []string{"-c", "-f"}, `
global
  nbthread {cores}
  ` + global + `
defaults
  mode tcp
  timeout connect 5s
  timeout client 1h
  timeout server 1h
  ` + option + `
listen relay
  bind 127.0.0.1:{port}
  server upstream 127.0.0.1:{upstream}
`}
}

// placeholders fills in a command line or a configuration.
func placeholders(dir string, port, upstream, cores, connections int) *strings.Replacer {
	many := "off"
	if cores > 1 {
		many = "on"
	}
	return strings.NewReplacer("{dir}", dir, "{port}", strconv.Itoa(port), "{upstream}", strconv.Itoa(upstream),
		"{cores}", strconv.Itoa(cores), "{many}", many, "{descriptors}", strconv.Itoa(4*connections+512))
}

// command writes p's configuration into dir and returns the command line that
// gives it to the program after args.
func (p *peer) command(dir string, args []string, fill *strings.Replacer) ([]string, error) {
	path := filepath.Join(dir, "peer.conf")
	return append(append([]string{p.program}, args...), path), os.WriteFile(path, []byte(fill.Replace(p.config)), 0o600)
}

// check has the program judge its configuration: nginx may lack its stream module.
func (p *peer) check(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "percore-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	port, err := freePort()
	if err != nil {
		return err
	}
	argv, err := p.command(dir, p.test, placeholders(dir, port, port, 1, 1))
	if err != nil {
		return err
	}
	if said, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s cannot relay TCP: %s", p.program, strings.TrimSpace(string(said)))
	}
	return nil
}
