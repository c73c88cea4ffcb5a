package proxy

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

// A pemChain is a leaf, two intermediates, and the leaf's key.
type pemChain struct {
	der                     [][]byte
	leaf, lower, upper, key string
}

func newPEMChain(t *testing.T) (c pemChain) {
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	issuer := &x509.Certificate{Subject: pkix.Name{CommonName: "root"}}
	_, signer, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	for _, name := range []string{"upper", "lower", "leaf"} {
		public, private, err := ed25519.GenerateKey(nil)
		require.NoError(t, err)
		template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
		der, err := x509.CreateCertificate(rand.Reader, template, issuer, public, signer)
		require.NoError(t, err)
		c.der = append([][]byte{der}, c.der...)
		issuer, signer = template, private
	}
	key, err := x509.MarshalPKCS8PrivateKey(signer)
	require.NoError(t, err)
	c.key = encode("PRIVATE KEY", key)
	c.leaf, c.lower, c.upper = encode("CERTIFICATE", c.der[0]), encode("CERTIFICATE", c.der[1]), encode("CERTIFICATE", c.der[2])
	return c
}

// loadChain loads certs and key as the files a.crt and a.key. An empty key has no file.
func loadChain(t *testing.T, dir, certs, key string) ([][]byte, error) {
	c := Certificate{CertFile: filepath.Join(dir, "a.crt")}
	require.NoError(t, os.WriteFile(c.CertFile, []byte(certs), 0o600))
	if key != "" {
		c.KeyFile = filepath.Join(dir, "a.key")
		require.NoError(t, os.WriteFile(c.KeyFile, []byte(key), 0o600))
	}
	pair, err := c.load()
	return pair.Certificate, err
}

func TestAChainIsServedWholeHoweverItIsSaved(t *testing.T) {
	c, dir := newPEMChain(t), t.TempDir()
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	for name, save := range map[string]func(string) string{
		"clean":    func(s string) string { return s },
		"BOM":      func(s string) string { return "\ufeff" + s },
		"CRLF":     strings.NewReplacer("\n", "\r\n").Replace,
		"CR":       strings.NewReplacer("\n", "\r").Replace,
		"joined":   strings.TrimSpace,
		"indented": strings.NewReplacer("\n", "\n  ").Replace,
		"one line": strings.NewReplacer("\n", " ").Replace,
		"annotated": func(s string) string {
			return "subject: caf\xe9\n--------\n# -----BEGIN CERTIFICATE-----\n" + s + "\n-----\n"
		},
	} {
		leaf, lower, upper, key := save(c.leaf), save(c.lower), save(c.upper), save(c.key)
		for i, files := range [][2]string{
			{leaf + lower + upper, key}, {upper + lower + leaf, key}, {leaf + upper + lower, key}, {key + leaf + lower + upper, ""},
		} {
			got, err := loadChain(t, dir, files[0], files[1])
			require.NoError(t, err, "%s %d", name, i)
			assert.Equal(t, c.der, got, "%s %d", name, i)
		}
	}
	wide, err := utf16.String(c.leaf + c.lower + c.upper + c.key)
	require.NoError(t, err)
	got, err := loadChain(t, dir, wide, "")
	require.NoError(t, err)
	assert.Equal(t, c.der, got)
}

func TestAChainCutAnywhereInABlockIsRefused(t *testing.T) {
	c, dir := newPEMChain(t), t.TempDir()
	for cut := 1; cut < len(c.lower)-1; cut++ {
		_, err := loadChain(t, dir, c.leaf+c.lower[:cut], c.key)
		require.ErrorContains(t, err, "a.crt:", "cut at %d", cut)
	}
}

func TestUnusableCertificatesAreRefused(t *testing.T) {
	c, dir := newPEMChain(t), t.TempDir()
	lines := strings.SplitAfter(c.lower, "\n")
	for _, tc := range []struct{ certs, key, cause string }{
		{c.leaf, newPEMChain(t).key, "does not match"},
		{c.key, c.leaf, "switched"},
		{c.leaf, "", "a.crt: holds no private key"},
		{string(c.der[0]), c.key, "a.crt: is not a PEM file"},
		{c.leaf, strings.ReplaceAll(c.key, "PRIVATE", "ENCRYPTED PRIVATE"), "a.key:1: the key is encrypted"},
		{c.leaf, c.key[:50], "a.key:1: the PRIVATE KEY block is cut short"},
		{c.lower[:100] + "\n" + c.leaf, c.key, "a.crt:1: the CERTIFICATE block is cut short"},
		{c.leaf + c.lower[1:] + c.upper, c.key, "BEGIN line is damaged"},
		{c.leaf + strings.Join(lines[1:], ""), c.key, "BEGIN line is damaged or missing"},
		{c.leaf + strings.Replace(c.lower, lines[2], "", 1), c.key, "certificate is damaged"},
		{c.leaf + strings.Replace(c.lower, lines[2], "*"+lines[2], 1), c.key, "block is damaged"},
		{c.leaf + strings.ReplaceAll(c.lower, "CERTIFICATE", "PKCS7"), c.key, "cannot be served"},
	} {
		_, err := loadChain(t, dir, tc.certs, tc.key)
		assert.ErrorContains(t, err, tc.cause)
	}
	_, err := loadConfigText(t, dir, minimalConfig+"  certificates:\n  - absent.pem")
	assert.ErrorContains(t, err, "c.yaml:5: listeners[0].certificates[0]: ")
	assert.ErrorContains(t, err, "absent.pem: no such file")
}
