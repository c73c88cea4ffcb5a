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

// An endpoint is an address in canonical form, so that two spellings of one
// address are equal. It has either a path or a host and port.
type endpoint struct {
	path string // of a Unix socket; one that starts with @ is abstract
	host string // an IP address or a name; empty means every interface
	port uint16
}

func parseEndpoint(address string) (endpoint, error) {
	if path, ok := strings.CutPrefix(address, unixPrefix); ok {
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
	host, digits, err := net.SplitHostPort(address)
	if err != nil || strings.Contains(address, "/") {
		return endpoint{}, errors.New("want host:port, [IPv6]:port or unix:/path")
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return endpoint{}, errors.New("the port must be a number up to 65535")
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		host = ip.Unmap().String()
		if ip.IsUnspecified() {
			host = ""
		}
	} else if host != "" {
		if host = canonicalName(host); !isHostName(host) {
			return endpoint{}, errors.New("the host is neither an IP address nor a host name")
		}
	}
	return endpoint{host: host, port: uint16(port)}, nil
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

// named reports whether e's host has to be looked up.
func (e endpoint) named() bool {
	_, err := netip.ParseAddr(e.host)
	return e.host != "" && err != nil
}

// loopback reports whether e's host is known, without a lookup, to be this machine.
func (e endpoint) loopback() bool {
	ip, _ := netip.ParseAddr(e.host)
	return ip.IsLoopback() || e.host == "localhost"
}
