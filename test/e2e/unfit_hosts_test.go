package e2e

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// rejectPeers leaves a host only its SSH port.
const rejectPeers = `iifname != "lo" tcp dport != 22 tcp flags & (syn|ack) == syn reject`

func TestASpareWithANetworkFaultCostsNoRestart(t *testing.T) {
	c := newCluster(t, "a", "c", "walled", "renamed", "good")
	c.Host("walled").Firewall(rejectPeers)
	c.Host("renamed").RenameInterface("ens5")
	for _, flags := range [][]string{{"-H", "a,c,walled,good"}, {"-H", "a,c,renamed,good", "--network-interface", "eth0"}} {
		bad := strings.Split(flags[1], ",")[2]
		// The good spare's check is the slower one, so the bad spare is taken first.
		c.Gorun(append(flags, "--gloo", "-np", "2", "--max-restarts", "1", "--report", "report.json", "--health-check", "test $(hostname) != good || sleep 2",
			"sh", "-c", "test $(hostname) = c || exit 0; "+eccError)...).Want(0).WantStderr("trying again, without c," + bad + ", with good")
		wantEqual(t, "hosts", readRecoveries(t, c).lineups(), []string{"a,good"})
	}
	c.AssertClean()
}

func TestASpareThatIsDownNeedNotCountItsGPUs(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b", "down"}, GorunEverywhere: true})
	c.Host("a").FakeNVIDIA(0, 0)
	c.Host("b").FakeNVIDIA(0, 0)
	c.Host("down").StopSSHD()
	for flags, status := range map[string]int{
		"-np 4 -H a,b,down":                  0,
		"-np 4 -H a,down,b --max-restarts 1": 0,
		"-np 4 --min-np 2 -H a,down,b":       0,
		"--nnodes 2 -H a,b,down":             0,
		"-np 4 -H a,down,b":                  1,
		"-np 6 -H a,b,down --max-restarts 1": 1,
		"-H a,b,down --max-restarts 1":       1,
	} {
		r := c.Gorun(strings.Fields(flags + " --gloo --start-timeout 3 --slots-per-host gpu hostname")...).Want(status).WantStderr("down: ").WantNo("found no GPU")
		if status == 0 {
			r.WantStderr("going on without down")
		}
	}
	c.AssertClean()
}

func TestAnElasticHostThatFailsItsCheckKeepsItsAgent(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Gorun("-np", "2", "--min-np", "2", "-H", "a,b", "--setup", "echo >>setups.$(hostname)",
		"--health-check", "test $(hostname) = a || test -e checked || { touch checked; false; }", "true").Want(0).WantStderr("a host cannot join")
	wantEqual(t, "logins", strings.Count(c.Host("b").SSHDLog(), "Accepted "), 1)
	wantEqual(t, "set-ups", c.Head.ReadFile("setups.b"), "\n")
	c.AssertClean()
}

func TestAnElasticJobStartsWithoutAHostWhoseSetupFails(t *testing.T) {
	c := newCluster(t, "a", "b")
	const setup = "test $(hostname) = a && sleep 1"
	c.Gorun("-np", "1", "--min-np", "1", "-H", "a,b", "--setup", setup, "hostname").Want(0).WantStderr("a host cannot join")
	c.Gorun("-np", "2", "--min-np", "1", "-H", "a,b", "--setup", setup, "hostname").Want(1).WantNo("tried again")
	c.AssertClean()
}

func TestTheDoctorAndTheJobAgreeOnAnUnfitHost(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b", "sick", "down", "walled"}, GorunEverywhere: true})
	c.Host("down").StopSSHD()
	c.Host("walled").Firewall(rejectPeers)
	for flags, status := range map[string]int{
		"-np 2 -H a,b,down,walled,sick":      0,
		"-np 2 -H a,sick,b":                  0,
		"-np 2 -H a,down,b --max-restarts 1": 0,
		"-np 2 --min-np 2 -H a,down,b":       0,
		"-np 2 -H a,down,b":                  1,
		"-np 2 -H a,walled,b":                1,
		"-np 2 -H a,sick,down":               1,
	} {
		args := append(strings.Fields(flags), "--gloo", "--start-timeout", "3", "--health-check", "test $(hostname) != sick", "true")
		c.Gorun(args...).Want(status)
		c.Gorun(append([]string{"doctor"}, args...)...).Want(status).WantStdout([]string{"A job would start without", "A job would fail"}[status])
	}
	c.AssertClean()
}
