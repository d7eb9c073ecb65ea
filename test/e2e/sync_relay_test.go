package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

const (
	// weightsSize is that of the files that do not compress.
	weightsSize = 16_000_000
	printDigest = "cat weights* | cksum"
)

// withWeightsToSync has hosts with their own homes, and a head that sends at 40 Mbit/s.
func withWeightsToSync(t *testing.T, hosts ...string) *cluster.Cluster {
	c := syncCluster(t, cluster.Config{Hosts: hosts})
	writeWeights(c)
	c.Head.Throttle(40)
	return c
}

func writeWeights(c *cluster.Cluster) {
	c.Head.Sh(`cd project; head -c "$1" /dev/urandom | split -b 700000 - weights`, fmt.Sprint(weightsSize))
}

// countCrossings returns a function that says how many times the weights' size the head has sent since.
func countCrossings(t *testing.T, c *cluster.Cluster) func() float64 {
	sent := func() float64 {
		bytes, err := strconv.ParseFloat(strings.TrimSpace(c.Head.ReadFile("/sys/class/net/eth0/statistics/tx_bytes")), 64)
		if err != nil {
			t.Fatal(err)
		}
		return bytes
	}
	before := sent()
	return func() float64 { return (sent() - before) / weightsSize }
}

func wantOneCrossing(t *testing.T, crossings float64) {
	t.Helper()
	if crossings > 1.5 {
		t.Errorf("the files crossed the launcher's link %.1f times", crossings)
	}
}

// startRelayed returns a job on a, b and c once two of them are taking the files from the third.
func startRelayed(c *cluster.Cluster) (job *cluster.Process, source *cluster.Host) {
	const taking = "taking the files from "
	job = inProject(c, nil, "-H", "a,b,c", "--sync", "--verbose", "sh", "-c", printDigest)
	job.AwaitCount(taking, 2)
	_, rest, _ := strings.Cut(job.Stderr(), taking)
	return job, c.Host(rest[:1])
}

func wantWeights(t *testing.T, c *cluster.Cluster, job *cluster.Process) cluster.Result {
	t.Helper()
	digest := c.Head.Sh("cd project; " + printDigest)
	r := job.Wait().Want(0)
	wantRanks(t, r, digest, digest, digest)
	return r
}

func TestSyncedFilesCrossTheLaunchersLinkOnce(t *testing.T) {
	c := withWeightsToSync(t, "a", "b", "c", "spare")
	crossings := countCrossings(t, c)
	job := inProject(c, nil, "-np", "3", "-H", "a,b,c,spare", "--sync", "--max-restarts", "1", cluster.Puppet, printDigest).AwaitPuppets(3)
	c.Eventually("the spare has the files", func() bool { return c.Host("spare").Sh("find . -name sealed") != "" })
	wantOneCrossing(t, crossings())
	job.AwaitCount(c.Head.Sh("cd project; "+printDigest), 3)

	t.Log("so do the edits of a restart")
	writeWeights(c)
	digest := c.Head.Sh("cd project; " + printDigest)
	crossings = countCrossings(t, c)
	jobOn(c.Head, "restart").Want(0)
	job.AwaitPuppets(6).AwaitCount(digest, 3)
	wantOneCrossing(t, crossings())

	t.Log("the spare gets the edits, whether or not their source is the host that was lost")
	_, agent := c.Host("a").Agent()
	agent.Signal(syscall.SIGKILL)
	job.AwaitPuppets(9).AwaitCount(digest, 6)
	job.Signal(syscall.SIGTERM)
	job.Wait().Want(killedBy(syscall.SIGTERM))
	c.AssertClean()
}

