package coop

import (
	"fmt"

	"github.com/percore/percore/core"
)

// A Mesh is a [Chan] from every core of a runtime to every core, itself included.
// No two pairs share a buffer or a lock, so a core that floods its peer delays
// no other sender. To hear from all its peers, a core runs one task for each.
type Mesh[T any] struct {
	runtime *core.Runtime
	chans   [][]Chan[T] // by sender, then receiver
}

// NewMesh returns a mesh between the cores of rt, each of whose channels holds up
// to capacity values. It panics unless capacity is positive.
func NewMesh[T any](rt *core.Runtime, capacity int) *Mesh[T] {
	checkCapacity(capacity)
	m := &Mesh[T]{rt, make([][]Chan[T], len(rt.Cores()))}
	for from := range m.chans {
		m.chans[from] = make([]Chan[T], len(m.chans))
		for to := range m.chans {
			m.chans[from][to].capacity = capacity
		}
	}
	return m
}

// Peers counts the cores of the mesh.
func (m *Mesh[T]) Peers() int { return len(m.chans) }

// To returns the channel on which self sends to the core whose index is peer.
func (m *Mesh[T]) To(self *core.Core, peer int) *Chan[T] {
	m.check(self, peer)
	return &m.chans[self.Index()][peer]
}

// From returns the channel on which self receives from the core whose index is peer.
func (m *Mesh[T]) From(self *core.Core, peer int) *Chan[T] {
	m.check(self, peer)
	return &m.chans[peer][self.Index()]
}

func (m *Mesh[T]) check(self *core.Core, peer int) {
	if self.Runtime() != m.runtime {
		panic("coop: a Mesh was used with a core of another runtime")
	}
	if peer < 0 || peer >= m.Peers() {
		panic(fmt.Sprintf("coop: a Mesh of %d cores has no peer %d", m.Peers(), peer))
	}
}

// Close closes every channel of the mesh.
func (m *Mesh[T]) Close() {
	for _, row := range m.chans {
		for to := range row {
			row[to].Close()
		}
	}
}
