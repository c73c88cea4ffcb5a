// Package net provides sockets for tasks: TCP, UDP and Unix.
//
// An operation such as Read returns a future, which does nothing until it is
// awaited or polled, and can be used once. Awaiting it directly allocates
// nothing. When it is ready, the kernel no longer touches the caller's memory.
//
// (The compiler keeps a future on the stack by inlining. It does not do that in a
// closure that a small function returns, so put hot loops in named functions.)
//
// A socket belongs to the core on which it was made, and using it elsewhere
// panics. Only Close, Reset and the address methods are for any goroutine. One
// read and one write may be pending on it at a time, from different tasks if
// need be; a second gets an error.
//
// TCP connections have TCP_NODELAY and keep-alive probes on, with the standard
// library's timings.
//
// Errors are those of the standard library, and match in the same way under
// [errors.Is] and [errors.As]. A cancelled operation returns [context.Canceled].
package net

import stdnet "net"

// These are the standard library's, so that a program need not import both.
type (
	// Addr is the address of an end point.
	Addr = stdnet.Addr
	// TCPAddr is the Addr of a TCP socket.
	TCPAddr = stdnet.TCPAddr
	// UDPAddr is the Addr of a UDP socket.
	UDPAddr = stdnet.UDPAddr
	// UnixAddr is the Addr of a Unix socket.
	UnixAddr = stdnet.UnixAddr
	// Error is a network error that can tell whether it is a timeout.
	Error = stdnet.Error
	// OpError is the type of this package's errors.
	OpError = stdnet.OpError
	// DNSError is the cause of a failure to resolve a name.
	DNSError = stdnet.DNSError
	// KeepAliveConfig configures TCP keep-alive probes.
	KeepAliveConfig = stdnet.KeepAliveConfig
)

// ErrClosed is matched by the error of an operation on a closed socket.
var ErrClosed = stdnet.ErrClosed
