package testcert_test

import (
	"crypto/tls"
	"fmt"
	"net"

	"github.com/percore/percore/internal/testkit/testcert"
)

func ExampleNew() {
	cert := testcert.New("proxy.test")
	near, far := net.Pipe()
	defer near.Close()
	go func() { _ = tls.Server(far, cert.Server).Handshake() }()
	client := tls.Client(near, cert.Client)
	fmt.Println(client.Handshake(), client.ConnectionState().PeerCertificates[0].DNSNames)
	// Output: <nil> [proxy.test]
}
