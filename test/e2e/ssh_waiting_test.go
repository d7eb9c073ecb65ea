package e2e

import (
	"net"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestSSHWaitsForAHostThatIsNotUpYet(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Host("b").StopSSHD()
	var jobs []*cluster.Process
	for _, client := range sshClients {
		jobs = append(jobs, c.StartGorun("--ssh-client", client, "--start-timeout", "600", "-H", "a,b", "hostname"))
	}
	for _, job := range jobs {
		job.Await("connection refused")
	}
	c.Host("b").StartSSHD()
	for _, job := range jobs {
		wantRanks(t, job.Wait().Want(0), "a", "b")
	}
}

func TestSSHGivesUpAtTheStartTimeout(t *testing.T) {
	c := newCluster(t, "closed", "cut", "mute")
	c.Host("closed").StopSSHD()
	c.Host("cut").Cut()
	c.Host("mute").StopSSHD()
	var listener net.Listener // takes connections, and says nothing
	if err := c.Host("mute").Do(func() (err error) { listener, err = net.Listen("tcp", ":22"); return err }); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()

	system := c.StartGorun("--ssh-client", "system", "--start-timeout", "2", "-H", "cut,mute", "hostname")
	sshUnwrapped(sshHostname(c, "closed,cut,mute", "--start-timeout", "2").Want(1)).
		WantStderr("closed", "connection refused", "cut", "mute", "no sshd answers", "--start-timeout")
	sshUnwrapped(system.Wait().Want(1)).WantStderr("no answer")
	c.AssertClean()
}

func TestSSHMisspeltHostFailsAtOnce(t *testing.T) {
	c := newCluster(t, "a")
	sshUnwrapped(sshHostname(c, "a,tpyo").Want(1)).WantStderr("tpyo", "does not resolve").WantNo("waiting for tpyo")
	c.AssertClean()
}

func TestSSHWaitsForANameOnlyWithAStartTimeout(t *testing.T) {
	c := newCluster(t, "a")
	var jobs []*cluster.Process
	for _, client := range sshClients {
		jobs = append(jobs, c.StartGorun("--ssh-client", client, "--start-timeout", "600", "-H", "late", "hostname"))
	}
	for _, job := range jobs {
		job.Await("does not resolve")
	}
	c.Head.WriteFile("/etc/hosts", c.Host("a").Addr.String()+" late\n", 0o644)
	for _, job := range jobs {
		wantRanks(t, job.Wait().Want(0), "a")
	}
}

// Keep-alives in ssh_config must not end a connection before --host-timeout.
func TestSSHOutlastsAShortOutage(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.WriteFile(".ssh/config", "ServerAliveInterval 1\nServerAliveCountMax 1\n", 0o600)
	var jobs []*cluster.Process
	for _, client := range sshClients {
		job := c.StartGorun("--ssh-client", client, "-H", "a", "sh", "-c", "echo up; until [ -e over ]; do sleep 0.1; done; echo survived")
		job.Await("up")
		jobs = append(jobs, job)
	}
	plain := c.Head.Start(cluster.Cmd{Args: []string{"ssh", "a", "echo up; sleep 600"}})
	plain.Await("up")
	c.Host("a").Cut()
	plain.Wait().Want(255)
	c.Host("a").Restore()
	c.Head.WriteFile("over", "", 0o644)
	for _, job := range jobs {
		job.Wait().Want(0).WantStdout("survived")
	}
}
