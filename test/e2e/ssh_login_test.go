package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// sshClients are the two ways in, which must behave alike.
var sshClients = []string{"builtin", "system"}

// sshHostname runs hostname on the hosts, one rank each.
func sshHostname(c *cluster.Cluster, hosts string, flags ...string) cluster.Result {
	return c.Gorun(append(flags, "-H", hosts, "hostname")...)
}

// sshFailsAtOnce expects a failed launch that a retrying gorun would not end
// within the harness's limit.
func sshFailsAtOnce(c *cluster.Cluster, hosts string, flags ...string) cluster.Result {
	return sshUnwrapped(sshHostname(c, hosts, append(flags, "--start-timeout", "3600")...).Want(1))
}

// sshUnwrapped undoes the folding of messages to the terminal's width.
func sshUnwrapped(r cluster.Result) cluster.Result {
	r.Stderr = strings.Join(strings.Fields(r.Stderr), " ")
	return r
}

func sshLogins(h *cluster.Host) int { return strings.Count(h.SSHDLog(), "Accepted ") }

func TestSSHWithNoSSHInstalled(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.Hide("/usr/bin/ssh")
	wantRanks(t, sshHostname(c, "a:2,b").Want(0), "a", "a", "b")
	wantEqual(t, "logins to a", sshLogins(c.Host("a")), 1)
	c.AssertClean()
}

func TestSSHPortUserAndKeyFlags(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, SSHPort: 2222})
	c.Host("b").StartSSHD("Port 2200", "AuthorizedKeysFile /etc/ssh/keys", "StrictModes no")
	c.Head.Sh(`ssh-keygen -q -t rsa -b 2048 -m PEM -N '' -f 'my key'; cp 'my key.pub' .ssh/authorized_keys`)
	c.Host("b").WriteFile("/etc/ssh/keys", c.Head.ReadFile("my key.pub"), 0o644)
	c.Head.WriteFile("hosts", "a\nother@b port=2200\n", 0o644)
	for _, client := range sshClients {
		r := c.Gorun("--ssh-client", client, "-p", "2222", "-i", "my key", "--hostfile", "hosts", "--wdir", "/", "/usr/bin/id", "-un")
		wantRanks(t, r.Want(0), "tester", "other")
	}
	sshHostname(c, "a", "-i", "no-such-key").Want(2).WantStderr("no-such-key")
}

func TestSSHAgentHoldsTheLockedKey(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.Sh(`cp .ssh/id_ed25519 unlocked; ssh-keygen -q -p -N passphrase -f .ssh/id_ed25519`)
	sshFailsAtOnce(c, "a").WantStderr("needs a passphrase", "ssh-add")

	for _, config := range []string{"", "IdentitiesOnly yes", "IdentityFile /none"} {
		c.Head.WriteFile(".ssh/config", config, 0o600)
		r := c.Head.Run("ssh-agent", "sh", "-c", "ssh-add -q unlocked && gorun --ssh-client builtin -H a hostname")
		wantRanks(t, r.Want(0), "a")
	}
	c.Head.WriteFile(".ssh/config", "IdentitiesOnly yes\nIdentityFile /none", 0o600)
	c.Head.Run("ssh-agent", "sh", "-c", "ssh-add -q unlocked && gorun -H a hostname").Want(1)
}

func TestSSHUserCertificate(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.Sh(`rm .ssh/authorized_keys; ssh-keygen -q -t ed25519 -N '' -f ca; ssh-keygen -q -s ca -I me -n tester .ssh/id_ed25519.pub`)
	c.Host("a").StartSSHD("TrustedUserCAKeys " + cluster.Home + "/ca.pub")
	wantRanks(t, sshHostname(c, "a", "--ssh-client", "builtin").Want(0), "a")

	c.Head.Sh(`mv .ssh/id_ed25519-cert.pub cert; echo 'CertificateFile ~/cert' >.ssh/config`)
	wantRanks(t, sshHostname(c, "a", "--ssh-client", "builtin").Want(0), "a")

	c.Head.Sh(`mv .ssh/id_ed25519 key; mv cert key-cert.pub; rm .ssh/config`)
	wantRanks(t, c.Head.Run("ssh-agent", "sh", "-c", "ssh-add -q key && gorun --ssh-client builtin -H a hostname").Want(0), "a")
}

func TestSSHNeverPrompts(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: cluster.Names(3), SSHDConfig: "PasswordAuthentication yes"})
	c.Head.Sh(`rm .ssh/authorized_keys; printf '#!/bin/sh\ntouch asked\n' >ask; chmod +x ask`)
	job := c.Head.Start(cluster.Cmd{
		Args: []string{"gorun", "--start-timeout", "3600", "-H", "n[1-3]", "hostname"},
		Env:  []string{"SSH_ASKPASS=" + cluster.Home + "/ask", "SSH_ASKPASS_REQUIRE=force"},
	})
	r := sshUnwrapped(job.Wait().Want(1)).WantStderr("n[1-3]", "logging in as tester", "id_ed25519")
	wantEqual(t, "times that the cause is given", strings.Count(r.Stderr, "no key was accepted"), 1)
	wantEqual(t, "a password was asked for", c.Head.Exists("asked"), false)
}

