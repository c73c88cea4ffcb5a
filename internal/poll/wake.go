package poll

// WakeAll wakes whoever waits on a descriptor. It reaches the task of every
// connection without a list of them having to be kept.
func (t *Table) WakeAll() {
	for _, fd := range t.fds {
		if fd != nil {
			fd.wake(In)
			fd.wake(Out)
		}
	}
}
