// Package reserve states how many descriptors the runtime takes on its own account,
// for the packages that keep to these limits and for those that must leave room.
package reserve

const (
	// PipeShare is the part of the descriptor limit, as a divisor, that the ends of
	// splice pipes take at most.
	PipeShare = 16

	// HandedOver is how many clients other cores may hand to a listener before it
	// has accepted them.
	HandedOver = 8
)
