// Package serve holds the benchmark's own servers: each workload on percore,
// and the same on the standard library's net.
package serve

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/percore/percore/bench/internal/payload"
	"github.com/percore/percore/bench/internal/result"
	"github.com/percore/percore/core"
)

// GoNet is the name of the server that uses goroutines and the standard library.
const GoNet = "go-net"

// StandardSuffix follows a backend's name to ask for Spec.StandardHandler.
const StandardSuffix = "-std"

// A Spec describes a server.
type Spec struct {
	// Load gives the workload, the cores, the message size and the work.
	result.Load
	// Server is GoNet or a backend.
	Server string
	// Listen is the address to serve on, and Upstream the one that a relay dials.
	Listen, Upstream string
	// Spin is as in core.Config, except that zero means none.
	Spin time.Duration
	Ring core.RingConfig
	// StandardHandler has percore answer HTTP with a handler of net/http.
	StandardHandler bool
	// CertFile and LogFile are for an HTTP proxy with HTTPS and with AccessLog.
	CertFile, LogFile string
}

// A Status is what a server says of itself.
type Status struct {
	Address string
	// Backend is empty for GoNet, and Entries nil for it and for an HTTP proxy.
	Backend core.Backend
	Entries *int64
}

// Run serves until ctx is done. Once it listens, it calls ready with a function
// that gives its status at any time.
func (s Spec) Run(ctx context.Context, ready func(status func() Status)) error {
	if err := s.complete(); err != nil {
		return err
	}
	var file string
	if s.Workload == result.FileIO {
		f, err := newFile()
		if err != nil {
			return fmt.Errorf("make the file to read: %w", err)
		}
		defer f.Close()
		file = fmt.Sprint("/proc/self/fd/", f.Fd())
	}
	if s.Server == GoNet {
		return s.runStandard(ctx, file, ready)
	}
	if s.Workload == result.HTTPProxy {
		return s.runProxy(ctx, ready)
	}
	return s.runPercore(ctx, file, ready)
}

// complete gives s its workload's usual message size if it has none, and checks it.
func (s *Spec) complete() error {
	s.MessageSize = cmp.Or(s.MessageSize, s.Workload.Usual().MessageSize)
	switch err := s.Workload.Check(); {
	case err != nil:
		return err
	case s.MessageSize < 1 || s.MessageSize > payload.MaxSpan:
		return fmt.Errorf("the message size is %d: want 1 to %d", s.MessageSize, payload.MaxSpan)
	case s.Workload == result.HTTPProxy && s.Upstream == "":
		return fmt.Errorf("the workload %s needs the address of an HTTP server to forward to", s.Workload)
	case s.StandardHandler && s.Workload != result.HTTP:
		return fmt.Errorf("a standard handler serves only the workload %s", result.HTTP)
	case s.Workload.Relayed() && s.Upstream == "":
		return fmt.Errorf("the workload %s needs the address of an echo to relay to", s.Workload)
	}
	return nil
}

// newFile returns the file of the file workload. It has no name, so it goes
// with the process however that ends.
func newFile() (*os.File, error) {
	f, err := os.CreateTemp("", "percore-bench")
	if err != nil {
		return nil, err
	}
	err = os.Remove(f.Name())
	for offset := int64(0); offset < payload.FileSize && err == nil; offset += payload.MaxSpan {
		_, err = f.Write(payload.At(offset, payload.MaxSpan))
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// Child runs the server that spec, a Spec in JSON, describes, for a parent
// process. It writes its Status to out when it is ready and again for each line
// of in, and stops when in ends.
func Child(ctx context.Context, spec string, in io.Reader, out io.Writer) error {
	var s Spec
	if err := json.Unmarshal([]byte(spec), &s); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	return s.Run(ctx, func(status func() Status) {
		go func() {
			defer stop()
			for lines := bufio.NewScanner(in); json.NewEncoder(out).Encode(status()) == nil && lines.Scan(); {
			}
		}()
	})
}

// A worker spends the CPU time that a load asks for each request.
type worker struct {
	each       time.Duration
	size, rest int
}

func (s Spec) worker() worker { return worker{each: s.Work, size: s.MessageSize} }

// received notes n more bytes, and works for each request that they complete.
func (w *worker) received(n int) {
	if w.each == 0 {
		return
	}
	w.rest += n
	work := time.Duration(w.rest/w.size) * w.each
	w.rest %= w.size
	for start := time.Now(); time.Since(start) < work; {
	}
}

// udpBuffer is asked for so that a burst from many clients is not dropped. The
// kernel grants at most net.core.rmem_max.
const udpBuffer = 4 << 20
