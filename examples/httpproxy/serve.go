package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"

	"github.com/percore/percore/core"
)

// serve answers a client's requests in order.
func serve(t *core.Task, client *peer, upstreams *pool) error {
	defer client.conn.Close()
	for {
		if _, err := client.peekHead(t); err == errLongHead {
			return refuse(t, client, nil, http.StatusRequestHeaderFieldsTooLarge, err)
		} else if err != nil {
			return err
		}
		req, err := http.ReadRequest(client.r)
		if err == nil {
			err = check(req)
		}
		if err != nil {
			return refuse(t, client, req, http.StatusBadRequest, err)
		} else if req.Method == http.MethodConnect {
			return refuse(t, client, req, http.StatusNotImplemented, errors.New("this proxy does not tunnel"))
		}
		req.Close = req.Close || req.ProtoMinor == 0

		switch err := forward(t, client, req, upstreams); {
		case err == errCut:
			return client.conn.Reset() // so that half a response never looks whole
		case errors.As(err, new(bodyError)):
			return refuse(t, client, req, http.StatusBadRequest, err)
		case errors.Is(err, os.ErrDeadlineExceeded):
			return refuse(t, client, req, http.StatusGatewayTimeout, err)
		case err != nil:
			return refuse(t, client, req, http.StatusBadGateway, err)
		case req.Close:
			return client.hangUp(t)
		}
	}
}

// refuse answers req, which may be nil, and ends the connection.
func refuse(t *core.Task, client *peer, req *http.Request, status int, why error) error {
	text := fmt.Sprintf("%.200s\n", why)
	response := fmt.Sprintf("%s\r\nConnection: close\r\nContent-Type: text/plain; charset=utf-8\r\n"+
		"X-Content-Type-Options: nosniff\r\nContent-Length: %d\r\n\r\n", statusLine(status), len(text))
	if req == nil || req.Method != http.MethodHead {
		response += text
	}
	client.allow(patience)
	if _, err := io.WriteString(client.conn.Std(t), response); err != nil {
		return err
	}
	return client.hangUp(t)
}

var (
	errCut    = errors.New("the response broke off")
	errSilent = errors.New("the upstream closed the connection without an answer")

	idempotent = []string{"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"}
)

// forward gets req answered over a kept connection, or else a new one.
func forward(t *core.Task, client *peer, req *http.Request, upstreams *pool) error {
	out := outbound(req, client, upstreams.address)
	if up := upstreams.take(t); up != nil {
		// The upstream may close an idle connection just as a request sets off.
		// It may also have acted on it, so not every request can be repeated.
		err := exchange(t, req, out, up, upstreams)
		if err != errSilent || req.Body != http.NoBody || !slices.Contains(idempotent, req.Method) {
			return err
		}
	}
	up, err := upstreams.dial(t)
	if err != nil {
		return err
	}
	return exchange(t, req, out, up, upstreams)
}

// exchange sends out to up and the answers back, and then keeps or closes up.
func exchange(t *core.Task, req *http.Request, out message, up *peer, upstreams *pool) error {
	// The request goes out from a task of its own, since the upstream may answer
	// first: with 100 Continue, a refusal, or a stream.
	sent := false
	upload := t.Go(func(t *core.Task) error {
		err := up.send(t, out)
		if sent = err == nil; errors.As(err, new(bodyError)) {
			_ = up.conn.Reset() // which ends the wait for an answer
		}
		return err
	})
	resp, err := awaitFinal(t, req, out.from, up)
	if err == nil {
		in := inbound(resp, up)
		// The rest of a body must not be taken for the next request.
		if req.Close = req.Close || !sent && req.Body != http.NoBody; req.Close {
			in.header.Set("Connection", "close")
		}
		if out.from.send(t, in) != nil {
			err = errCut
		}
	}
	failedFirst := upload.Finished()
	upload.Abort()
	_, uploadErr := upload.Join().Await(t)
	if err == nil && sent && !resp.Close {
		upstreams.put(t, up)
		return nil
	}
	up.conn.Close()
	if err != nil && err != errCut && failedFirst && errors.As(uploadErr, new(bodyError)) {
		return uploadErr
	}
	return err
}

// awaitFinal passes interim responses on, and returns the head of the final one.
func awaitFinal(t *core.Task, req *http.Request, client, up *peer) (*http.Response, error) {
	up.allow(patience)
	if _, err := up.conn.Peek(1).Await(t); errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, err
	} else if err != nil {
		return nil, errSilent
	}
	for {
		resp, err := readResponse(t, up, req)
		if err != nil || resp.StatusCode >= http.StatusOK {
			return resp, err
		}
		if req.ProtoMinor > 0 && client.send(t, inbound(resp, up)) != nil {
			return nil, errCut
		}
	}
}
