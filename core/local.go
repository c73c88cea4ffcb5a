package core

// A Local is a variable of which every core has its own copy, so that tasks use
// it without locks. It must not be copied after its first use.
type Local[T any] struct {
	// New, if not nil, makes a core's copy when that core first asks for it.
	// It runs on that core. Otherwise the copy starts as the zero value.
	New func(c *Core) T
}

// A localKey is a *Local of some type.
type localKey interface{ isLocal() }

func (*Local[T]) isLocal() {}

// Get returns c's copy. It must be called on that core.
func (l *Local[T]) Get(c *Core) *T {
	c.io.CheckCaller("a core's copy of a Local")
	value, ok := c.locals[l].(*T)
	if !ok {
		value = new(T)
		if l.New != nil {
			*value = l.New(c)
		}
		c.locals[l] = value
	}
	return value
}
