package e2e

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// buildWorker builds the program that makes the requests of Horovod's C++ client.
func buildWorker(t *testing.T, c *cluster.Cluster) string {
	t.Helper()
	const path = cluster.Shared + "/hvdinit"
	built := t.TempDir() + "/hvdinit"
	installRun(t, "", []string{"CGO_ENABLED=0"}, "go", "build", "-o", built, "../hvdinit")
	installCopy(t, built, c.Head, path)
	return path
}

func TestRendezvousServesTheRequestsOfHorovodsCppClient(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.Head.BlockInbound()
	// Scopes of one rank have empty values, and three rounds use each scope again.
	r := c.Gorun("-H", "a:3,b:1,c:2", buildWorker(t, c), "3").Want(0)
	wantEqual(t, "ranks", strings.Count(r.Stdout, "of 6: initialised"), 6)
	c.AssertClean()
}

func TestRendezvousServesHorovodsPythonClientDespiteAProxy(t *testing.T) {
	c := newCluster(t, "a", "b")
	const script = `
import os, time
from horovod.runner.http.http_client import put_data_into_kvstore, read_data_from_kvstore
store = os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"], os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"]
rank = int(os.environ["HOROVOD_RANK"])
put_data_into_kvstore(*store, "scope", str(rank), {"from": rank})
while True:
    try:
        print(read_data_from_kvstore(*store, "scope", str(1 - rank)))
        break
    except RuntimeError:
        time.sleep(0.05)`
	r := withEnv(c, []string{"http_proxy=http://127.0.0.1:9"})("--gloo", "-H", "a,b", torchPython(t), "-c", script).Wait()
	wantRanks(t, r.Want(0), "{'from': 1}", "{'from': 0}")
}

func TestRendezvousIsClosedToOtherUsersAndHosts(t *testing.T) {
	c := newCluster(t, "a", "b")
	job := c.StartGorun("-H", "a", puppet, `echo "$HOROVOD_GLOO_RENDEZVOUS_ADDR $HOROVOD_GLOO_RENDEZVOUS_PORT" >where`).AwaitPuppets(1)
	address, port, _ := strings.Cut(strings.TrimSpace(c.Head.ReadFile("where")), " ")
	_, secret, _ := strings.Cut(address, "/")
	put := func(h *cluster.Host, user, base string) cluster.Result {
		const script = `import sys, urllib.request as r; r.urlopen(r.Request(sys.argv[1] + "/scope/key", b"x", method="PUT"))`
		return h.Start(cluster.Cmd{Args: []string{"python3", "-c", script, "http://" + base}, User: user}).Wait()
	}
	a, own := c.Host("a"), address+":"+port
	put(a, cluster.User, own).Want(0)
	put(a, cluster.OtherUser, "127.0.0.1:"+port).Want(1).WantStderr("HTTP Error 403")
	put(c.Host("b"), cluster.User, strings.Replace(own, "127.0.0.1", a.Addr.String(), 1)).Want(1).WantStderr("refused")
	for _, words := range commandLines(c) {
		wantEqual(t, "the secret shows in the process listing", strings.Contains(strings.Join(words, " "), secret), false)
	}
	c.Tell("exit", 0)
	job.Wait().Want(0)
}

func TestAWaitInTheRendezvousNamesTheAbsentRanks(t *testing.T) {
	c := newCluster(t, "a", "b")
	job := c.StartGorun("-H", "a:2,b", "sh", "-c", `test $RANK = 2 && until test -e go; do sleep 0.1; done; exec "$0"`, buildWorker(t, c))
	job.Await("waiting for rank 2 on b to reach the rendezvous")
	c.Head.WriteFile("go", "", 0o644)
	job.Wait().Want(0)
}
