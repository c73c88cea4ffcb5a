package bufpool

// A Chain is a queue of bytes in pooled buffers, none of which is empty. Adding
// to it never moves the bytes that it holds, which a send may be using. The zero
// Chain is empty.
type Chain struct{ head, tail *Buffer }

// Empty reports whether c holds no bytes.
func (c *Chain) Empty() bool { return c.head == nil }

// Len counts the bytes, in time proportional to the number of buffers.
func (c *Chain) Len() (n int) {
	for b := c.head; b != nil; b = b.Next {
		n += b.End - b.Start
	}
	return n
}

// First returns the bytes of the first buffer, which must exist.
func (c *Chain) First() []byte { return c.head.Bytes() }

// Parts appends the bytes to parts, one slice for each buffer, and at most limit.
func (c *Chain) Parts(parts [][]byte, limit int) [][]byte {
	for b := c.head; b != nil && limit > 0; b, limit = b.Next, limit-1 {
		parts = append(parts, b.Bytes())
	}
	return parts
}

// Push appends the bytes of b, which c takes over. They fill the last buffer
// first, so that a trickle does not cost a buffer for each segment.
func (c *Chain) Push(pool *Pool, b *Buffer) {
	if c.tail != nil {
		b.Start += c.tail.fill(b.Bytes())
	}
	if b.Start == b.End {
		pool.Put(b)
		return
	}
	c.link(b)
}

// Write appends a copy of p.
func (c *Chain) Write(pool *Pool, p []byte) {
	for len(p) > 0 {
		if c.tail == nil || c.tail.End == Size {
			c.link(pool.Get())
		}
		p = p[c.tail.fill(p):]
	}
}

func (b *Buffer) fill(p []byte) int {
	n := copy(b.Mem[b.End:], p)
	b.End += n
	return n
}

func (c *Chain) link(b *Buffer) {
	if c.head == nil {
		c.head = b
	} else {
		c.tail.Next = b
	}
	c.tail = b
}

// Pop removes the first buffer, which must exist, and gives it to the caller.
func (c *Chain) Pop() *Buffer {
	b := c.head
	c.head, b.Next = b.Next, nil
	if c.head == nil {
		c.tail = nil
	}
	return b
}

// Read moves as many bytes to p as fit, and returns their count.
func (c *Chain) Read(pool *Pool, p []byte) (n int) {
	for c.head != nil && n < len(p) {
		copied := copy(p[n:], c.head.Bytes())
		c.Discard(pool, copied)
		n += copied
	}
	return n
}

// Discard removes the first n bytes, or all if there are fewer.
func (c *Chain) Discard(pool *Pool, n int) {
	for c.head != nil && n > 0 {
		b := c.head
		step := min(n, b.End-b.Start)
		b.Start += step
		n -= step
		if b.Start == b.End {
			pool.Put(c.Pop())
		}
	}
}

// Drop empties c, leaving intact the memory of a send in flight.
func (c *Chain) Drop(pool *Pool) {
	for c.head != nil {
		pool.Drop(c.Pop())
	}
}
