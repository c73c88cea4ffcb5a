// Tlsecho is a TLS server that sends back what it receives.
//
//	tlsecho --listen 127.0.0.1:7443 >cert.pem &
//	openssl s_client -connect 127.0.0.1:7443 -CAfile cert.pem
//
// Without --cert and --key it makes a certificate for localhost that lasts a day,
// and prints it for clients to trust.
package main

import (
	"context"
	"crypto/tls"
	"flag"
	"log"
	"os"
	"time"

	"github.com/percore/percore/core"
	"github.com/percore/percore/net"
	"github.com/percore/percore/net/tlsconn"
)

const handshakeTimeout = 10 * time.Second

func main() {
	var config core.Config
	address := flag.String("listen", "127.0.0.1:7443", "`address` to listen on")
	certFile := flag.String("cert", "", "PEM `file` of the certificate chain (default a self-signed one)")
	keyFile := flag.String("key", "", "PEM `file` of its private key")
	flag.TextVar(&config.Backend, "backend", config.Backend, "auto, io_uring or epoll")
	flag.IntVar(&config.Cores, "cores", 0, "number of cores (default one for each CPU)")
	flag.Parse()

	identity, err := loadIdentity(*certFile, *keyFile, os.Stdout)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(core.Run(context.Background(), config, func(t *core.Task) error { // on every core
		ln, err := net.Listen(t, "tcp", *address)
		if err != nil {
			return err
		}
		defer ln.Close()
		if t.Core().Index() == 0 {
			log.Println("listening on", ln.Addr())
		}
		return serve(t, ln, identity)
	}))
}

func serve(t *core.Task, ln *net.Listener, identity tls.Certificate) error {
	config := &tls.Config{Certificates: []tls.Certificate{identity}}
	for {
		conn, err := ln.Accept().Await(t)
		if err != nil {
			return err
		}
		t.Go(func(t *core.Task) error { return echo(t, conn, config) })
	}
}

func echo(t *core.Task, conn *net.Conn, config *tls.Config) error {
	defer conn.Close()
	if _, err := core.Timeout(handshakeTimeout, tlsconn.Server(conn, config)).Await(t); err != nil {
		return err
	}
	for { // the same conn now carries plaintext
		buf, err := conn.Receive().Await(t)
		if err != nil {
			return err
		}
		_, err = conn.Write(buf.Bytes()).Await(t)
		buf.Release()
		if err != nil {
			return err
		}
	}
}
