package bridge_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net/bridge"
)

func Example() {
	rt, err := core.Start(core.Config{Cores: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rt.Shutdown(context.Background()) }()

	ln, err := bridge.Listen(rt, "tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "hello")
	})}
	go func() { _ = server.Serve(ln) }()
	defer server.Close()

	client := &http.Client{Transport: &http.Transport{DialContext: bridge.Dialer{Runtime: rt}.DialContext}}
	resp, err := client.Get("http://" + ln.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fmt.Println(string(body), err)
	// Output: hello <nil>
}
