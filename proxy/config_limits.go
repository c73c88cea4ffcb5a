package proxy

import (
	"errors"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/percore/percore/internal/spelling"
)

// Limits bound the connections of one listener. A client beyond them is reset.
//
// A source is a client's IPv4 address or IPv6 network, as a PROXY header or a
// trusted proxy's X-Forwarded-For gives it if there is one.
type Limits struct {
	// MaxConnections limits the listener's open connections, or its UDP sessions.
	// Zero means no limit for connections, and [DefaultMaxSessions] for sessions.
	MaxConnections int `config:"max_connections,limit" also:"maxconn max_conns connection_limit max_sessions"`

	// MaxConnectionsPerSource limits those of one source. Behind TrustedProxies,
	// whose connections are shared, it limits the source's requests in progress.
	MaxConnectionsPerSource int `config:"max_connections_per_source,limit" also:"max_connections_per_ip max_connections_per_client max_connections_per_address max_sessions_per_source limit_conn"`

	// IPv6Prefix is the length of the IPv6 networks that count as one source. The
	// default is 64, since a host can take any address of its network.
	IPv6Prefix int `config:"ipv6_prefix" also:"ipv6_prefix_length ipv6_mask"`
}

// Access says whom a listener or a route serves, and how often. A route's
// applies after its listener's.
type Access struct {
	// Allow and Deny list ranges of clients. The narrowest range that holds a client
	// decides, and Deny wins a tie. A client in none is served only if Allow is empty.
	Allow []netip.Prefix `config:"allow,split" also:"allow_list allowed_sources allow_from" words:"all=any=*"`
	Deny  []netip.Prefix `config:"deny,split" also:"deny_list denied_sources deny_from block_list" words:"all=any=*"`

	// RateLimit limits each source's HTTP requests, new TCP connections or UDP datagrams.
	RateLimit RateLimit `config:"rate_limit" also:"limit_req request_rate rate_limit_per_source"`
}

// A RateLimit is a bucket of tokens for each source.
type RateLimit struct {
	// Rate is how fast it fills, as in "10/s", "600/m" or "5/10s". Empty means no limit.
	Rate string `config:"rate,main" also:"requests_per_second" words:"=off=0=unlimited"`

	// Burst is its size: how many a source that has been quiet may send at once. The
	// default is the number in Rate.
	Burst int `config:"burst" also:"max_tokens"`
}

const (
	defaultIPv6Prefix = 64
	maxRateCount      = 1_000_000_000
	// maxFillTime keeps sums of times from overflowing.
	maxFillTime = spelling.Forever / 2
)

var (
	rateForm = regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:r|rps|req|requests?)? *(?:(?:/|per ) *(.+))?$`)
	errRate  = errors.New("want a number and a time, as in 10/s, 600/m or 5/10s")
)

// pace returns the time for one token to be added, and the size of the bucket.
func (r RateLimit) pace() (interval time.Duration, burst int, err error) {
	parts := rateForm.FindStringSubmatch(strings.ToLower(strings.TrimSpace(r.Rate)))
	if parts == nil {
		return 0, 0, errRate
	}
	count, _ := strconv.ParseFloat(parts[1], 64) // too large a one is infinite
	period := time.Second
	if text := parts[2]; text != "" {
		if text[0] > '9' {
			text = "1" + text
		}
		period, err = spelling.Positive.Duration(text)
	}
	each := float64(period) / count
	switch {
	case err != nil, period == 0:
		return 0, 0, errRate
	case count == 0, count > maxRateCount, each < 1, each > float64(maxFillTime), period > maxFillTime:
		return 0, 0, errors.New("must be between one in 50 years and a billion a second")
	case r.Burst > 0:
		return time.Duration(each), r.Burst, nil
	}
	return time.Duration(each), max(int(count), 1), nil
}

func (v checker) limits(l Listener) {
	notNegative(v.at("max_connections"), l.MaxConnections)
	notNegative(v.at("max_connections_per_source"), l.MaxConnectionsPerSource)
	if l.IPv6Prefix < 0 || l.IPv6Prefix > 128 {
		v.at("ipv6_prefix").fail("must be from 1 to 128, not %d", l.IPv6Prefix)
	}
	nameless := strings.HasPrefix(l.Address, unixPrefix) && !l.AcceptProxy
	v.needsAddress(nameless, "max_connections_per_source", l.MaxConnectionsPerSource > 0)
	v.access(l.Access, nameless)
	for i, r := range l.Routes {
		v.item("routes", i).access(r.Access, nameless)
	}
}

func (v checker) needsAddress(nameless bool, key string, set bool) {
	if nameless && set {
		v.at(key).fail("needs the client's IP address, which a Unix socket has only with accept_proxy")
	}
}

func (v checker) access(a Access, nameless bool) {
	v.needsAddress(nameless, "allow", len(a.Allow) > 0)
	v.needsAddress(nameless, "deny", len(a.Deny) > 0)
	v.needsAddress(nameless, "rate_limit", a.RateLimit.Rate != "")
	v.at("allow").clients(a.Allow)
	v.at("deny").clients(a.Deny)

	v, limit := v.at("rate_limit"), a.RateLimit
	notNegative(v.at("burst"), limit.Burst)
	switch interval, burst, err := limit.pace(); {
	case limit.Rate == "" && limit.Burst > 0:
		v.at("burst").fail("has no effect without a rate")
	case limit.Rate == "":
	case err != nil:
		v.at("rate").fail("%v, not %.60q", err, limit.Rate)
	case time.Duration(burst) > maxFillTime/interval:
		v.at("burst").fail("would take more than 50 years to fill at %s", limit.Rate)
	}
}

// clients checks a list of ranges that may repeat, as lists that were joined do.
func (v checker) clients(list []netip.Prefix) {
	for i, p := range list {
		v := v
		v.path += "[" + strconv.Itoa(i) + "]"
		v.cidr(p)
	}
}