func TestSSHConfigAliases(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Host("b").StartSSHD("Port 2200")
	// The head's own name is an alias too, and so no longer means the head.
	c.Head.WriteFile(".ssh/config", "Host head\n HostName a\nHost gpu\n HostName b\n Port 2200\n RequestTTY force\n RemoteCommand tmux\n", 0o600)
	for _, client := range sshClients {
		wantRanks(t, sshHostname(c, "head,gpu,localhost", "--ssh-client", client).Want(0), "a", "b", "head")
	}
}

func TestSSHIsNotUsedForThisMachine(t *testing.T) {
	c := newCluster(t)
	c.Head.StopSSHD()
	r := c.Gorun("-H", "localhost,127.0.0.1,127.0.0.2,head,"+c.Head.Addr.String(), "printenv", "GROUP_RANK")
	wantRanks(t, r.Want(0), "0", "1", "2", "3", "4")
}

func TestSSHJumpHostSeesNoBurst(t *testing.T) {
	names := cluster.Names(12)
	c := newCluster(t, append(names, "gate", "inner")...)
	for _, name := range append(names, "inner") {
		c.Host(name).Firewall("ip saddr " + c.Head.Addr.String() + " drop")
	}
	c.Head.WriteFile(".ssh/config", "Host n1\n ProxyJump gate,tester@inner:22\nHost n*\n ProxyJump gate\n", 0o600)
	wantRanks(t, sshHostname(c, "n[2-12]").Want(0), names[1:]...)
	wantEqual(t, "logins to the jump host", sshLogins(c.Host("gate")), 1)
	wantRanks(t, sshHostname(c, "n1", "--ssh-client", "builtin").Want(0), "n1")

	wantRanks(t, sshHostname(c, "n[1-12]", "--ssh-client", "system").Want(0), names...)
	wantEqual(t, "the jump host dropped connections", strings.Contains(c.Host("gate").SSHDLog(), "MaxStartups"), false)
	c.AssertClean()

	c.Host("gate").StartSSHD("AllowTcpForwarding no")
	sshFailsAtOnce(c, "n2").WantStderr("the jump host forbids forwarding")
	c.Head.WriteFile(".ssh/config", "ProxyJump gate\nHost gate\n ProxyJump inner\n", 0o600)
	sshFailsAtOnce(c, "n2", "--ssh-client", "builtin").WantStderr("jump")
}

func TestSSHConfiguredAlgorithmsAreRespected(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a"}, StockKeyExchange: true, SSHDConfig: "LogLevel DEBUG1"})
	c.Head.WriteFile(".ssh/config", "Ciphers aes192-ctr\nMACs hmac-sha2-512\nKexAlgorithms ecdh-sha2-nistp256\n", 0o600)
	sshHostname(c, "a", "--ssh-client", "builtin").Want(0)
	for _, want := range []string{"cipher: aes192-ctr MAC: hmac-sha2-512", "algorithm: ecdh-sha2-nistp256"} {
		wantEqual(t, "sshd logged "+want, strings.Contains(c.Host("a").SSHDLog(), want), true)
	}
	c.Head.WriteFile(".ssh/config", "PubkeyAcceptedAlgorithms rsa-sha2-512\n", 0o600)
	sshFailsAtOnce(c, "a", "--ssh-client", "builtin").WantStderr("logging in")
}

func TestSSHLeavesToTheSystemWhatOnlyItCanDo(t *testing.T) {
	c := newCluster(t, "a", "b", "c", "d")
	const onlyOpenSSH = "MACs umac-128-etm@openssh.com"
	c.Host("c").StartSSHD(onlyOpenSSH, "Ciphers aes128-ctr")
	c.Head.WriteFile(".ssh/config", "Host a\n ProxyCommand ssh -W %h:%p b\nHost b\n "+onlyOpenSSH+"\nHost d\n ControlPath ~/master\n", 0o600)
	// An open master connection is how people get past a one-time password.
	c.Head.Start(cluster.Cmd{Args: []string{"ssh", "-M", "d", "echo up; exec sleep 600"}}).Await("up")
	c.Host("d").StartSSHD("PubkeyAuthentication no", "PasswordAuthentication yes")

	wantRanks(t, sshHostname(c, "a,b,c,d").Want(0), "a", "b", "c", "d")
	sshFailsAtOnce(c, "a", "--ssh-client", "builtin").WantStderr("ProxyCommand")
}

func TestSSHRemoteShell(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, SSHPort: 2222})
	wantRanks(t, sshHostname(c, "a,b", "--rsh", "ssh -p 2222").Want(0), "a", "b")
	c.AssertClean()
}

// The MPI operator's script runs "kubectl exec" without -i, so stdin is not
// passed on. Its pods have gorun from their image.
func TestSSHKubeflowRemoteShell(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	c.Head.WriteFile("exec.sh", "#!/bin/sh\nset -x\npod=$1\nshift\nssh -n \"$pod\" \"$*\"\n", 0o700)
	start := func(command ...string) *cluster.Process {
		return c.Head.Start(cluster.Cmd{
			Args: append([]string{"gorun", "-H", "a,b"}, command...),
			Env:  []string{"OMPI_MCA_plm_rsh_agent=" + cluster.Home + "/exec.sh"},
		})
	}
	wantRanks(t, start("hostname").Wait().Want(0), "a", "b")

	job := start("sh", "-c", "echo up; sleep 600")
	job.AwaitCount("up", 2)
	job.Signal(os.Kill)
	c.AssertClean()
}
