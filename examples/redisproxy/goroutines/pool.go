package main

import (
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	idleTimeout = time.Minute
	// trusted is how long an idle connection is used without the cost of a check.
	trusted = 100 * time.Millisecond
)

type pooled struct {
	*net.TCPConn
	since time.Time
	buf   [bufferSize]byte
}

type pool struct {
	places chan struct{}
	mu     sync.Mutex
	idle   []*pooled // oldest first
}

func newPool(size int) *pool {
	p := &pool{places: make(chan struct{}, size)}
	go func() {
		for range time.Tick(time.Second) {
			p.expire()
		}
	}()
	return p
}

func dial() (*net.TCPConn, error) {
	conn, err := net.DialTimeout("tcp", *upstream, *timeout)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

func (p *pool) get() (*pooled, error) {
	p.places <- struct{}{}
	for c := p.pop(); c != nil; c = p.pop() {
		if time.Since(c.since) < trusted || c.silent() {
			return c, nil
		}
		_ = c.Close()
	}
	conn, err := dial()
	if err != nil {
		<-p.places
		return nil, err
	}
	return &pooled{TCPConn: conn}, nil
}

func (p *pool) pop() *pooled {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	c := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return c
}

func (p *pool) put(c *pooled, sound bool) {
	if sound {
		c.since = time.Now()
		p.mu.Lock()
		p.idle = append(p.idle, c)
		p.mu.Unlock()
	} else {
		_ = c.Close()
	}
	<-p.places
}

func (p *pool) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 && time.Since(p.idle[0].since) > idleTimeout {
		_ = p.idle[0].Close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
}

// silent reports whether the peer has neither closed c nor written to it.
func (c *pooled) silent() bool {
	raw, err := c.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { _, err = syscall.Read(int(fd), c.buf[:1]) })
	}
	return err == syscall.EAGAIN
}
