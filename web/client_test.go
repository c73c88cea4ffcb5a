package web_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/testcert"
	"github.com/percore/percore/web"
)

// fetch returns the body at url.
func fetch(t *core.Task, client *web.Client, url string) (string, error) {
	resp, err := client.Get(url).Await(t)
	if err != nil {
		resp.Close() // which does nothing
		return "", err
	}
	defer resp.Close()
	body, err := resp.ReadAll(1 << 20).Await(t)
	return string(body), err
}

func TestClientReusesItsConnectionAndVerifiesTheServer(t *testing.T) {
	cert := testcert.New()
	origin := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		_, _ = fmt.Fprint(w, r.RemoteAddr, " ", r.RequestURI, " ", user, password)
	}))
	origin.TLS = cert.Server
	origin.StartTLS()
	t.Cleanup(origin.Close)
	eachSite(t, func(s site) {
		s.run(func(t *core.Task) {
			client := &web.Client{TLS: cert.Client}
			defer client.Close()
			url := strings.Replace(origin.URL, "//", "//u:p@", 1) + "/a b?c"
			first, err := fetch(t, client, url)
			require.NoError(s, err)
			assert.Contains(s, first, " /a%20b?c up")
			second, err := fetch(t, client, url)
			require.NoError(s, err)
			assert.Equal(s, first, second)

			_, err = fetch(t, new(web.Client), url)
			assert.ErrorAs(s, err, new(x509.UnknownAuthorityError))
		})
	})
}

func TestClientStreamsBothWaysWithTrailers(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.serve(echoBody)
		s.run(func(t *core.Task) {
			var client web.Client
			defer client.Close()
			r, err := client.NewRequest("POST", "http://"+address)
			require.NoError(s, err)
			body := strings.Repeat("0123456789", 2<<20)
			rest := strings.NewReader(body)
			r.SetBodyFunc(-1, func(_ *core.Task, p []byte) (int, error) {
				r.Trailer().Set("Left", fmt.Sprint(rest.Len()))
				return rest.Read(p)
			})
			resp, err := client.Do(r).Await(t)
			require.NoError(s, err)
			got, err := resp.ReadAll(len(body)).Await(t)
			require.NoError(s, err)
			assert.True(s, string(got) == body)
			assert.Equal(s, "0", resp.Trailer().Get("Left"))
			resp.Close()
			resp.Close()
			assert.Panics(s, func() { resp.Status() })
		})
	})
}

func TestClientSendsAWholeBodyAgainAndRefusesAShortOne(t *testing.T) {
	eachSite(t, func(s site) {
		up := s.serve(echoBody)
		s.run(func(t *core.Task) {
			var client web.Client
			defer client.Close()
			r, err := client.NewRequest("PUT", "http://"+up)
			require.NoError(s, err)
			r.SetBody([]byte("abc"))
			for range 2 {
				resp, err := client.Do(r).Await(t)
				require.NoError(s, err)
				body, err := resp.ReadAll(3).Await(t)
				assert.NoError(s, err)
				assert.Equal(s, "abc", string(body))
				resp.Close()
			}
			r.SetBodyFunc(5, func(*core.Task, []byte) (int, error) { return 0, io.EOF })
			_, err = client.Do(r).Await(t)
			assert.ErrorContains(s, err, "5 bytes before its length")
		})
	})
}

func TestClientTimesOutAndCancels(t *testing.T) {
	eachSite(t, func(s site) {
		address := s.serve(func(t *core.Task, w web.ResponseWriter, r web.Request) error {
			if r.Path() == "/body" {
				_, _ = w.Flush().Await(t)
			}
			_, err := core.Sleep(time.Hour).Await(t)
			return err
		})
		s.run(func(t *core.Task) {
			for path, client := range map[string]*web.Client{"/head": {ResponseTimeout: brief}, "/body": {BodyTimeout: brief}} {
				_, err := fetch(t, client, "http://"+address+path)
				assert.ErrorIs(s, err, os.ErrDeadlineExceeded)
			}
			var client web.Client
			r, err := client.NewRequest("POST", "http://"+address)
			require.NoError(s, err)
			produced := make(chan error, 1)
			r.SetBodyFunc(-1, func(t *core.Task, _ []byte) (int, error) {
				_, err := core.Sleep(time.Hour).Await(t)
				produced <- err //percore:ok it has room
				return 0, err
			})
			_, err = core.Timeout(brief, client.Do(r)).Await(t)
			assert.ErrorIs(s, err, os.ErrDeadlineExceeded)
			_, err = core.Blocking(func(context.Context) (int, error) { return 0, <-produced }).Await(t)
			assert.ErrorIs(s, err, context.Canceled)
		})
	})
}

func TestClientNamesWhatIsWrongWithARequest(t *testing.T) {
	var client web.Client
	for url, cause := range map[string]string{
		"example.com/a": "scheme and a host", "ftp://a/": "ftp", "http://a:70000/": "out of range", "http://a/?b c": "not an escaped path",
	} {
		_, err := client.NewRequest("GET", url)
		assert.ErrorContains(t, err, cause)
	}
	_, err := client.NewRequest("GET /", "http://a/")
	assert.ErrorContains(t, err, "not a method")
	_, err = client.Upstream("http://a/path")
	assert.ErrorContains(t, err, "only a scheme, a host and a port")
}
