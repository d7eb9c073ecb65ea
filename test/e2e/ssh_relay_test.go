package e2e

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// behindSlowLink returns hosts with their own homes, to which a copy of gorun takes over a second.
func behindSlowLink(t *testing.T, config cluster.Config) *cluster.Cluster {
	t.Helper()
	config.Hosts, config.PrivateHomes = cluster.Names(4), true
	c := newClusterWith(t, config)
	c.Head.Throttle(50)
	return c
}

// copiesSent returns how many whole copies of gorun the head's traffic so far would hold.
func copiesSent(t *testing.T, c *cluster.Cluster) int {
	t.Helper()
	sent, err := strconv.Atoi(c.Head.Sh(`sed -n 's/^ *eth0://p' /proc/net/dev | { read -r _ _ _ _ _ _ _ _ sent _; echo "$sent"; }`))
	if err != nil {
		t.Fatal(err)
	}
	size, err := strconv.Atoi(c.Host("n1").Sh("wc -c <$(ls .cache/gorun/gorun-*)"))
	if err != nil {
		t.Fatal(err)
	}
	return sent / size
}

// awaitUpload returns the host that the launcher is sending gorun to, and the process that reads it.
func awaitUpload(c *cluster.Cluster) (first *cluster.Host, reader cluster.Proc) {
	c.Eventually("an upload", func() bool {
		for _, h := range c.Workers {
			for _, p := range h.Processes() {
				if len(p.Args) == 3 && p.Args[0] == "head" {
					first, reader = h, p
					return true
				}
			}
		}
		return false
	})
	return first, reader
}

// awaitCopying returns the host that the launcher is sending gorun to, once all hosts are ready for a copy.
func awaitCopying(c *cluster.Cluster) *cluster.Host {
	c.Eventually("every host has a partial copy", func() bool {
		return !slices.ContainsFunc(c.Workers, func(h *cluster.Host) bool {
			return !strings.Contains(h.Sh("ls -A .cache/gorun 2>/dev/null || true"), ".part-")
		})
	})
	first, _ := awaitUpload(c)
	return first
}

func wantNoScraps(c *cluster.Cluster) {
	c.AssertClean()
	c.Eventually("the partial copies are gone", func() bool {
		return !slices.ContainsFunc(c.Workers, func(h *cluster.Host) bool {
			return h.Sh("ls -A .cache/gorun 2>/dev/null | grep -v ^gorun- || true") != ""
		})
	})
}

func TestSSHAgentCrossesASlowLinkOnce(t *testing.T) {
	for client, ipv6 := range map[string]bool{"builtin": false, "system": true} {
		t.Run(client, func(t *testing.T) {
			c := behindSlowLink(t, cluster.Config{IPv6: ipv6})
			wantRanks(t, sshHostname(c, "n[1-4]", "--ssh-client", client, "--start-timeout", "600").Want(0), cluster.Names(4)...)
			wantEqual(t, "copies sent by the launcher", copiesSent(t, c), 1)
			wantNoScraps(c)
		})
	}
}

func TestSSHAgentIsUploadedWhereFetchingFails(t *testing.T) {
	for name, fault := range map[string]func(*cluster.Host){
		"dropped packets": func(h *cluster.Host) {
			h.Firewall(`iifname "eth0" tcp dport != 22 tcp flags & (syn|ack) == syn drop`)
		},
		"stalled transfer": func(h *cluster.Host) { h.Firewall(`iifname "eth0" tcp dport != 22 meta length > 1000 drop`) },
		"damaged copy": func(h *cluster.Host) {
			h.WriteFile("/usr/local/bin/head", "#!/bin/sh\n[ -S /dev/fd/3 ] || exec /usr/bin/head \"$@\"\n/usr/bin/head \"$@\" | tr a b\n", 0o755)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := behindSlowLink(t, cluster.Config{})
			c.AddNetwork("eth1", "10.78.0.0/16", c.Workers...) // The ranks have a network that works.
			for _, h := range c.Workers {
				fault(h)
			}
			c.Gorun("--verbose", "-H", "n1,n2", "--start-timeout", "600", "true").Want(0).WantStderr("cannot fetch gorun from")
			wantEqual(t, "copies sent by the launcher", copiesSent(t, c), 2)
			wantEqual(t, "the second copy", c.Host("n2").Sh("cksum .cache/gorun/gorun-*"), c.Host("n1").Sh("cksum .cache/gorun/gorun-*"))
			wantNoScraps(c)
		})
	}
}

