package web_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

const emptyPost = "POST / HTTP/1.1\nHost: a\nContent-Length: 0\n\n"

// answerKeepingAlive answers the next request of up, with a Keep-Alive field.
func answerKeepingAlive(up *line, value string) *line {
	up.head()
	return up.say("HTTP/1.1 200 OK\nKeep-Alive: " + value + "\nContent-Length: 2\n\nok")
}

func TestConnectionIsGivenUpBeforeTheTimeoutThatItsServerAnnounces(t *testing.T) {
	eachSite(t, func(s site) {
		var clients, ups []*line
		var origins []puppet
		for _, value := range []string{"timeout=1", `max=5, Timeout = "1"`, "timeout=1;max=5", "timeout=0", "timeout=50, timeout=1"} {
			origin := s.puppet()
			client := s.dial(s.proxyTo(origin.address())).say(emptyPost)
			up := answerKeepingAlive(origin.accept(), value)
			assert.Empty(s, client.expect(http.StatusOK, "ok").Header["Keep-Alive"])
			clients, ups, origins = append(clients, client), append(ups, up), append(origins, origin)
		}
		for i, up := range ups {
			up.hearEnd() // within a patience that is shorter than the Client's IdleTimeout
			clients[i].say(emptyPost)
			answerKeepingAlive(origins[i].accept(), "timeout=1")
			clients[i].expect(http.StatusOK, "ok")
		}
	})
}

func TestConnectionIsReusedWithinTheTimeoutThatItsServerAnnounces(t *testing.T) {
	eachSite(t, func(s site) {
		origin := s.puppet()
		client := s.dial(s.proxyTo(origin.address())).say(emptyPost)
		up := origin.accept()
		for _, value := range []string{"timeout=50", "timeout=50", "max=0", "timeout=", "timeout=-1", "timeout=9223372036854775807", "timeout=50"} {
			answerKeepingAlive(up, value)
			client.expect(http.StatusOK, "ok")
			client.say(emptyPost)
		}
		answerKeepingAlive(up, "timeout=50")
		client.expect(http.StatusOK, "ok")
	})
}
