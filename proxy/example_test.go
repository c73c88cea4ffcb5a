package proxy_test

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/percore/percore/proxy"
)

func ExampleConfig_Validate() {
	config := proxy.Config{Listeners: []proxy.Listener{{
		Address: ":8080",
		Pool: proxy.Pool{
			Balance: proxy.LeastConnections,
			Upstreams: []proxy.Upstream{
				{Address: "unix:/run/app.sock", Weight: 3},
				{Address: "127.0.0.1"},
			},
		},
	}}}
	fmt.Println(config.Validate())
	// Output:
	// listeners[0].upstreams[1].address: "127.0.0.1": want host:port, [IPv6]:port or unix:/path; the port is missing
}

func ExampleLoadConfig() {
	file, err := os.CreateTemp("", "percore-*.yaml")
	if err != nil {
		log.Fatal(err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	fmt.Fprint(file, `listeners:
  - address: ":8080"
    idle_timout: 1h
    connect_timeout: 5
`)
	_, err = proxy.LoadConfig(file.Name())
	fmt.Println(strings.ReplaceAll(fmt.Sprint(err), file.Name(), "percore.yaml"))
	// Output:
	// percore.yaml:3: listeners[0]: unknown key "idle_timout"; did you mean "idle_timeout"?
	// percore.yaml:4: listeners[0].connect_timeout: want a duration with a unit, such as 500ms, 5s, 1h30m or 2d, not "5"
}
