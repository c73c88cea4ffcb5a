package proxy

import (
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
// ${NAME} in a value comes from the environment.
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
	if file.Version > configVersion {
		doc.Reset() // another version's keys are not mistakes
		doc.Report("version", fmt.Sprintf("this percore reads version %d, not %d; a later version needs a later percore", configVersion, file.Version))
	}
	if err := doc.Err(); err != nil {
		return Config{}, err
	}
	file.Config = file.tidied()
	v := newChecker(doc.Report, doc.Full)
	// Checked first, since a word such as "syslog" does not look wrong in a path.
	v.at("access_log").logOutput(file.AccessLog)
	if word := strings.ToLower(file.AccessLog.Output); !doc.Has("access_log.output") && (word == "json" || word == "text") {
		doc.Report("access_log", fmt.Sprintf("%s could be a format or a file; write {output: stdout, format: %[1]s} or ./%[1]s", word))
	}
	file.resolvePaths(dir)
	v.config(file.Config)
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
	pool := func(p *Pool) {
		file(&p.UpstreamTLS.CAFile)
		file(&p.UpstreamTLS.CertFile)
		file(&p.UpstreamTLS.KeyFile)
		for i := range p.Upstreams {
			socket(&p.Upstreams[i].Address)
		}
	}
	socket(&c.Admin.Address)
	if !strings.HasPrefix(c.Handover, "@") && notAPath(c.Handover) == nil {
		file(&c.Handover)
	}
	if c.AccessLog.isFile() {
		file(&c.AccessLog.Output)
	}
	for i := range c.Listeners {
		l := &c.Listeners[i]
		socket(&l.Address)
		pool(&l.Pool)
		for j := range l.Routes {
			pool(&l.Routes[j].Pool)
		}
		file(&l.TLS.ClientCAFile)
		for j := range l.Certificates {
			file(&l.Certificates[j].CertFile)
			file(&l.Certificates[j].KeyFile)
		}
	}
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
