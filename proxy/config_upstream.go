package proxy

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const defaultMaxQueue = 1024

// A Switch is a setting whose default, the empty string, depends on others.
type Switch string

// The positions of a [Switch].
const (
	On  Switch = "on"
	Off Switch = "off"
)

// A Probe describes what a health check asks of an upstream. The zero Probe only
// connects, and shakes hands if the upstream speaks TLS.
type Probe struct {
	// Type is the protocol. The default follows from the fields that are set.
	Type ProbeType `config:"type" also:"protocol" words:"tcp http grpc"`

	// Path is the target of an HTTP probe; "/" by default.
	Path string `config:"path" also:"uri"`

	// Method is that of an HTTP probe; GET by default.
	Method string `config:"method" words:"GET HEAD OPTIONS POST"`

	// Host is the Host of an HTTP or gRPC probe. The default is the upstream's
	// TLS server name, or else its address as configured.
	Host string `config:"host" also:"authority"`

	// ExpectStatus lists the statuses that pass an HTTP probe, each as in "200",
	// "2xx" or "200-299". The default is 200 to 399.
	ExpectStatus []string `config:"expect_status,split" also:"expected_status expected_statuses status"`

	// Service is what a gRPC probe asks about. Empty means the whole server.
	Service string `config:"service" also:"service_name grpc_service"`

	// Send is what a TCP probe writes.
	Send string `config:"send"`

	// Expect must be in the first 16 KiB of the answer to a TCP probe, or of the
	// body of that to an HTTP probe.
	Expect string `config:"expect" also:"receive expect_body"`

	// SendHex and ExpectHex are Send and Expect in hexadecimal, for binary protocols.
	SendHex   string `config:"send_hex" also:"send_binary"`
	ExpectHex string `config:"expect_hex" also:"expect_binary"`
}

// ProbeType is the protocol of a [Probe].
type ProbeType string

// The protocols of a probe.
const (
	ProbeTCP  ProbeType = "tcp"  // connect, and perhaps send and expect
	ProbeHTTP ProbeType = "http" // one request
	ProbeGRPC ProbeType = "grpc" // grpc.health.v1.Health/Check
)

var probeTypes = []ProbeType{ProbeTCP, ProbeHTTP, ProbeGRPC}

// OutlierDetection describes when an upstream is ejected for failing clients that
// it has accepted: with a 5xx status, a reset or a timeout. That happens only
// while another upstream of its pool is doing well, and no probe ends it.
type OutlierDetection struct {
	// Enabled is by default On if another field is set, or if the pool's health
	// check is [HealthPassive] or [HealthBoth].
	Enabled Switch `config:"enabled,main,implied" words:"on off"`

	// ConsecutiveErrors is how many failures in a row eject it; 5 by default.
	ConsecutiveErrors int `config:"consecutive_errors" also:"consecutive_5xx max_fails error_limit"`

	// EjectionTime is how long it stays out; 10 seconds by default. If its first
	// client after that fails too, it is ejected for twice as long.
	EjectionTime time.Duration `config:"ejection_time" also:"base_ejection_time fail_timeout"`

	// MaxEjectionTime ends the doubling. The default is 30 times EjectionTime.
	MaxEjectionTime time.Duration `config:"max_ejection_time"`

	// MaxEjectionPercent limits the share of the pool that is out at once, though
	// one upstream always may be. The default is all but the last.
	MaxEjectionPercent int `config:"max_ejection_percent"`
}

func (o OutlierDetection) withDefaults(mode HealthMode) OutlierDetection {
	if o == (OutlierDetection{}) && !mode.passive() {
		o.Enabled = Off
	}
	o.Enabled = cmp.Or(o.Enabled, On)
	o.ConsecutiveErrors = cmp.Or(o.ConsecutiveErrors, 5)
	o.EjectionTime = cmp.Or(o.EjectionTime, 10*time.Second)
	o.MaxEjectionTime = cmp.Or(o.MaxEjectionTime, max(o.EjectionTime, 30*min(o.EjectionTime, 24*time.Hour)))
	o.MaxEjectionPercent = cmp.Or(o.MaxEjectionPercent, 100)
	return o
}

func (p Probe) withDefaults() Probe {
	switch {
	case p.Type != "":
	case p.Service != "":
		p.Type = ProbeGRPC
	case p.Path != "", p.Method != "", p.Host != "", len(p.ExpectStatus) > 0:
		p.Type = ProbeHTTP
	default:
		p.Type = ProbeTCP
	}
	if p.Type == ProbeHTTP {
		p.Path, p.Method = cmp.Or(p.Path, "/"), cmp.Or(p.Method, "GET")
		if len(p.ExpectStatus) == 0 {
			p.ExpectStatus = []string{"200-399"}
		}
	}
	return p
}

// asks reports whether p, which has its defaults, does more than connect.
func (p *Probe) asks() bool {
	return p.Type != ProbeTCP || p.Send != "" || p.Expect != "" || p.SendHex != "" || p.ExpectHex != ""
}

// tidied returns h with a path or a protocol, if that was given for its mode, in its place.
func (h HealthCheck) tidied() HealthCheck {
	switch kind := ProbeType(strings.ToLower(string(h.Mode))); {
	case h.Path == "" && strings.HasPrefix(string(h.Mode), "/"):
		h.Mode, h.Path = "", string(h.Mode)
	case h.Type == "" && slices.Contains(probeTypes, kind):
		h.Mode, h.Type = "", kind
	}
	return h
}

