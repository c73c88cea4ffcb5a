package net

import (
	"syscall"
	"time"
)

// A Spread says how the cores that listen on one address share its clients.
type Spread uint8

// The ways to share clients.
const (
	// ByHash lets the kernel choose by the client's address (SO_REUSEPORT). It
	// costs nothing, and is even only over many clients. Where the kernel cannot,
	// as with Unix sockets, it means ByLoad.
	ByHash Spread = iota
	// ByLoad gives each connection to the core that has the fewest open.
	ByLoad
	// ThisCore shares nothing: the listener is its core's alone.
	ThisCore
)

// A ListenConfig holds options for listening. The zero ListenConfig is the one
// of [Listen].
type ListenConfig struct {
	// Spread says how cores share the clients.
	Spread Spread
	// SharePort lets other processes of the same user listen on the address too,
	// if they also ask to, and take a share of the clients. Without it, a
	// later process with SO_REUSEPORT may be able to bind, but gets no clients, unless
	// it binds a narrower address than a wildcard on which several cores listen.
	SharePort bool
	// Backlog is how many connections the kernel holds for each listener. The
	// default, and the limit, is the sysctl net.core.somaxconn.
	Backlog int
	// KeepAlive and KeepAliveConfig are those of a [Dialer], for the connections
	// that are accepted.
	KeepAlive       time.Duration
	KeepAliveConfig KeepAliveConfig
	// Control, if not nil, is called on the core with each socket before it is
	// bound, to set options. Connections inherit most of them.
	Control func(network, address string, c syscall.RawConn) error
}
