package h2

import "fmt"

// A Code says why a stream or a connection ends.
type Code uint32

// The codes of RFC 9113, section 7.
const (
	NoError Code = iota
	ProtocolError
	InternalError
	FlowControlError
	SettingsTimeout
	StreamClosed
	FrameSizeError
	RefusedStream
	Cancel
	CompressionError
	ConnectError
	EnhanceYourCalm
	InadequateSecurity
	HTTP11Required
)

var codeNames = [...]string{
	"NO_ERROR", "PROTOCOL_ERROR", "INTERNAL_ERROR", "FLOW_CONTROL_ERROR", "SETTINGS_TIMEOUT",
	"STREAM_CLOSED", "FRAME_SIZE_ERROR", "REFUSED_STREAM", "CANCEL", "COMPRESSION_ERROR",
	"CONNECT_ERROR", "ENHANCE_YOUR_CALM", "INADEQUATE_SECURITY", "HTTP_1_1_REQUIRED",
}

func (c Code) String() string {
	if c < Code(len(codeNames)) {
		return codeNames[c]
	}
	return fmt.Sprintf("error code %#x", uint32(c))
}

// An Error is the end of a stream or of a connection.
type Error struct {
	Code   Code
	Reason string // never holds text from the peer
	Remote bool   // the peer chose the code
}

func (e Error) Error() string { return fmt.Sprintf("HTTP/2: %s (%v)", e.Reason, e.Code) }

// Unprocessed reports whether the peer vouches that it did nothing with the
// request, which can therefore be sent again whatever its method.
func (e Error) Unprocessed() bool { return e.Remote && e.Code == RefusedStream }
