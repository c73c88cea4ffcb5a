package proxy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
)

// Preflight is [Config.Validate], and then reports what would keep c from
// starting on this machine: a backend that the kernel refuses, an address or a
// zone that the machine lacks, and a socket or log that cannot be created.
//
// It creates no file and does not take the listeners' ports, so it is safe
// beside a running proxy, and cannot tell whether those ports may be bound.
func (c Config) Preflight() error {
	if err := c.Validate(); err != nil {
		return err
	}
	c = c.tidied()
	return collect(func(v checker) {
		v.at("backend").try(tryBackend(c.Backend))
		if c.Admin.Address != "" {
			v.at("admin.address").try(tryAddress(c.Admin.Address))
		}
		if c.Handover != "" {
			v.at("handover").try(trySocketFile(c.Handover))
		}
		if c.AccessLog.isFile() {
			v.at("access_log.output").try(tryLog(c.AccessLog.Output))
		}
		for i, l := range c.Listeners {
			v := v.item("listeners", i)
			v.at("address").try(tryAddress(l.Address))
			v.zones(l.Pool)
			for j, r := range l.Routes {
				v.item("routes", j).zones(r.Pool)
			}
		}
	})
}

func (v checker) zones(p Pool) {
	for i, u := range p.Upstreams {
		e := u.endpoint()
		v.item("upstreams", i).at("address").try(tryZone(e))
	}
}

func tryBackend(backend core.Backend) error {
	rt, err := core.Start(core.Config{Backend: backend, Cores: 1})
	if err != nil {
		return err
	}
	return rt.Shutdown(context.Background())
}

func tryZone(e endpoint) error {
	ip := e.ip()
	if ip.Zone() == "" {
		if ip.Is6() && ip.IsLinkLocalUnicast() {
			return fmt.Errorf("%s is link-local, and needs a zone, as in [%[1]s%%eth0]:%d", ip, e.port)
		}
		return nil
	}
	_, err := net.InterfaceByName(ip.Zone())
	if index, notNumber := strconv.Atoi(ip.Zone()); notNumber == nil {
		_, err = net.InterfaceByIndex(index)
	}
	if err != nil {
		return fmt.Errorf("the zone %q: %w", ip.Zone(), err)
	}
	return nil
}

// tryAddress reports why nothing could listen on address, which is valid.
func tryAddress(address string) error {
	e, _ := parseEndpoint(address)
	if e.path != "" {
		return trySocketFile(e.path)
	}
	if err := tryZone(e); err != nil || e.wildcard() {
		return err
	}
	e.port = 0
	ln, err := net.Listen(e.dialArgs())
	if err != nil {
		return fmt.Errorf("cannot listen on %q: %w", address, errors.Unwrap(err))
	}
	return ln.Close()
}

func trySocketFile(path string) error {
	if path[0] == '@' {
		return nil
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%q exists, and is not a socket", path)
	}
	return tryDirectoryOf(path)
}

// tryLog does not open the log: a FIFO's reader would see that as a writer come and gone.
func tryLog(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return tryNewLog(path)
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%q is a directory", path)
	case info.Mode().Type() == fs.ModeSocket:
		return fmt.Errorf("%q is a socket; want stdout, stderr or a file", path)
	}
	if err := unix.Access(path, unix.W_OK); err != nil {
		return fmt.Errorf("cannot write to %q: %w", path, err)
	}
	return nil
}

// tryNewLog follows a dangling link, since the file would be created at its end.
func tryNewLog(path string) error {
	target, err := os.Readlink(path)
	if err != nil {
		return tryDirectoryOf(path)
	}
	if !filepath.IsAbs(target) {
		dir, _ := filepath.Split(path)
		target = dir + target
	}
	return tryLog(target)
}

func tryDirectoryOf(path string) error {
	dir := filepath.Dir(path)
	if err := unix.Access(dir+"/", unix.W_OK|unix.X_OK); err != nil {
		return fmt.Errorf("cannot create a file in the directory %q: %w", dir, err)
	}
	return nil
}
