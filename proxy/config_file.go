package proxy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/percore/percore/proxy/internal/strictyaml"
)

const (
	configVersion = 1
	maxFileMiB    = 1
)

// LoadConfig reads a YAML config file of at most 1 MiB and checks it as
// [Config.Validate] does. Relative paths in it are taken from the file's
// directory and returned absolute; what the file leaves out stays zero.
// The error gives each problem on a line: "file:line: key: cause".
func LoadConfig(path string) (Config, error) {
	data, err := readSmallFile(path)
	if err != nil {
		return Config{}, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return Config{}, err
	}
	var file struct {
		Version int `config:"version"`
		Config
	}
	doc := strictyaml.Decode(path, data, &file)
	if file.Version < 0 || file.Version > configVersion {
		doc.Reset() // another version's keys are not mistakes
		doc.Report("version", fmt.Sprintf("this percore reads version %d, not %d; a later version needs a later percore", configVersion, file.Version))
	}
	if err := doc.Err(); err != nil {
		return Config{}, err
	}
	// Checked first, since a word such as "off" no longer looks wrong as a path.
	checker{path: "access_log", report: doc.Report}.logOutput(file.AccessLog)
	file.resolvePaths(dir)
	file.check(doc.Report)
	if err := doc.Err(); err != nil {
		return Config{}, err
	}
	return file.Config, nil
}

// resolvePaths makes every relative path in c start from dir.
func (c *Config) resolvePaths(dir string) {
	file := func(path *string) {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(dir, *path)
		}
	}
	socket := func(address *string) {
		if path, ok := strings.CutPrefix(*address, unixPrefix); ok && !strings.HasPrefix(path, "@") {
			file(&path)
			*address = unixPrefix + path
		}
	}
	pool := func(p Pool) {
		for i := range p.Upstreams {
			socket(&p.Upstreams[i].Address)
		}
	}
	socket(&c.Admin.Address)
	if !c.AccessLog.isStream() {
		file(&c.AccessLog.Output)
	}
	for i := range c.Listeners {
		l := &c.Listeners[i]
		socket(&l.Address)
		pool(l.Pool)
		for _, r := range l.Routes {
			pool(r.Pool)
		}
		for j := range l.Certificates {
			file(&l.Certificates[j].CertFile)
			file(&l.Certificates[j].KeyFile)
		}
	}
}

// load reads the pair and checks that the key belongs to the certificate.
// It blocks, so it must not run on a core.
func (c Certificate) load() (tls.Certificate, error) {
	if c.CertFile == "" || c.KeyFile == "" {
		return tls.Certificate{}, errors.New("needs both cert_file and key_file")
	}
	cert, err := readSmallFile(c.CertFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := readSmallFile(c.KeyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("%q with %q: %w", c.CertFile, c.KeyFile, err)
	}
	return pair, nil
}

func readSmallFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileMiB<<20+1))
	if len(data) > maxFileMiB<<20 {
		return nil, fmt.Errorf("%s: the file is larger than the limit of %d MiB", path, maxFileMiB)
	}
	return data, err
}
