// Soak drives churn, resets, half-closes, slow readers, bulk flows and reloads
// through percore proxy, on loopback and for a set time. It exits with status 1
// if a byte is wrong or lost, a connection is refused or ends in the wrong way,
// or the proxy's memory, descriptors, goroutines or tasks grow.
//
//	go run ./internal/soak/cmd/soak --duration 10m --backend epoll
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/percore/percore/internal/soak"
)

func main() {
	var config soak.Config
	flag.DurationVar(&config.Duration, "duration", time.Minute, "how long to drive traffic")
	flag.StringVar(&config.Backend, "backend", "auto", "the proxy's backend")
	flag.IntVar(&config.Cores, "cores", 2, "the proxy's cores")
	flag.Uint64Var(&config.Seed, "seed", 0, "fixes what each connection does (default random)")
	flag.StringVar(&config.Program, "program", "", "the percore program (default built from this checkout)")
	if flag.Parse(); flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "soak: unexpected argument %q\n", flag.Arg(0))
		os.Exit(2)
	}
	if config.Seed == 0 {
		config.Seed = uint64(rand.Uint32())
	}
	if err := run(config); err != nil {
		fmt.Fprintf(os.Stderr, "\nFAIL (seed %d): %v\n", config.Seed, err)
		os.Exit(1)
	}
	fmt.Println("\nPASS: every byte arrived, and nothing grew but pools, within their limits")
}

func run(config soak.Config) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if config.Program == "" {
		dir, err := os.MkdirTemp("", "percore-soak")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		config.Program = filepath.Join(dir, "percore")
		build := exec.CommandContext(ctx, "go", "build", "-o", config.Program, "github.com/percore/percore/cmd/percore")
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("cannot build percore: %w\n%s", err, output)
		}
	}
	return soak.Run(ctx, config, os.Stdout)
}
