package cluster

import (
	"cmp"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

const (
	sshdConfigFile = "/etc/ssh/sshd_config"
	hostKeyFile    = "/etc/ssh/ssh_host_ed25519_key"

	// clientConfig has Debian's settings, whatever the machine's own are.
	clientConfig = "Host *\n  SendEnv LANG LC_*\n  HashKnownHosts yes\n  GSSAPIAuthentication yes\n"
)

// setUpSSH starts every sshd, and lets the user log in from any host to any.
func (c *Cluster) setUpSSH() error {
	err := c.each(func(h *Host) error {
		private, public, err := newKey()
		h.HostKey = public
		return errors.Join(err,
			h.write(hostKeyFile, private, 0o600),
			h.write("/etc/ssh/ssh_config", clientConfig, 0o644),
			h.write("/run/sshd/.keep", "", 0o644),
			h.startSSHD(c.config.SSHDConfig))
	})
	if err != nil {
		return err
	}
	var known strings.Builder
	port := strconv.Itoa(c.sshPort())
	for _, h := range c.All() {
		name, addr := knownhosts.Normalize(h.Name+":"+port), knownhosts.Normalize("["+h.Addr.String()+"]:"+port)
		fmt.Fprintf(&known, "%s,%s %s\n", name, addr, h.HostKey)
	}
	private, public, err := newKey()
	if err != nil {
		return err
	}
	return c.each(func(h *Host) error {
		if h != c.Head && !c.config.PrivateHomes {
			return nil
		}
		err := errors.Join(
			h.write(".ssh/id_ed25519", private, 0o600),
			h.write(".ssh/id_ed25519.pub", public+"\n", 0o644),
			h.write(".ssh/authorized_keys", public+"\n", 0o600))
		if err != nil || c.config.UnknownHostKeys {
			return err
		}
		return h.write(".ssh/known_hosts", known.String(), 0o644)
	})
}

func (c *Cluster) sshPort() int  { return cmp.Or(c.config.SSHPort, 22) }
func (c *Cluster) shell() string { return cmp.Or(c.config.Shell, "/bin/bash") }

func newKey() (private, public string, err error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", "", err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return "", "", err
	}
	pub, err := ssh.NewPublicKey(key.Public())
	if err != nil {
		return "", "", err
	}
	return string(pem.EncodeToMemory(block)), strings.TrimSpace(string(ssh.MarshalAuthorizedKey(pub))), nil
}

// StartSSHD starts the host's sshd again, with these lines of sshd_config in
// force above the cluster's. A Port line replaces the usual port; a HostKey
// line adds a key.
func (h *Host) StartSSHD(lines ...string) {
	h.c.t.Helper()
	h.StopSSHD()
	h.c.check(h.startSSHD(strings.Join(append(lines, h.c.config.SSHDConfig), "\n")))
}

// StopSSHD makes the host refuse new logins. Open sessions go on.
func (h *Host) StopSSHD() {
	_ = h.sshd.cmd.Process.Kill()
	<-h.sshd.exited
}

// SSHDLog returns what the host's sshd has logged since it last started.
func (h *Host) SSHDLog() string { return h.sshd.Stderr() }

func (h *Host) startSSHD(overrides string) error {
	// sshd keeps the first value that it reads, and a Match block ends with the
	// file that it is in.
	config := "Include " + sshdConfigFile + ".test\nHostKey " + hostKeyFile +
		"\nPidFile none\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
	if !strings.Contains("\n"+overrides, "\nPort ") {
		config += fmt.Sprintln("Port", h.c.sshPort())
	}
	if !h.c.config.StockKeyExchange {
		config += "KexAlgorithms curve25519-sha256\n"
	}
	if raceBuild() {
		config += fmt.Sprintf("SetEnv %q\n", "GORACE="+raceOptions)
	}
	err := errors.Join(h.write(sshdConfigFile, config, 0o644), h.write(sshdConfigFile+".test", overrides+"\n", 0o644))
	if err != nil {
		return err
	}
	sshd, err := h.start(Cmd{Args: []string{lookPath("sshd", rootPath), "-D", "-e"}, User: "root"})
	if err != nil {
		return err
	}
	h.sshd = sshd
	return sshd.await("Server listening", 1)
}
