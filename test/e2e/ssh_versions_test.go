package e2e

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// RHEL 9.1 and later set RequiredRSASize 2048 for everybody.
func TestSSHRequiredRSASize(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.WriteFile(".ssh/config", "RequiredRSASize 2048\n", 0o600)
	c.Gorun("--verbose", "-H", "a", "true").Want(0).WantStderr("built-in ssh")

	c.Head.Sh(`ssh-keygen -q -t rsa -b 1024 -N '' -f small; cp small.pub .ssh/authorized_keys`)
	sshFailsAtOnce(c, "a", "-i", "small").WantStderr("small, which has 1024 bits")

	c.Host("a").Root(`ssh-keygen -q -t rsa -b 1024 -N '' -f /etc/ssh/small`)
	c.Host("a").StartSSHD("HostKey /etc/ssh/small", "HostKeyAlgorithms rsa-sha2-256")
	for _, client := range sshClients {
		sshFailsAtOnce(c, "a", "--ssh-client", client).WantStderr("RSA key is too short", "RequiredRSASize")
	}
}

// oldSSH stands in for OpenSSH 6.6, which no package here has. It refuses what
// that version lacks, in its words.
const oldSSH = `#!/bin/sh
for word; do
	case $word in
	-G) echo 'unknown option -- G' >&2; echo 'usage: ssh [-1246AaCfgKkMNnqsTtVvXxYy]' >&2; exit 255 ;;
	*=accept-new) echo 'command-line line 0: unsupported option "accept-new".' >&2; exit 255 ;;
	esac
done
exec /usr/bin/ssh "$@"
`

func TestSSHTooOldToPrintItsSettings(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a"}, UnknownHostKeys: true})
	c.Head.WriteFile("/usr/local/bin/ssh", oldSSH, 0o755)
	c.Head.WriteFile(".ssh/config", "StrictHostKeyChecking yes\n", 0o600)
	sshFailsAtOnce(c, "a").WantStderr("does not trust")

	c.Head.WriteFile(".ssh/config", "Host gpu\n HostName a\n", 0o600)
	for range 2 {
		wantRanks(t, sshHostname(c, "gpu").Want(0), "a")
	}
	wantEqual(t, "keys on file", strings.Count(c.Head.ReadFile(".ssh/known_hosts"), "\n"), 1)

	c.Head.WriteFile(".ssh/known_hosts", "\na "+c.Head.HostKey+"\n", 0o644)
	sshFailsAtOnce(c, "gpu").WantStderr("has changed", "known_hosts:2")
}
