package field

// A Kind stands for the name of a field that the protocol or a proxy acts on.
type Kind uint8

// The kinds. Their order matters to the methods of Kind.
const (
	Other Kind = iota
	Host
	ContentLength
	ContentType
	Date
	Expect
	Trailer

	ForwardedFor
	ForwardedHost
	ForwardedProto
	OtherForwarded // Forwarded, X-Forwarded-Port and X-Real-IP

	Connection
	TransferEncoding
	TE
	Upgrade
	OtherHop // Keep-Alive, and the fields that are addressed to a proxy
)

// Forwarding reports whether a field of kind k tells where a request came from.
func (k Kind) Forwarding() bool { return k >= ForwardedFor && k <= OtherForwarded }

// HopByHop reports whether a field of kind k concerns one connection only.
func (k Kind) HopByHop() bool { return k >= Connection }

type namedKind struct {
	name string
	kind Kind
}

// kinds holds the known names by their length.
var kinds = func() (byLength [20][]namedKind) {
	for _, k := range []namedKind{
		{"host", Host}, {"content-length", ContentLength}, {"content-type", ContentType},
		{"date", Date}, {"expect", Expect}, {"trailer", Trailer},
		{"x-forwarded-for", ForwardedFor}, {"x-forwarded-host", ForwardedHost}, {"x-forwarded-proto", ForwardedProto},
		{"forwarded", OtherForwarded}, {"x-forwarded-port", OtherForwarded}, {"x-real-ip", OtherForwarded},
		{"connection", Connection}, {"transfer-encoding", TransferEncoding}, {"te", TE}, {"upgrade", Upgrade},
		{"keep-alive", OtherHop}, {"proxy-connection", OtherHop},
		{"proxy-authenticate", OtherHop}, {"proxy-authorization", OtherHop},
	} {
		byLength[len(k.name)] = append(byLength[len(k.name)], k)
	}
	return byLength
}()

// KindOf returns the kind of a field's name.
func KindOf[T Text](name T) Kind {
	if len(name) >= len(kinds) {
		return Other
	}
	for _, k := range kinds[len(name)] {
		if name[0]|0x20 == k.name[0] && EqualFold(name, k.name) {
			return k.kind
		}
	}
	return Other
}
