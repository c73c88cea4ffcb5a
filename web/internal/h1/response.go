package h1

import (
	"net/http"

	"github.com/percore/percore/web/internal/field"
)

// ParseResponse is like ParseRequest, for the answer to a request with method.
func (h *Head) ParseResponse(head []byte, method string, l *field.List) error {
	*h = Head{}
	line, rest, err := split(head, l)
	if err != nil {
		return err
	}
	const version, code = len("HTTP/1.1"), len("HTTP/1.1 200")
	if len(line) < code || line[version] != ' ' || len(line) > code && line[code] != ' ' {
		return errNotHTTP
	}
	if err := h.parseVersion(line[:version]); err != nil {
		return err
	}
	status, ok := field.ParseLength(line[version+1 : code])
	if !ok || status < 100 {
		return malformed("the status is not a number from 100 to 999")
	}
	h.Status, h.Reason = int(status), line[min(code+1, len(line)):]
	if err := parseFields(rest, l); err != nil {
		return err
	}
	c, err := h.interpret(l)
	switch {
	case err != nil:
		return err
	case !HasBody(method, h.Status):
	case c.chunked:
		h.Length = Chunked
	case c.lengths > 0:
		h.Length = h.Stated
	default:
		h.Length, h.Close = UntilClose, true
	}
	return nil
}

// HasBody reports whether an answer with status to a request with method can
// have a body, whatever its fields say.
func HasBody(method string, status int) bool {
	return status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified && method != http.MethodHead
}
