// Package succession is the protocol by which a process takes over from another.
//
// The successor connects to the door, a Unix socket at an agreed path, or is
// given one end of a socket pair by the predecessor that starts it. Then:
//
//	successor                predecessor
//	hello     ->
//	          <-  offer      with the listening sockets; it goes on serving
//	ready     ->             it stops accepting, and the successor starts
//	          <-  batch      connections, which it has stopped serving
//	receipt   ->             it closes those that were taken, and resumes the rest
//	              ...
//	          <-  farewell   with the door
//	receipt   ->             it closes its listeners, and drains
//	          <-  batch      connections that have become able to move
//	              ...
//
// Ownership passes when the successor's write of its answer succeeds. A
// predecessor that gives up waiting shuts its end for reading and then looks
// once more, so it reads exactly the answers that were written. Until the
// farewell is answered, a predecessor whose link breaks goes back to serving.
//
// The next release must read these messages. A new field or kind of connection
// needs no new version: unknown fields are ignored, and unknown kinds declined.
package succession

import (
	"net/netip"
	"time"
)

// version is the one that this release speaks. A hello names the newest that the
// successor can, and the offer the one that is used.
const version = 1

// A message has one field set.
type message struct {
	Hello    *hello       `json:"hello,omitempty"`
	Offer    *Offer       `json:"offer,omitempty"`
	Refusal  string       `json:"refusal,omitempty"` // in place of an offer
	Ready    bool         `json:"ready,omitempty"`
	Batch    []Connection `json:"batch,omitempty"`
	Farewell *farewell    `json:"farewell,omitempty"`
	Receipt  *receipt     `json:"receipt,omitempty"`
}

type hello struct {
	Version int `json:"version"`
	PID     int `json:"pid"`
}

// An Offer describes a predecessor and the sockets that come with the message.
type Offer struct {
	Version int `json:"version"`
	PID     int `json:"pid"`
	// Admin, if not empty, is the configured address of the last socket, which is
	// the admin endpoint's.
	Admin string `json:"admin,omitempty"`
	// Ports has the port of each listener that left the choice to the kernel, by name.
	Ports map[string]uint16 `json:"ports,omitempty"`
	// Descriptors is about how many will follow in batches.
	Descriptors int `json:"descriptors,omitempty"`
	// Down has the servers that count as unhealthy.
	Down []Server `json:"down,omitempty"`
}

// A Server is one address in a proxy's pool of upstreams.
type Server struct {
	Listener string `json:"listener"`
	Route    string `json:"route,omitempty"`
	Address  string `json:"address"`
}

type farewell struct {
	// Door, if not empty, is the path of the socket that comes with the message.
	Door string `json:"door,omitempty"`
}

type receipt struct {
	// Taken says of each connection, or of the door, whether it has changed owner.
	Taken []bool `json:"taken"`
}

// The kinds of connection.
const (
	Relay    = "relay"     // its sockets are the client's and the upstream's
	IdleHTTP = "http-idle" // its socket is that of an HTTP/1.1 client between requests
)

// A Connection is one client of a proxy. Durations are in nanoseconds.
type Connection struct {
	Kind    string   `json:"kind"`
	Sockets []Socket `json:"sockets"`

	Listener    string         `json:"listener"`
	Source      netip.AddrPort `json:"source,omitzero"`
	Destination netip.AddrPort `json:"destination,omitzero"`
	ServerName  string         `json:"server_name,omitempty"`
	Route       string         `json:"route,omitempty"`
	// Upstream is the address as it was configured, and Server the one that was dialled.
	Upstream string `json:"upstream,omitempty"`
	Server   string `json:"server,omitempty"`

	// Used says that an HTTP client has made a request.
	Used bool `json:"used,omitempty"`

	BytesIn     int64         `json:"bytes_in,omitempty"`
	BytesOut    int64         `json:"bytes_out,omitempty"`
	Age         time.Duration `json:"age"`
	Idle        time.Duration `json:"idle,omitempty"`
	IdleTimeout time.Duration `json:"idle_timeout,omitempty"`
}

// A Socket is one side of a Connection.
type Socket struct {
	// Descriptor travels beside the message.
	Descriptor int `json:"-"`

	Network string `json:"network"` // "tcp" or "unix"
	Local   string `json:"local"`
	Remote  string `json:"remote"`
	// Unread comes before the bytes that are in the socket. It follows the message,
	// which gives only its length, and sending sets that.
	Unread    []byte `json:"-"`
	UnreadLen int    `json:"unread,omitempty"`
}

// sockets returns those of m's connections, in the order in which they travel.
func (m *message) sockets() (sockets []*Socket) {
	for _, c := range m.Batch {
		for i := range c.Sockets {
			sockets = append(sockets, &c.Sockets[i])
		}
	}
	return sockets
}

// descriptorsOf returns the descriptors of batch, in the order in which they travel.
func descriptorsOf(batch ...Connection) (fds []int) {
	for _, c := range batch {
		for _, s := range c.Sockets {
			fds = append(fds, s.Descriptor)
		}
	}
	return fds
}

// Close closes this process's copies of c's sockets.
func (c Connection) Close() { closeAll(descriptorsOf(c)) }
