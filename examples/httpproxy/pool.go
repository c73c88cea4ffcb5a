package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
)

const (
	dialTimeout = 5 * time.Second
	maxIdle     = 256
)

// A pool holds one core's idle connections to the upstream.
type pool struct {
	address string
	idle    []kept
}

// A kept connection has a task that watches it, and ends by closing it or by
// being aborted.
type kept struct {
	up      *peer
	watcher *core.JoinHandle[struct{}]
}

// put keeps up until it is taken, has been idle for long, or is heard from: neither
// the end of its stream nor bytes are an answer to the next request.
func (p *pool) put(t *core.Task, up *peer) {
	if len(p.idle) == maxIdle {
		p.idle = slices.DeleteFunc(p.idle, func(k kept) bool { return k.watcher.Finished() })
	}
	if up.r.Buffered() > 0 || len(p.idle) == maxIdle {
		up.conn.Close()
		return
	}
	up.allow(patience)
	p.idle = append(p.idle, kept{up, t.Go(func(t *core.Task) error {
		if _, err := up.conn.Peek(1).Await(t); errors.Is(err, context.Canceled) {
			return err
		}
		return up.conn.Close()
	})})
}

// take returns the idle connection that was used last, or nil.
func (p *pool) take(t *core.Task) *peer {
	for len(p.idle) > 0 {
		last := p.idle[len(p.idle)-1]
		p.idle = slices.Delete(p.idle, len(p.idle)-1, len(p.idle))
		last.watcher.Abort()
		if _, err := last.watcher.Join().Await(t); errors.Is(err, context.Canceled) {
			return last.up
		}
	}
	return nil
}

func (p *pool) dial(t *core.Task) (*peer, error) {
	conn, err := core.Timeout(dialTimeout, net.Dial("tcp", p.address)).Await(t)
	if err != nil {
		return nil, err
	}
	return newPeer(conn), nil
}
