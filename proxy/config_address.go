package proxy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

const (
	unixPrefix  = "unix:"
	maxUnixPath = 107 // sun_path, less its terminator
	maxHostName = 253
)

// The hosts that stand for every interface.
const (
	anyHost = ""
	anyIPv4 = "0.0.0.0"
	anyIPv6 = "::" // and IPv4 as well, unless a listener on anyIPv4 has the port
)

// An endpoint is an address in canonical form, so that two spellings of one
// address are equal. It has either a path or a host and port.
type endpoint struct {
	path string // of a Unix socket; one that starts with @ is abstract
	host string // an IP address, anyHost, or a name, which keeps a final dot
	port uint16
}

// respellings turn the addresses of other programs into ours, in this order.
var respellings = []struct {
	form *regexp.Regexp
	ours string
}{
	{regexp.MustCompile(`^(?i:unix[:@])`), unixPrefix},
	{regexp.MustCompile(`^abns@`), unixPrefix + "@"},
	{regexp.MustCompile(`^(\.{0,2}/)`), unixPrefix + "$1"},
	{regexp.MustCompile(`^(?i:tcp://)([^/]*)/?$`), "$1"},
	{regexp.MustCompile(`^(\d+)(?:/tcp)?$`), ":$1"},
	{regexp.MustCompile(`^\*:`), anyIPv4 + ":"},
	{regexp.MustCompile(`^:::(\d+)$`), "[::]:$1"},
}

// tidyAddress returns address as "host:port" or "unix:path", if it is another
// way to write one.
func tidyAddress(address string) string {
	if strings.HasPrefix(address, unixPrefix) {
		return address
	}
	address = strings.TrimSpace(address)
	for _, r := range respellings {
		if r.form.MatchString(address) {
			address = r.form.ReplaceAllString(address, r.ours)
		}
	}
	return address
}

// parseEndpoint reads "host:port" or "unix:path".
func parseEndpoint(address string) (endpoint, error) {
	if path, ok := strings.CutPrefix(address, unixPrefix); ok {
		return unixEndpoint(path)
	}
	host, digits, err := net.SplitHostPort(address)
	if err != nil || strings.ContainsAny(address, "/ ,$") {
		return endpoint{}, misshapen(address)
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return endpoint{}, errors.New("the port must be a number up to 65535")
	}
	e := endpoint{host: strings.ToLower(host), port: uint16(port)}
	switch ip, err := netip.ParseAddr(host); {
	case err == nil:
		e.host = ip.Unmap().String()
	case host == anyHost, isHostName(canonicalName(host)):
	case strings.Trim(host, "0123456789") == "":
		return endpoint{}, errors.New("want host:port, not a pair of ports; the second belongs in an upstream's address")
	default:
		return endpoint{}, errors.New("the host is neither an IP address nor a host name")
	}
	return e, nil
}

func unixEndpoint(path string) (endpoint, error) {
	switch {
	case path == "" || path == "@" || strings.ContainsRune(path, 0):
		return endpoint{}, errors.New("want a socket path, as in unix:/run/app.sock")
	case len(path) > maxUnixPath:
		return endpoint{}, fmt.Errorf("the socket path has %d bytes, and Linux allows %d", len(path), maxUnixPath)
	case path[0] != '@':
		path = filepath.Clean(path)
	}
	return endpoint{path: path}, nil
}

// misshapen says why address is not a host and a port.
func misshapen(address string) error {
	const want = "want host:port, [IPv6]:port or unix:/path"
	switch {
	case strings.Contains(address, "://"):
		return errors.New(want + ", not a URL")
	case strings.Contains(address, "$"):
		return errors.New(want + "; a config file writes a variable as ${NAME}")
	case strings.ContainsAny(address, " ,"):
		return errors.New(want + " alone; further addresses go in a list, and options under keys of their own")
	case !strings.Contains(address, ":"), strings.HasSuffix(address, "]"):
		return errors.New(want + "; the port is missing")
	}
	return errors.New(want)
}

// The last label is not all digits, or a mistyped IP address would pass.
var hostName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[0-9]*[a-z_-][a-z0-9_-]*$`)

func isHostName(canonical string) bool {
	return len(canonical) <= maxHostName && hostName.MatchString(canonical)
}

// dialArgs returns e as the network and address that Dial and Listen take.
func (e endpoint) dialArgs() (network, address string) {
	if e.path != "" {
		return "unix", e.path
	}
	return "tcp", net.JoinHostPort(e.host, strconv.Itoa(int(e.port)))
}

// ip returns e's host if it is an IP address, and else the zero Addr.
func (e endpoint) ip() netip.Addr {
	ip, _ := netip.ParseAddr(e.host)
	return ip
}

// named reports whether e's host has to be looked up.
func (e endpoint) named() bool { return e.host != anyHost && !e.ip().IsValid() }

// wildcard reports whether e stands for every interface, in one family or both.
func (e endpoint) wildcard() bool {
	return e.path == "" && (e.host == anyHost || e.host == anyIPv4 || e.host == anyIPv6)
}

// loopback reports whether e's host is known, without a lookup, to be this machine.
func (e endpoint) loopback() bool {
	return e.ip().IsLoopback() || canonicalName(e.host) == "localhost"
}
