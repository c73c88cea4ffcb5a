package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"slices"
	"time"
)

const (
	// A certificate is near its end in the last quarter of its life, but for no longer
	// than this. Tools that renew one do so when a third is left.
	maxExpiryNotice = 30 * 24 * time.Hour
	// expiryReminder is the longest time between two warnings about one certificate.
	expiryReminder = 24 * time.Hour
)

// An expiry is the certificate by which a file stops being of use.
type expiry struct {
	usage, file string
	cert        *x509.Certificate
}

func (l *listener) noteExpiry(usage, file string, cert *x509.Certificate) {
	if !slices.ContainsFunc(l.expiries, func(e expiry) bool { return e.usage == usage && e.file == file }) {
		l.expiries = append(l.expiries, expiry{usage, file, cert})
	}
}

func firstToExpire(pair tls.Certificate) (first *x509.Certificate) {
	for _, der := range pair.Certificate {
		cert, err := x509.ParseCertificate(der) // the leaf has been parsed before
		if err == nil && (first == nil || cert.NotAfter.Before(first.NotAfter)) {
			first = cert
		}
	}
	return first
}

// state returns what there is to say about e at now, if anything, and when that changes.
func (e expiry) state(now time.Time) (level slog.Level, message string, until time.Time) {
	from, to := e.cert.NotBefore, e.cert.NotAfter
	near := to.Add(-min(to.Sub(from)/4, maxExpiryNotice))
	switch {
	case now.After(to):
		return slog.LevelError, "a certificate has expired", now.Add(expiryReminder)
	case now.Before(from):
		return slog.LevelWarn, "a certificate is not valid yet", from
	case now.Before(near):
		return 0, "", near
	}
	return slog.LevelWarn, "a certificate expires soon", to
}

// watchExpiry warns of the certificates of next: at once, when one comes near its
// end or passes it, and daily. It ends the watch over the plan before.
func (p *Proxy) watchExpiry(next *plan) {
	if p.stopExpiryWatch != nil {
		p.stopExpiryWatch()
	}
	if !slices.ContainsFunc(next.listeners, func(l *listener) bool { return len(l.expiries) > 0 }) {
		return
	}
	ctx, stop := context.WithCancel(p.alive)
	p.stopExpiryWatch = stop
	wait := warnOfExpiry(p.log, next.listeners, p.world.Now())
	p.background.Go(func() {
		for p.sleep(ctx, wait) {
			wait = warnOfExpiry(p.log, next.listeners, p.world.Now())
		}
	})
}

// warnOfExpiry returns how soon it should be called again.
func warnOfExpiry(log *slog.Logger, listeners []*listener, now time.Time) time.Duration {
	wait := expiryReminder
	seen := map[[2]string]bool{}
	for _, l := range listeners {
		for _, e := range l.expiries {
			level, message, until := e.state(now)
			wait = min(wait, until.Sub(now))
			if key := [2]string{e.usage, e.file}; message != "" && !seen[key] {
				seen[key] = true
				log.Log(context.Background(), level, message, "listener", l.Name, "file", e.file, "usage", e.usage,
					"subject", e.cert.Subject.String(), "not_before", e.cert.NotBefore, "not_after", e.cert.NotAfter)
			}
		}
	}
	return max(wait, time.Second)
}