// parseStatuses reads "200", "2xx" or "200-299".
func parseStatuses(text string) (first, last int, err error) {
	from, to, isRange := strings.Cut(text, "-")
	if class, isClass := strings.CutSuffix(strings.ToLower(text), "xx"); isClass {
		from, to = class+"00", class+"99"
	} else if !isRange {
		to = from
	}
	first, _ = strconv.Atoi(from) // zero is out of range
	last, _ = strconv.Atoi(to)
	if first < 200 || last > 599 || first > last {
		return 0, 0, fmt.Errorf("want a status from 200 to 599, a class such as 2xx or a range such as 200-299, not %q", text)
	}
	return first, last, nil
}

// parseHex reads pairs of hexadecimal digits, with any spaces between them.
func parseHex(text string) (string, error) {
	data, err := hex.DecodeString(strings.TrimPrefix(strings.Join(strings.Fields(text), ""), "0x"))
	if err != nil {
		return "", fmt.Errorf("want pairs of hexadecimal digits, not %.60q", text)
	}
	return string(data), nil
}

// upstreamSettings checks how p chooses, limits, probes and reaches its upstreams.
func (v checker) upstreamSettings(p Pool) {
	switch v := v.at("hash_header"); {
	case p.HashHeader == "":
	case !v.http:
		v.fail("has no effect unless the listener has http: true")
	case !httpguts.ValidHeaderFieldName(p.HashHeader):
		v.fail("%q is not the name of a header field", p.HashHeader)
	case p.Balance != "" && p.Balance != Hash:
		v.fail("has no effect with balance: %s; write balance: hash", p.Balance)
	}
	notNegative(v.at("max_queue"), p.MaxQueue)
	notNegative(v.at("queue_timeout"), p.QueueTimeout)
	v.at("health_check").probe(p.HealthCheck)
	v.at("outlier_detection").outlierDetection(p.OutlierDetection)
	v.at("upstream_tls").upstreamTLS(p)
}

func (v checker) outlierDetection(o OutlierDetection) {
	oneOf(v.at("enabled"), o.Enabled, On, Off)
	notNegative(v.at("consecutive_errors"), o.ConsecutiveErrors)
	notNegative(v.at("ejection_time"), o.EjectionTime)
	if full := o.withDefaults(HealthBoth); full.MaxEjectionTime < full.EjectionTime {
		v.at("max_ejection_time").fail("must be at least ejection_time, %v, not %v", full.EjectionTime, o.MaxEjectionTime)
	}
	if o.MaxEjectionPercent < 0 || o.MaxEjectionPercent > 100 {
		v.at("max_ejection_percent").fail("must be from 1 to 100, not %d", o.MaxEjectionPercent)
	}
}

func (v checker) probe(h HealthCheck) {
	kind := h.withDefaults().Type
	oneOf(v.at("type"), kind, probeTypes...)
	onlyFor := func(key string, set bool, kinds ...ProbeType) {
		switch {
		case set && h.Mode == HealthPassive:
			v.at(key).fail("has no effect with mode: passive, which sends no probes")
		case set && !slices.Contains(kinds, kind) && slices.Contains(probeTypes, kind):
			v.at(key).fail("belongs to a check of type %s, and this one is of type %s", kinds[0], kind)
		}
	}
	onlyFor("type", h.Type != "", kind)
	onlyFor("path", h.Path != "", ProbeHTTP)
	onlyFor("method", h.Method != "", ProbeHTTP)
	onlyFor("host", h.Host != "", ProbeHTTP, ProbeGRPC)
	onlyFor("expect_status", len(h.ExpectStatus) > 0, ProbeHTTP)
	onlyFor("service", h.Service != "", ProbeGRPC)
	onlyFor("send", h.Send != "", ProbeTCP)
	onlyFor("send_hex", h.SendHex != "", ProbeTCP)
	onlyFor("expect", h.Expect != "", ProbeTCP, ProbeHTTP)
	onlyFor("expect_hex", h.ExpectHex != "", ProbeTCP, ProbeHTTP)

	unprintable := func(c rune) bool { return c <= ' ' || c > '~' || c == '#' }
	if _, err := url.ParseRequestURI(h.Path); h.Path != "" && (err != nil || h.Path[0] != '/' || strings.ContainsFunc(h.Path, unprintable)) {
		v.at("path").fail("want a path such as /healthz, with %%XX for spaces and the like, not %q", h.Path)
	}
	oneOf(v.at("method"), h.Method, "GET", "HEAD", "OPTIONS", "POST")
	if h.Method == "HEAD" && h.Expect+h.ExpectHex != "" {
		v.at("method").fail("HEAD gets no body in which to find what is expected")
	}
	if !httpguts.ValidHostHeader(h.Host) {
		v.at("host").fail("want a host, perhaps with a port, not %q", h.Host)
	}
	for i, status := range h.ExpectStatus {
		_, _, err := parseStatuses(status)
		v.item("expect_status", i).try(err)
	}
	v.payload("send", h.Send, h.SendHex)
	v.payload("expect", h.Expect, h.ExpectHex)
}

// payload checks the two forms of what a probe sends or expects.
func (v checker) payload(key, text, digits string) {
	data, err := parseHex(digits)
	v.at(key + "_hex").try(err)
	switch v := v.at(key); {
	case text != "" && digits != "":
		v.fail("cannot be given together with %s_hex", key)
	case len(text)+len(data) > maxProbeAnswer:
		v.fail("is longer than the limit of %d bytes", maxProbeAnswer)
	case strings.HasSuffix(text, `\n`) || strings.Contains(text, `\r\n`):
		v.fail(`holds a backslash and an n, not a line end; put the value in double quotes, or use %s_hex`, key)
	}
}