func TestSyncSendsTheFilesItselfWhenHostsCannotPassThemOn(t *testing.T) {
	t.Run("a firewall", func(t *testing.T) {
		c := withWeightsToSync(t, "a", "b", "c")
		for _, h := range c.Workers {
			h.Firewall(fmt.Sprintf(`iifname != "lo" ip saddr != %s ip protocol tcp drop`, c.Head.Addr))
		}
		c.Head.Throttle(1000)
		// The ranks need each other, so the firewall goes once the files have gone round it.
		job := inProject(c, nil, "-H", "a,b,c", "--sync", "--verbose", "--health-check", "until test -e "+cluster.Shared+"/open; do sleep 0.1; done",
			"sh", "-c", printDigest)
		job.AwaitCount("none of its addresses can be reached", 2)
		for _, h := range c.Workers {
			h.Root(`"$1" flush ruleset`, cluster.Program(t, "nft"))
		}
		c.Head.WriteFile(cluster.Shared+"/open", "", 0o644)
		wantWeights(t, c, job)
		c.AssertClean()
	})
	t.Run("a stall in mid-copy", func(t *testing.T) {
		c := withWeightsToSync(t, "a", "b", "c")
		job, source := startRelayed(c)
		source.Firewall(fmt.Sprintf(`iifname != "lo" ip saddr != %s ip protocol tcp drop`, c.Head.Addr))
		job.AwaitCount("it has stalled or hung up", 2)
		source.Root(`"$1" flush ruleset`, cluster.Program(t, "nft"))
		c.Head.Throttle(1000)
		wantWeights(t, c, job)
		c.AssertClean()
	})
	t.Run("a slow source", func(t *testing.T) {
		c := withWeightsToSync(t, "a", "b", "c")
		for _, h := range c.Workers {
			h.Throttle(8)
		}
		c.Head.Throttle(1000)
		job, _ := startRelayed(c)
		wantWeights(t, c, job).WantStderr("taking the rest of the files from this machine")
		c.AssertClean()
	})
}

func TestASignalEndsACopyBetweenHosts(t *testing.T) {
	c := withWeightsToSync(t, "a", "b", "c")
	job, _ := startRelayed(c)
	job.Signal(syscall.SIGTERM)
	wantEqual(t, "the ranks' output", job.Wait().Want(killedBy(syscall.SIGTERM)).Stdout, "")
	c.AssertClean()

	t.Log("two jobs at once keep to their own files")
	c.Head.Throttle(100)
	c.Head.Sh(`mkdir other; head -c "$1" /dev/urandom >other/weights`, fmt.Sprint(weightsSize))
	crossings := countCrossings(t, c)
	other := c.Head.Start(cluster.Cmd{Dir: cluster.Home + "/other", Args: []string{"gorun", "-H", "a,b,c", "--sync", "sh", "-c", printDigest}})
	job, _ = startRelayed(c)
	wantWeights(t, c, job)
	digest := c.Head.Sh("cd other; " + printDigest)
	wantRanks(t, other.Wait().Want(0), digest, digest, digest)
	wantOneCrossing(t, crossings()/2)
	c.AssertClean()
}

func TestElasticNewcomersTakeTheFilesFromAHostWithAContainer(t *testing.T) {
	c := withWeightsToSync(t, "a", "b", "c")
	c.MakeImage()
	for _, h := range c.Workers {
		h.Runtimes().AllowPodman()
	}
	c.Head.WriteFile("hosts", "a:1\n", 0o644)
	crossings := countCrossings(t, c)
	job := inProject(c, nil, "--sync", "-np", "3", "--host-discovery-script", "cat ../hosts", "--container", cluster.Image,
		"--container-runtime", "podman", "--verbose", "--setup", "echo the first host is set up", "sh", "code")
	job.Await("the first host is set up")
	c.Head.Sh("printf 'b:1\\nc:1\\n' >>hosts")
	job.Wait().Want(0)
	wantOneCrossing(t, crossings())
	for _, h := range c.Workers {
		wantEqual(t, h.Name+"'s files", h.Sh("cd "+snapshotStore+"/*/project; "+printDigest), c.Head.Sh("cd project; "+printDigest))
	}
	c.AssertClean(podmanKeeps...)
}
