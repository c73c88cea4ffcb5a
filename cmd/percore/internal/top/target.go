package top

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/percore/percore/internal/snapshot"
)

const (
	defaultPath  = "/debug/percore"
	fetchTimeout = 5 * time.Second
	// maxAnswer is well above the largest snapshot that an inspector sends.
	maxAnswer = 16 << 20
)

// A Target is the inspector of a running program.
type Target struct{ url url.URL }

// ParseTarget accepts host:port or an http or https URL. The host defaults to
// localhost, and the path to /debug/percore.
func ParseTarget(addr string) (Target, error) {
	text, bare := addr, !strings.Contains(addr, "://")
	if bare {
		text = "http://" + addr
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || bare && u.Port() == "" {
		return Target{}, fmt.Errorf("bad address %q: want host:port, or an http or https URL", addr)
	}
	// People paste the address that the program listens on.
	if host := u.Hostname(); host == "" || net.ParseIP(host).IsUnspecified() {
		u.Host = "localhost" + strings.TrimSuffix(":"+u.Port(), ":")
	}
	if u.Path == "" {
		u.Path = defaultPath
	}
	return Target{*u}, nil
}

// String returns the target's URL without any password.
func (t Target) String() string { return t.url.Redacted() }

// fetch takes a snapshot. Its errors may quote the peer.
func (t Target) fetch(ctx context.Context, order snapshot.Order) (*snapshot.Snapshot, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, fetchTimeout, fmt.Errorf("no answer in %v", fetchTimeout))
	defer cancel()
	u, query := t.url, t.url.Query()
	query.Set("sort", string(order))
	query.Set("limit", strconv.Itoa(snapshot.MaxRows))
	u.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // a *url.Error, which repeats the URL
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 200)) // the status is enough
		return nil, fmt.Errorf("%s: %s", response.Status, strings.TrimSpace(string(reason)))
	}
	var s snapshot.Snapshot
	answer, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAnswer))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = fmt.Errorf("it is over %d MiB", maxAnswer>>20)
	} else if err == nil {
		err = json.Unmarshal(answer, &s)
	}
	if err != nil {
		return nil, fmt.Errorf("the answer is no percore snapshot: %w", err)
	}
	if len(s.Cores) == 0 {
		return nil, errors.New("the answer is no percore snapshot: it lists no cores")
	}
	return &s, nil
}
