package proxy

import (
	"context"
	"time"

	"github.com/percore/percore/internal/world"
)

// A clock is the time of a proxy's World.
type clock struct {
	world   world.World
	started time.Time
}

func newClock(w world.World) clock { return clock{w, w.Now()} }

// realClock is for the goroutines of the logs and of the admin server.
var realClock = newClock(world.Real)

// uptime is monotonic, and fits an atomic.
func (c clock) uptime() time.Duration { return c.world.Since(c.started) }

// sleep reports whether d passed before ctx was done. It is not for a core.
func (c clock) sleep(ctx context.Context, d time.Duration) bool { return world.Sleep(ctx, c.world, d) }
