package e2e

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestSSHNewHostKeyIsRecordedForSSHToo(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, SSHPort: 2222})
	for _, client := range sshClients {
		c.Head.WriteFile(".ssh/known_hosts", "elsewhere "+c.Head.HostKey+"\r\n# no newline", 0o644)
		for range 2 {
			wantRanks(t, sshHostname(c, "a,b", "--ssh-client", client, "-p", "2222").Want(0), "a", "b")
		}
		wantEqual(t, client+": hashed lines", strings.Count(c.Head.ReadFile(".ssh/known_hosts"), "\n|1|"), 2)
		c.Head.Run("ssh", "-oStrictHostKeyChecking=yes", "-p2222", "b", "true").Want(0)
	}
}

func TestSSHHostKeyPolicy(t *testing.T) {
	c := newCluster(t, "a")
	right, wrong := "a "+c.Host("a").HostKey+"\n", "a "+c.Head.HostKey+"\n"
	for _, row := range []struct{ config, known, refusal string }{
		{"", "# note\n" + wrong, "key has changed from the one at " + cluster.Home + "/.ssh/known_hosts:2"},
		{"", "old 1024 35 1234567890\n", ""},
		{"", "A " + c.Head.HostKey + "\n", "key has changed"},
		{"", "not a key\n" + wrong + right, ""},
		{"", "@revoked " + right, "revoked"},
		{"StrictHostKeyChecking no", wrong, ""},
		{"StrictHostKeyChecking yes", "", "known_hosts"},
		{"StrictHostKeyChecking yes\nHostKeyAlias pool", "pool " + c.Host("a").HostKey + "\n", ""},
		{"UserKnownHostsFile /dev/null", wrong, ""},
	} {
		c.Head.WriteFile(".ssh/config", row.config, 0o600)
		c.Head.WriteFile(".ssh/known_hosts", row.known, 0o644)
		for _, client := range sshClients {
			if row.refusal == "" {
				sshHostname(c, "a", "--ssh-client", client).Want(0)
			} else {
				sshFailsAtOnce(c, "a", "--ssh-client", client).WantStderr(row.refusal)
			}
		}
		if row.refusal != "" {
			wantEqual(t, "known_hosts after a refusal", c.Head.ReadFile(".ssh/known_hosts"), row.known)
		}
	}
}

func TestSSHHostWithSeveralKeysShowsTheKnownOne(t *testing.T) {
	c := newCluster(t, "a")
	c.Host("a").Root(`cd /etc/ssh; for kind in ecdsa rsa; do ssh-keygen -q -t $kind -N '' -f $kind; done`)
	c.Host("a").StartSSHD("HostKey /etc/ssh/ecdsa", "HostKey /etc/ssh/rsa")
	for _, file := range []string{"ecdsa", "rsa"} {
		c.Head.WriteFile(".ssh/known_hosts", "a "+c.Host("a").ReadFile("/etc/ssh/"+file+".pub"), 0o644)
		sshHostname(c, "a", "--ssh-client", "builtin").Want(0)
	}
}

func TestSSHHostCertificate(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.Sh(`ssh-keygen -q -t ecdsa -N '' -f ca; echo "@cert-authority * $(cat ca.pub)" >.ssh/known_hosts`)
	for _, h := range c.Workers { // both are certified as a
		h.WriteFile("/etc/ssh/host.pub", h.HostKey, 0o644)
		h.Root(`cp "$1/ca" /run/ca; ssh-keygen -q -s /run/ca -h -I host -n a /etc/ssh/host.pub`, cluster.Home)
		h.StartSSHD("HostCertificate /etc/ssh/host-cert.pub")
	}
	c.Head.WriteFile(".ssh/config", "StrictHostKeyChecking yes", 0o600)
	wantRanks(t, sshHostname(c, "a", "--ssh-client", "builtin").Want(0), "a")
	sshFailsAtOnce(c, "b").WantStderr("known_hosts")
}
