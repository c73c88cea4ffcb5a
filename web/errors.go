package web

import (
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/percore/percore/web/internal/h1"
)

// An Error is a failure with the status that answers it. A handler or hook
// returns one to have that status sent, with its name as the body.
type Error struct {
	// Status is from 400 to 599.
	Status int
	// Cause may be nil. It is not told to the client.
	Cause error
}

// Error returns the status and the cause.
func (e *Error) Error() string {
	if e.Cause == nil {
		return fmt.Sprintf("%d %s", e.Status, http.StatusText(e.Status))
	}
	return fmt.Sprintf("%d %s: %v", e.Status, http.StatusText(e.Status), e.Cause)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Cause }

// ErrClientGone is matched by the error of a request whose client left, or
// stopped taking the response, before the end.
var ErrClientGone = errors.New("the client has gone")

// ErrNotConnected is matched by the error of a request that got no connection to
// its server, as when the connect or the TLS handshake fails. Nothing was sent.
var ErrNotConnected = errors.New("there is no connection to the server")

// A timeoutError names the wait that took too long.
type timeoutError string

func (e timeoutError) Error() string { return string(e) }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Unwrap() error   { return os.ErrDeadlineExceeded }

const (
	errHeadTimeout     = timeoutError("the request's head took too long")
	errResponseTimeout = timeoutError("the server did not answer in time")
	errReadTimeout     = timeoutError("the body stopped arriving")
	errWriteTimeout    = timeoutError("the peer stopped reading")
)

var errBodyTooLarge = errors.New("the body is too large")

// refusal returns the Error that answers a request which could not be read.
func refusal(cause error) *Error {
	status := http.StatusBadRequest
	if syntax, ok := errors.AsType[*h1.Error](cause); ok {
		status = syntax.Status
	}
	switch {
	case errors.Is(cause, errBodyTooLarge):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(cause, os.ErrDeadlineExceeded):
		status = http.StatusRequestTimeout
	}
	return &Error{status, cause}
}

// statusOf returns the status that answers a handler's error.
func statusOf(err error) int {
	if e, ok := errors.AsType[*Error](err); ok && e.Status >= 400 && e.Status <= 599 {
		return e.Status
	}
	return http.StatusInternalServerError
}
