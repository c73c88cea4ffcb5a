package run

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/percore/percore/bench/internal/payload"
	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/internal/testkit/testcert"
)

// A site is what a contender is given to serve a load: ports, and files in a
// directory of its own. The peers' templates are filled from it.
type site struct {
	result.Load
	Dir            string
	Port, Upstream int
	// Cert holds a certificate and its key, Body a body that is too long to be a
	// path, and Log the access log. Each is empty unless the load needs it.
	Cert, Body, Log string
	// Variant is the peer's.
	Variant string
}

func newSite(dir string, l result.Load, upstream int) (site, error) {
	port, err := freePort()
	s := site{Load: l, Dir: dir, Port: port, Upstream: upstream}
	if l.HTTPS {
		cert := testcert.New("localhost")
		s.Cert = filepath.Join(dir, "cert.pem")
		err = cmp.Or(err, os.WriteFile(s.Cert, slices.Concat(cert.CertPEM, cert.KeyPEM), 0o600))
	}
	if hasLargeBody(l) {
		// The workers of an nginx that root starts run as nobody.
		s.Body = filepath.Join(dir, payload.LargePath)
		err = cmp.Or(err, os.WriteFile(s.Body, payload.At(0, l.MessageSize), 0o644), os.Chmod(s.Body, 0o644), os.Chmod(dir, 0o711))
	}
	if l.AccessLog {
		s.Log = filepath.Join(dir, "access.log")
	}
	return s, err
}

func hasLargeBody(l result.Load) bool { return l.Workload.IsHTTP() && l.MessageSize > payload.MaxPath }

// Descriptors returns more than a relay needs.
func (s site) Descriptors() int { return 4*(s.Connections+s.IdleConnections) + 512 }

// fill replaces the placeholders of a user's command.
func (s site) fill(command string) string {
	quoted := func(path string) string { return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'" }
	return strings.NewReplacer(
		"{port}", strconv.Itoa(s.Port), "{upstream}", strconv.Itoa(s.Upstream), "{cores}", strconv.Itoa(s.Cores),
		"{cert}", quoted(s.Cert), "{body}", quoted(s.Body), "{log}", quoted(s.Log),
	).Replace(command)
}