func TestSSHHostsDoNotWaitForAnUploadThatHangs(t *testing.T) {
	c := behindSlowLink(t, cluster.Config{})
	job := c.StartGorun("--verbose", "-H", "n[1-4]", "--start-timeout", "3600", "hostname")
	first, reader := awaitUpload(c)
	reader.Signal(syscall.SIGSTOP)
	c.Eventually("the other hosts have gorun", func() bool {
		return !slices.ContainsFunc(c.Workers, func(h *cluster.Host) bool {
			return h != first && !strings.Contains(h.Sh("ls .cache/gorun 2>/dev/null || true"), "gorun-")
		})
	})
	reader.Signal(syscall.SIGCONT)
	wantRanks(t, job.Wait().Want(0).WantStderr("has stood still"), cluster.Names(4)...)
	wantEqual(t, "copies sent by the launcher", copiesSent(t, c), 2)
}

func TestSSHACopyMayTakeLongerThanTheStartTimeout(t *testing.T) {
	for name, private := range map[string]bool{"own homes": true, "shared home": false} {
		t.Run(name, func(t *testing.T) {
			c := newClusterWith(t, cluster.Config{Hosts: cluster.Names(3), PrivateHomes: private})
			c.Head.Throttle(8) // A copy takes about 20 s.
			wantRanks(t, sshHostname(c, "n[1-3]", "--start-timeout", "10").Want(0), cluster.Names(3)...)
			wantEqual(t, "copies sent by the launcher", copiesSent(t, c), 1)
		})
	}
}

func TestSSHAnOutageOfTheLaunchersLinkCostsNoSecondCopy(t *testing.T) {
	c := behindSlowLink(t, cluster.Config{})
	c.Head.Throttle(20)
	job := c.StartGorun("-H", "n[1-4]", "--start-timeout", "600", "hostname")
	awaitCopying(c)
	c.Head.Cut()
	time.Sleep(4 * time.Second) // This is the length of the outage.
	c.Head.Restore()
	wantRanks(t, job.Wait().Want(0), cluster.Names(4)...)
	wantEqual(t, "copies sent by the launcher", copiesSent(t, c), 1)
}

func TestSSHOnlyTheHostThatIsLostDuringTheCopyIsBlamed(t *testing.T) {
	for name, lose := range map[string]func(*cluster.Host){"crash": (*cluster.Host).Crash, "cut": (*cluster.Host).Cut} {
		t.Run(name, func(t *testing.T) {
			c := behindSlowLink(t, cluster.Config{})
			c.Head.Throttle(20)
			job := c.StartGorun("-H", "n[1-4]", "--start-timeout", "10", "hostname")
			first := awaitCopying(c)
			lose(first)
			sshUnwrapped(job.Wait().Want(1)).WantStderr(first.Name+": putting gorun's agent", "still up").WantNo("GORUN-", "--start-timeout")
		})
	}
}

func TestSSHNoCopyIsSentToAFullDirectory(t *testing.T) {
	c := behindSlowLink(t, cluster.Config{})
	for _, h := range c.Workers[1:] {
		h.Sh("mkdir -p .cache")
		h.MountTmpfs(h.Sh("pwd")+"/.cache", "size=8m")
	}
	wantRanks(t, sshHostname(c, "n[1-4]", "--start-timeout", "600").Want(0), cluster.Names(4)...)
	wantEqual(t, "copies sent by the launcher", copiesSent(t, c), 1)
}

func TestSSHSignalWhileHostsFetchLeavesNothing(t *testing.T) {
	c := behindSlowLink(t, cluster.Config{})
	for _, h := range c.Workers {
		h.Throttle(100)
	}
	job := c.StartGorun("-H", "n[1-4]", "--start-timeout", "3600", "sleep", "600")
	c.Eventually("a host serves gorun", func() bool {
		return slices.ContainsFunc(c.Processes(), func(p cluster.Proc) bool { return slices.Contains(p.Args, "_relay") })
	})
	job.Signal(os.Interrupt)
	job.Wait().Want(130)
	wantNoScraps(c)
}

func TestSSHTwoJobsRelayAtOnce(t *testing.T) {
	c := behindSlowLink(t, cluster.Config{})
	other := c.StartGorun("-H", "n[1-4]", "--start-timeout", "600", "hostname")
	wantRanks(t, sshHostname(c, "n[1-4]", "--start-timeout", "600").Want(0), cluster.Names(4)...)
	wantRanks(t, other.Wait().Want(0), cluster.Names(4)...)
	wantNoScraps(c)
}
