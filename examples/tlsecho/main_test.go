package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	stdnet "net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/coretest"
	"github.com/percore/percore/net"
)

func TestEchoesToAClientThatTrustsThePrintedCertificate(t *testing.T) {
	var printed bytes.Buffer
	identity, err := loadIdentity("", "", &printed)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(printed.Bytes()))
	sent := make([]byte, 1<<20)
	rand.Read(sent)

	coretest.EachBackend(t, func(t *testing.T, backend core.Backend) {
		rt, err := core.Start(core.Config{Cores: 1, Backend: backend, StallThreshold: -1, AbortTimeout: time.Minute})
		require.NoError(t, err)
		listening := make(chan string, 1)
		var running sync.WaitGroup
		defer running.Wait()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		running.Go(func() {
			defer close(listening)
			assert.NoError(t, rt.Run(ctx, func(t *core.Task) error {
				ln, err := net.Listen(t, "tcp", "127.0.0.1:0")
				if err != nil {
					return err
				}
				listening <- ln.Addr().String()
				return serve(t, ln, identity)
			}))
		})
		address := <-listening

		// A client that never begins its handshake holds up nobody.
		silent, err := stdnet.Dial("tcp", address)
		require.NoError(t, err)
		defer silent.Close()

		conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: roots})
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		running.Go(func() {
			_, err := conn.Write(sent)
			assert.NoError(t, err)
			assert.NoError(t, conn.CloseWrite())
		})
		got, err := io.ReadAll(conn)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(sent, got), "got %d bytes of %d", len(got), len(sent))
	})
}

func TestIdentityComesFromBothFiles(t *testing.T) {
	var certPEM bytes.Buffer
	made, err := selfSigned(&certPEM)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(made.PrivateKey)
	require.NoError(t, err)
	certFile, keyFile := filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(certFile, certPEM.Bytes(), 0o600))
	_, err = loadIdentity(certFile, "", io.Discard)
	assert.ErrorContains(t, err, "go together")
	_, err = loadIdentity(certFile, keyFile, io.Discard)
	assert.ErrorIs(t, err, os.ErrNotExist)

	require.NoError(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	identity, err := loadIdentity(certFile, keyFile, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, made.Certificate, identity.Certificate)
}
