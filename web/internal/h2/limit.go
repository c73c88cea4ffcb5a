package h2

import "time"

const (
	// DefaultMaxStreams is the default of [Config.MaxStreams].
	DefaultMaxStreams = 250
	// DefaultMaxHeaderList is the default of [Config.MaxHeaderList].
	DefaultMaxHeaderList = 64 << 10

	// A field block may have this many CONTINUATION frames more than its size needs.
	spareContinuations = 64
	// maxSettings bounds one SETTINGS frame, since an entry can cost a visit to every stream.
	maxSettings = 64
	// unreleasedFactor times MaxStreams bounds the requests that are being worked
	// on, which may outlast their streams.
	unreleasedFactor = 4
	// A stream that lasts this long is held to a rate by MaxStreams, so resetting it is free.
	youth = 5 * time.Millisecond
	// A WINDOW_UPDATE for less than this counts as an empty frame.
	smallIncrement = 1024
	// Sending this much of a body earns one, for a peer that returns credit with each small read.
	bytesPerEmpty = 32

	// A stream's window starts at initialWindow, and doubles up to maxStreamWindow
	// while its consumer keeps up. All the streams of a connection grow by at most maxGrowth.
	maxStreamWindow = 1 << 20
	maxGrowth       = 4 << 20
	// creditBatch is how much of the connection's window is returned at a time.
	creditBatch = 256 << 10
)

// A rate limits a kind of frame that costs us work and gets no request done.
type rate struct {
	burst     int
	perSecond int
	reason    string
}

var (
	resetRate    = rate{2000, 500, "too many streams were reset"}
	pingRate     = rate{1000, 100, "too many PING frames"}
	settingsRate = rate{100, 10, "too many SETTINGS frames"}
	emptyRate    = rate{1000, 100, "too many frames that carry nothing"}
)

// An allowance is a token bucket that useful work fills as well as time does.
// That is what tells a busy peer from a flood: gRPC sends a PING for nearly every
// answer, and a browser a few PRIORITY frames for every request.
type allowance struct {
	spent int           // negative when work has earned more than was spent
	at    time.Duration // up to when time has been counted
}

// maxSavings is how many bursts work can earn in advance.
const maxSavings = 32

func (a *allowance) earn(r *rate, n int) { a.spent = max(a.spent-n, -maxSavings*r.burst) }

// spend takes one token, and reports whether there was one.
func (a *allowance) spend(r *rate, now time.Duration) bool {
	interval := time.Second / time.Duration(r.perSecond)
	refill := (now - a.at) / interval
	if refill >= time.Duration(a.spent) {
		a.spent = min(a.spent, 0)
		a.at = now
	} else {
		a.spent -= int(refill)
		a.at += refill * interval
	}
	a.spent++
	return a.spent <= r.burst
}

// charge counts a frame against a limit, past which it ends the connection and
// reports false.
func (c *Conn) charge(a *allowance, r *rate) bool {
	if !a.spend(r, c.now) {
		c.Fail(EnhanceYourCalm, r.reason)
	}
	return c.err == nil
}

func (c *Conn) chargeEmpty() { c.charge(&c.empties, &emptyRate) }

// earn notes that a frame of a message is sent, which the peer may answer with
// control frames.
func (c *Conn) earn() {
	c.pings.earn(&pingRate, 1)
	c.settings.earn(&settingsRate, 1)
	c.empties.earn(&emptyRate, 4)
}
