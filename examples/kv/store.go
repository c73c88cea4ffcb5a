package main

import (
	"hash/maphash"

	"github.com/percore/percore/coop"
	"github.com/percore/percore/core"
)

type verb int

const (
	get verb = iota
	set
	del
)

// An op is one access to one key. The key's owner fills in the result.
type op struct {
	verb       verb
	key, value string
	found      bool
}

// A batch lends ops to the core that owns their keys, until it answers on done.
type batch struct {
	ops  []*op
	done *coop.Oneshot[struct{}]
}

// A store is a map with one shard on each core.
type store struct {
	mesh *coop.Mesh[batch]
	seed maphash.Seed
}

func newStore(rt *core.Runtime) *store {
	return &store{coop.NewMesh[batch](rt, 256), maphash.MakeSeed()}
}

// startShard serves the keys of t's core, with one task for each peer. They share
// the map without a lock, since they share the core.
func (s *store) startShard(t *core.Task) {
	shard := map[string]string{}
	for peer := range s.mesh.Peers() {
		t.Go(func(t *core.Task) error {
			for {
				b, err := s.mesh.From(t.Core(), peer).Recv().Await(t)
				if err != nil {
					return err
				}
				for _, o := range b.ops {
					o.apply(shard)
				}
				_ = b.done.TrySend(struct{}{}) // nobody else sends or closes
			}
		})
	}
}

func (o *op) apply(shard map[string]string) {
	switch o.verb {
	case get:
		o.value, o.found = shard[o.key]
	case set:
		shard[o.key] = o.value
	case del:
		_, o.found = shard[o.key]
		delete(shard, o.key)
	}
}

// execute carries out the commands' ops, with one message to each core involved.
// After an error, those cores may still be using the ops.
func (s *store) execute(t *core.Task, commands []command) error {
	batches := make([]batch, s.mesh.Peers())
	for _, c := range commands {
		for i := range c.ops {
			b := &batches[maphash.String(s.seed, c.ops[i].key)%uint64(len(batches))]
			b.ops = append(b.ops, &c.ops[i])
			if b.done == nil {
				b.done = coop.NewOneshot[struct{}]()
			}
		}
	}
	for owner, b := range batches {
		if b.done != nil {
			if _, err := s.mesh.To(t.Core(), owner).Send(b).Await(t); err != nil {
				return err
			}
		}
	}
	for _, b := range batches {
		if b.done != nil {
			if _, err := b.done.Recv().Await(t); err != nil {
				return err
			}
		}
	}
	return nil
}
