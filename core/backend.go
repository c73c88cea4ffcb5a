package core

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/host"
	"github.com/percore/percore/internal/world"
)

// A Backend names a kernel interface. Backends are chosen by probing, and one
// that was asked for by name either starts or gives an error.
type Backend string

// The backends, with the kernels on which Auto picks each.
const (
	Auto         Backend = "auto"           // the best that starts
	IOUring      Backend = "io_uring"       // IOUringFull or else IOUringBasic
	IOUringFull  Backend = "io_uring-full"  // 6.1 and later
	IOUringBasic Backend = "io_uring-basic" // 5.18 to 6.0
	IOUringFiles Backend = "io_uring-files" // 5.1 to 5.17: files on a ring, sockets on epoll
	Epoll        Backend = "epoll"          // before 5.1, or where io_uring is refused
)

const backendVariable = "PERCORE_BACKEND"

// MarshalText returns the backend's name.
func (b Backend) MarshalText() ([]byte, error) { return []byte(b), nil }

// UnmarshalText accepts the name of a backend in any letter case, or no text
// for the default. It lets a Backend be a [flag.TextVar].
func (b *Backend) UnmarshalText(text []byte) error {
	name := strings.ToLower(strings.TrimSpace(string(text)))
	if _, err := backend.Choices(cmp.Or(name, string(Auto))); err != nil {
		return err
	}
	*b = Backend(name)
	return nil
}

// BackendInfo says which backend a runtime is using, and why.
type BackendInfo struct {
	// Name is never Auto or IOUring, but the backend that they led to.
	Name Backend
	// Reason says why it was chosen, for people to read.
	Reason string
	// Remedy says how to get a better one. It is empty if this one is the best,
	// or was asked for.
	Remedy string
	// Features names the kernel abilities in use.
	Features []string
}

// chooseBackend tries the levels that asked allows until start accepts one.
func chooseBackend(w world.World, asked Backend, start func(backend.Level) error) (BackendInfo, error) {
	source := ""
	if asked == "" {
		asked, source = Backend(os.Getenv(backendVariable)), " in "+backendVariable
	}
	if err := asked.UnmarshalText([]byte(asked)); err != nil {
		return BackendInfo{}, fmt.Errorf("percore: the backend%s: %w", source, err)
	}
	asked = cmp.Or(asked, Auto)
	levels, _ := backend.Choices(string(asked))
	if provider, ok := w.(backend.Provider); ok {
		levels = []backend.Level{provider.Level()}
		asked, source = Backend(levels[0].Name), " by the host"
	}
	info := BackendInfo{Reason: "the kernel allows it and has every feature that it uses"}
	if asked != Auto {
		info.Reason = "it was asked for" + source
	}
	var failure error
	for _, level := range levels {
		err := start(level)
		if err == nil {
			info.Name = Backend(level.Name)
			return info, nil
		}
		cause, remedy := backend.Explain(host.This, err)
		info.Reason, info.Remedy = fmt.Sprintf("%s (%v)", cause, err), remedy
		failure = fmt.Errorf("percore: backend %s cannot start: %s (%w)", asked, cause, err)
	}
	if info.Remedy != "" {
		failure = fmt.Errorf("%w; remedy: %s", failure, info.Remedy)
	}
	return BackendInfo{}, failure
}
