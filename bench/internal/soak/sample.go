package soak

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// sampleAtRest waits until the proxy holds only the residents, and measures it.
func (c *child) sampleAtRest(ctx context.Context, admin string) (s sample, err error) {
	for deadline := time.Now().Add(patience); ; {
		m, err := scrape(ctx, admin)
		if err != nil {
			return s, err
		}
		open := m["percore_proxy_connections_open"]
		if open == residents {
			break
		}
		if time.Now().After(deadline) {
			return s, fmt.Errorf("the proxy counts %v open connections, but there are %d", open, residents)
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return s, err
		}
	}
	// So that the heap is what is live. It takes two collections to empty a sync.Pool.
	for range 2 {
		if _, err := get(ctx, admin, "/debug/pprof/heap?gc=1"); err != nil {
			return s, err
		}
	}
	m, err := scrape(ctx, admin)
	if err != nil {
		return s, err
	}
	for i, g := range gauges {
		if g.metric == "" {
			continue
		}
		value, ok := m[g.metric]
		if !ok {
			return s, fmt.Errorf("the proxy does not report %s", g.metric)
		}
		s[i] = int(value) >> g.shift
	}
	s[descriptors], s[pipes], err = countDescriptors(c.cmd.Process.Pid)
	return s, err
}

// countDescriptors counts pipes apart, since the cores keep some for reuse.
func countDescriptors(pid int) (others, pipes int, err error) {
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		switch target, err := os.Readlink(filepath.Join(dir, entry.Name())); {
		case err != nil: // closed since
		case strings.HasPrefix(target, "pipe:"):
			pipes++
		default:
			others++
		}
	}
	return others, pipes, err
}

// scrape returns the proxy's metrics, each summed over its labels.
func scrape(ctx context.Context, admin string) (map[string]float64, error) {
	page, err := get(ctx, admin, "/metrics")
	sums := map[string]float64{}
	for line := range strings.Lines(page) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] != "#" {
			name, _, _ := strings.Cut(fields[0], "{")
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			if err != nil {
				return nil, fmt.Errorf("metric %s: %w", name, err)
			}
			sums[name] += value
		}
	}
	return sums, err
}

func get(ctx context.Context, admin, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+admin+path, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Accept-Encoding", "identity") // a compressor is most of a megabyte
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: %s", path, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
