package proxy

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// load reads the chain and its key. The certificate that the key belongs to goes
// first, wherever the file has it. It blocks, so it must not run on a core.
func (c Certificate) load() (tls.Certificate, error) {
	if c.CertFile == "" {
		return tls.Certificate{}, errors.New("needs a cert_file")
	}
	keyFile := cmp.Or(c.KeyFile, c.CertFile)
	certs, err := readCertificates(c.CertFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := readKey(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	var firstErr error
	for i, cert := range certs {
		pair, err := tls.X509KeyPair(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw}), key)
		if err == nil {
			pair.Certificate = chainFrom(certs, i)
			return pair, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return tls.Certificate{}, fmt.Errorf("%q with %q: %w", c.CertFile, keyFile, firstErr)
}

// chainFrom returns all of certs, starting with certs[leaf], each followed by
// its issuer. Where none is there, the order of the file decides.
func chainFrom(certs []*x509.Certificate, leaf int) (chain [][]byte) {
	rest := slices.Clone(certs)
	for next := leaf; len(rest) > 0; {
		cert := rest[next]
		chain = append(chain, cert.Raw)
		rest = slices.Delete(rest, next, next+1)
		next = max(0, slices.IndexFunc(rest, func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, cert.RawIssuer) }))
	}
	return chain
}

func readCertificates(path string) ([]*x509.Certificate, error) {
	blocks, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	var certs []*x509.Certificate
	for _, b := range blocks {
		switch b.Type {
		case "CERTIFICATE":
			cert, err := x509.ParseCertificate(b.Bytes)
			if err != nil && strings.Contains(err.Error(), "negative serial number") {
				cert = &x509.Certificate{Raw: b.Bytes} // old authorities have one, and clients accept it
			} else if err != nil {
				return nil, fmt.Errorf("%s:%d: the certificate is damaged: %w", path, b.line, err)
			}
			certs = append(certs, cert)
		case "PKCS7", "TRUSTED CERTIFICATE", "X509 CERTIFICATE":
			return nil, fmt.Errorf("%s:%d: a %s block cannot be served; convert it to CERTIFICATE blocks with openssl", path, b.line, b.Type)
		}
	}
	if len(certs) == 0 {
		return nil, fmt.Errorf("%s: holds no certificate, but a block of type %s; are cert_file and key_file switched?", path, blocks[0].Type)
	}
	return certs, nil
}

// readKey returns the first private key in the file, as clean PEM.
func readKey(path string) ([]byte, error) {
	blocks, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	for _, b := range blocks {
		if b.encrypted {
			return nil, fmt.Errorf("%s:%d: the key is encrypted; remove its passphrase with openssl pkey", path, b.line)
		}
		if strings.HasSuffix(b.Type, "PRIVATE KEY") {
			return pem.EncodeToMemory(&b.Block), nil
		}
	}
	return nil, fmt.Errorf("%s: holds no private key; key_file must name the file that does", path)
}

type pemBlock struct {
	pem.Block
	line      int
	encrypted bool
}

var (
	// The later forms are what is left of a boundary that was cut or retyped.
	pemBoundary = regexp.MustCompile(`-----(BEGIN|END) ([A-Z0-9 ]+)-----|\n-{1,5}$|-----B[A-Z ]*-*\s*$|BEGIN CERTIFICATE`)
	pemComment  = regexp.MustCompile(`(?m)^[ \t]*#.*`)
	pemHeader   = regexp.MustCompile(`(?m)^.*:.*`)
	lineEnds    = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// readPEM returns every block of a file, and at least one. [pem.Decode] would
// pass over a block that is damaged or does not start a line, and so cut a chain.
func readPEM(path string) ([]pemBlock, error) {
	data, err := readSmallFile(path)
	if err != nil {
		return nil, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	text := pemComment.ReplaceAllString(lineEnds.Replace(string(data)), "")
	var blocks []pemBlock
	for line := 1; ; {
		before, word, kind, rest := cutBoundary(text)
		line += strings.Count(before, "\n")
		switch {
		case before == text && blocks == nil:
			return nil, fmt.Errorf("%s: is not a PEM file: it has no -----BEGIN line", path)
		case before == text:
			return blocks, nil
		case word != "BEGIN":
			return nil, fmt.Errorf("%s:%d: a block's -----BEGIN line is damaged or missing", path, line)
		}
		body, word, endKind, rest := cutBoundary(rest)
		if word != "END" || endKind != kind {
			return nil, fmt.Errorf("%s:%d: the %s block is cut short: it has no -----END line", path, line, kind)
		}
		encoded := strings.Join(strings.Fields(pemHeader.ReplaceAllString(body, "")), "")
		der, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: the %s block is damaged: %w", path, line, kind, err)
		}
		encrypted := kind == "ENCRYPTED PRIVATE KEY" || strings.Contains(body, "4,ENCRYPTED")
		blocks = append(blocks, pemBlock{pem.Block{Type: kind, Bytes: der}, line, encrypted})
		line += strings.Count(body, "\n")
		text = rest
	}
}

// cutBoundary cuts text around its first boundary. The word is BEGIN or END, or
// empty if the boundary is damaged. If there is none, before is all of text.
func cutBoundary(text string) (before, word, kind, after string) {
	at := pemBoundary.FindStringSubmatchIndex(text)
	switch {
	case at == nil:
		return text, "", "", ""
	case at[2] < 0:
		return text[:at[0]], "", "", text[at[1]:]
	}
	return text[:at[0]], text[at[2]:at[3]], text[at[4]:at[5]], text[at[1]:]
}
