package tlsconn_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"io"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/testkit/contract"
)

// A sealer makes the records of a TLS 1.3 client (RFC 8446, sections 5.2 and 7),
// since crypto/tls has no way to ask for a key update.
type sealer struct {
	t        *testing.T
	secret   []byte
	sequence uint64
}

func connectWithSealer(t *testing.T, task *core.Task) (pair, *sealer) {
	var keyLog bytes.Buffer
	s := newSetup(tls.VersionTLS13, false)
	s.client.KeyLogWriter = &keyLog
	p, state := s.handshake(t, task)
	if state.CipherSuite != tls.TLS_AES_128_GCM_SHA256 {
		p.conn.Close()
		t.Skip("without AES in hardware, crypto/tls picks a cipher that the standard library does not export")
	}
	secret, err := hex.DecodeString(regexp.MustCompile(`CLIENT_TRAFFIC_SECRET_0 \w+ (\w+)`).FindStringSubmatch(keyLog.String())[1])
	require.NoError(t, err)
	return p, &sealer{t: t, secret: secret}
}

func (s *sealer) expand(label string, size byte) []byte {
	label = "tls13 " + label
	key, err := hkdf.Expand(sha256.New, s.secret, string([]byte{0, size, byte(len(label))})+label+"\x00", int(size))
	require.NoError(s.t, err)
	return key
}

func (s *sealer) seal(content string, contentType byte) []byte {
	block, err := aes.NewCipher(s.expand("key", 16))
	require.NoError(s.t, err)
	aead, err := cipher.NewGCM(block)
	require.NoError(s.t, err)
	nonce := s.expand("iv", 12)
	binary.BigEndian.PutUint64(nonce[4:], binary.BigEndian.Uint64(nonce[4:])^s.sequence)
	s.sequence++
	header := []byte{23, 3, 3, 0, byte(len(content) + 1 + aead.Overhead())}
	return aead.Seal(slices.Clone(header), nonce, append([]byte(content), contentType), header)
}

// updateThen returns a key update that asks for an answer, and text under the new key.
func (s *sealer) updateThen(text string) []byte {
	update := s.seal("\x18\x00\x00\x01\x01", 22)
	s.secret, s.sequence = s.expand("traffic upd", 32), 0
	return append(update, s.seal(text, 23)...)
}

func TestKeyUpdateDuringABlockedWrite(t *testing.T) {
	data := noise(1 << 20)
	contract.Run(t, func(t *testing.T, task *core.Task) {
		p, client := connectWithSealer(t, task)
		want := append(clog(t, task, p.conn), data...)
		writer := core.Spawn(task, p.conn.Write(data))
		_, _ = p.raw.Write(client.updateThen("still reading\n")) //percore:ok the peer is the standard library's, and needs no core
		line, err := p.conn.ReadUntil('\n', 100).Await(task)
		require.NoError(t, err)
		assert.Equal(t, "still reading\n", string(line))
		require.False(t, writer.Finished())

		peer := p.expect(task, want)
		_, err = writer.Join().Await(task)
		require.NoError(t, err)
		require.NoError(t, p.conn.Close())
		join(t, task, peer)
	})
}

func TestKeyUpdateIsAnsweredWithNoWriter(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		p, client := connectWithSealer(t, task)
		defer p.conn.Close()
		for _, b := range client.updateThen("x") { // split at every offset
			_, _ = p.raw.Write([]byte{b}) //percore:ok the peer is the standard library's, and needs no core
			_, _ = impatiently(task, p.conn.ReadFull(make([]byte, 2)))
		}
		_, err := p.conn.Peek(1).Await(task)
		require.NoError(t, err)
		const answerLen = 5 + 5 + 1 + 16
		join(t, task, aside(task, func() error { _, err := io.ReadFull(p.raw, make([]byte, answerLen)); return err }))
	})
}

func TestUnreadAnswersAreBounded(t *testing.T) {
	contract.Run(t, func(t *testing.T, task *core.Task) {
		p, client := connectWithSealer(t, task)
		defer p.conn.Reset() //nolint:errcheck // as with Close
		clog(t, task, p.conn)
		require.NoError(t, p.conn.SetWriteBuffer(1)) // late acknowledgements must not make room
		for range 100 {
			var burst []byte
			for range 100 {
				burst = append(burst, client.updateThen("x")...)
			}
			_, _ = p.raw.Write(burst) //percore:ok the peer is the standard library's, and needs no core
			if _, err := p.conn.ReadFull(make([]byte, 100)).Await(task); err != nil {
				assert.ErrorContains(t, err, "does not read the answers")
				return
			}
		}
		t.Error("10,000 answers were queued")
	})
}
