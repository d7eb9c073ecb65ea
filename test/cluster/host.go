package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// uids holds each account's user and group number.
var uids = map[string]int{"root": 0, User: 2000, OtherUser: 2001}

// A Host is one machine of a cluster.
type Host struct {
	Name    string
	Addr    netip.Addr // on the first network, which its name resolves to
	IBAddr  netip.Addr // on InfiniBand, which an untidy cluster's workers have
	HostKey string     // sshd's public key, as "ssh-ed25519 AAAA..."

	c       *Cluster
	number  int // the last part of its addresses
	init    *os.Process
	ended   chan struct{} // closed once init, and so every process, has gone
	bridges []string      // the networks that it is on
	sshd    *Process
}

// Path returns the name under which the calling program finds one of the
// host's files. A relative name starts at [Home].
func (h *Host) Path(name string) string {
	return fmt.Sprintf("/proc/%d/root%s", h.init.Pid, absolute(name))
}

func absolute(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(Home, name)
}

// WriteFile makes a file and its directories. Under [Home] they belong to
// [User], elsewhere to root. Only /etc, /home, /root, /run, /srv, /tmp,
// /usr/local/bin, /var/log and /var/tmp are the cluster's own to write in.
func (h *Host) WriteFile(name, content string, mode fs.FileMode) {
	h.c.t.Helper()
	h.c.check(h.write(name, content, mode))
}

// ReadFile returns the content of one of the host's files.
func (h *Host) ReadFile(name string) string {
	h.c.t.Helper()
	data, err := os.ReadFile(h.Path(name))
	h.c.check(err)
	return string(data)
}

// Exists reports whether the host has such a file.
func (h *Host) Exists(name string) bool {
	_, err := os.Lstat(h.Path(name))
	return err == nil
}

func (h *Host) write(name, content string, mode fs.FileMode) error {
	name = absolute(name)
	// From inside, since a symbolic link under Path leads to the machine's files.
	return h.Do(func() error {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		if err := writeFile(name, []byte(content), mode); err != nil {
			return err
		}
		for ; strings.HasPrefix(name, Home+"/"); name = filepath.Dir(name) {
			if err := os.Chown(name, uids[User], uids[User]); err != nil {
				return err
			}
		}
		return nil
	})
}

func writeFile(name string, data []byte, mode fs.FileMode) error {
	// A child forked meanwhile would hold the file open, and running it would
	// fail with ETXTBSY (go.dev/issue/22315).
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return errors.Join(os.WriteFile(name, data, mode), os.Chmod(name, mode))
}

// writeEtc gives the host its accounts and its idea of the other hosts.
func (h *Host) writeEtc() error {
	passwd, err := os.ReadFile("/etc/passwd")
	if err != nil {
		return err
	}
	group, err := os.ReadFile("/etc/group")
	if err != nil {
		return err
	}
	shell := h.c.shell()
	// The first match wins, so these go before the machine's own accounts.
	for _, name := range []string{User, OtherUser} {
		passwd = append(fmt.Appendf(nil, "%s:*:%d:%[2]d::%s:%s\n", name, uids[name], h.c.homeOf(name), shell), passwd...)
		group = append(fmt.Appendf(nil, "%s:*:%d:\n", name, uids[name]), group...)
	}
	hosts := []byte("127.0.0.1 localhost\n::1 localhost\n")
	for _, peer := range h.c.All() {
		hosts = fmt.Appendf(hosts, "%s %s\n", peer.Addr, peer.Name)
	}
	files := map[string]string{
		"/etc/passwd":        string(passwd),
		"/etc/group":         string(group),
		"/etc/hosts":         string(hosts),
		"/etc/hostname":      h.Name + "\n",
		"/etc/machine-id":    fmt.Sprintf("%032x\n", h.init.Pid),
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
		"/etc/resolv.conf":   "",
	}
	return h.Do(func() error {
		var errs []error
		for name, content := range files {
			// Some are symbolic links into /run.
			errs = append(errs, os.RemoveAll(name), writeFile(name, []byte(content), 0o644))
		}
		if !h.c.config.SystemMPI {
			errs = append(errs, os.RemoveAll("/etc/alternatives/mpirun"), os.RemoveAll("/etc/alternatives/mpiexec"))
		}
		return errors.Join(errs...)
	})
}

// Crash kills every process of the host at once. Its peers see their
// connections close, and then no answer.
func (h *Host) Crash() {
	h.c.t.Helper()
	h.c.check(h.init.Kill())
	<-h.ended
}

// Crashed reports whether the host has gone.
func (h *Host) Crashed() bool { return closed(h.ended) }

// Hide makes one of the machine's programs, such as /usr/bin/ssh, unusable on
// this host: it is no longer found on PATH.
func (h *Host) Hide(program string) {
	h.c.t.Helper()
	h.Root(`mount --bind /dev/null "$1"`, program)
}

// MountTmpfs puts an empty file system, which all may write, on dir. The
// options are mount's, such as "size=64k" or "noexec".
func (h *Host) MountTmpfs(dir, options string) {
	h.c.t.Helper()
	h.Root(`mkdir -p "$1" && mount -t tmpfs -o "$2" tmpfs "$1"`, absolute(dir), options)
}
