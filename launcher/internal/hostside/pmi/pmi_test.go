package pmi

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/hostfile"
)

// job is a hub and its servers, joined by queues as they are by the wire.
type job struct {
	t        *testing.T
	slots    []hostfile.Slot
	hub      *Hub
	servers  []*Server
	failures chan string
	// delivered gets the kind of each message that the hub has dealt with.
	delivered chan byte
}

func newJob(t *testing.T, hostOfRank ...string) *job {
	j := &job{t: t, slots: hostfile.Place(hostOfRank), failures: make(chan string, 8), delivered: make(chan byte, 1<<16)}
	j.hub = NewHub(j.slots, func(rank, status int, why string) {
		j.hub.Absent() // would deadlock if the lock were held
		j.failures <- fmt.Sprintf("%d %d %s", rank, status, why)
	})
	for _, slot := range j.slots {
		if slot.LocalRank != 0 {
			continue
		}
		up, down := make(chan []byte, 1<<16), make(chan []byte, 1<<10)
		peer := j.hub.Connect(slot.HostIndex, func(m []byte) { down <- m })
		server := NewServer(fmt.Sprintf("%p", j), j.hub.Mapping(), slot.Size, func(m []byte) { up <- m })
		j.servers = append(j.servers, server)
		var pump sync.WaitGroup
		t.Cleanup(pump.Wait)
		pump.Go(func() {
			for {
				var err error
				select {
				case m := <-up:
					err = peer.Receive(m)
					j.delivered <- m[0]
				case m := <-down:
					err = server.Receive(m)
				case <-t.Context().Done():
					return
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	return j
}

func (j *job) server(rank int) *Server { return j.servers[j.slots[rank].HostIndex] }

func (j *job) await(kind byte) {
	for <-j.delivered != kind {
	}
}

func (j *job) wantFailure(want string) {
	j.t.Helper()
	if got := <-j.failures; !strings.HasPrefix(got, want) {
		j.t.Errorf("the job failed with %q, want %q", got, want)
	}
}

type client struct {
	job     *job
	rank    int
	conn    net.Conn
	replies *bufio.Reader
}

func (j *job) connect(rank int) *client {
	ours, theirs := net.Pipe()
	go j.server(rank).Serve(rank, theirs)
	j.t.Cleanup(func() { _ = ours.Close() })
	return &client{j, rank, ours, bufio.NewReader(ours)}
}

func (j *job) start(rank int) *client {
	c := j.connect(rank)
	c.ask("cmd=init pmi_version=1 pmi_subversion=2", "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0")
	return c
}

func (c *client) say(line string) { _, _ = io.WriteString(c.conn, line+"\n") }

func (c *client) hear(want string) {
	c.job.t.Helper()
	if got, err := c.replies.ReadString('\n'); got != want+"\n" {
		c.job.t.Fatalf("rank %d heard %q, %v; want %q", c.rank, got, err, want)
	}
}

func (c *client) ask(line, want string) {
	c.job.t.Helper()
	c.say(line)
	c.hear(want)
}

func (c *client) exit() {
	_ = c.conn.Close()
	c.job.server(c.rank).Exited(c.rank)
}

func TestRequests(t *testing.T) {
	c := newJob(t, "a", "a", "b").start(2)
	spawn := "mcmd=spawn\nnprocs=1\nexecname=x\ntotspawns=2\nspawnssofar=%d\narg1=cmd=finalize\nendcmd"
	for _, step := range [][2]string{
		{"cmd=get_maxes", "cmd=maxes kvsname_max=64 keylen_max=64 vallen_max=1024"},
		{"cmd=get_appnum", "cmd=appnum appnum=0"},
		{"cmd=get_universe_size", "cmd=universe_size size=3"},
		{"cmd=get kvsname=k key=PMI_process_mapping", "cmd=get_result rc=0 value=(vector,(0,1,2),(1,1,1))"},
		{"cmd=get kvsname=k key=PMI_hwloc_xmlfile", "cmd=get_result rc=-1 msg=no_such_key"},
		{"cmd=put kvsname=k key=x value=a b key=c", "cmd=put_result rc=0"},
		{"cmd=get kvsname=k key=x", "cmd=get_result rc=0 value=a b key=c"},
		{"cmd=put kvsname=k key=x value=" + strings.Repeat("v", 1025), "cmd=put_result rc=-1 msg=bad_length"},
		{"cmd=put kvsname=k value=v", "cmd=put_result rc=-1 msg=bad_length"},
		{"cmd=lookup_name service=s", "cmd=lookup_result rc=1 msg=gorun_has_no_name_service"},
		{fmt.Sprintf(spawn+"\n"+spawn, 1, 2), "cmd=spawn_result rc=-1"},
		{"cmd=finalize", "cmd=finalize_ack"},
	} {
		c.ask(step[0], step[1])
	}
}

func TestBarrierSpreadsKeys(t *testing.T) {
	j := newJob(t, "a", "a", "b")
	clients := []*client{j.start(0), j.start(1), j.start(2)}
	const keys = 50 // enough for several messages
	value := func(round, rank, key int) string { return fmt.Sprint(round, rank, key, strings.Repeat(" v", 500)) }
	for round := range 2 {
		for rank, c := range clients {
			for key := range keys {
				c.ask(fmt.Sprintf("cmd=put key=%d-%d value=%s", rank, key, value(round, rank, key)), "cmd=put_result rc=0")
			}
			c.say("cmd=barrier_in")
			j.await(msgEnter)
			if diff := cmp.Diff([][]int{{1, 2}, {2}, nil}[rank], j.hub.Absent()); diff != "" {
				t.Errorf("absent ranks: %s", diff)
			}
		}
		for rank, c := range clients {
			c.hear("cmd=barrier_out")
			for key, from := 0, (rank+1)%3; key < keys; key++ {
				c.ask(fmt.Sprintf("cmd=get key=%d-%d", from, key), "cmd=get_result rc=0 value="+value(round, from, key))
			}
		}
	}
	for _, c := range clients {
		c.ask("cmd=finalize", "cmd=finalize_ack")
		c.exit()
		j.await(msgExit)
	}
	if len(j.failures) > 0 {
		t.Errorf("a clean job failed: %s", <-j.failures)
	}
}

func TestRankThatLeavesFailsTheBarrier(t *testing.T) {
	for _, leavesFirst := range []bool{true, false} {
		j := newJob(t, "a", "b")
		if leavesFirst {
			j.connect(1).exit()
			j.await(msgExit)
		}
		waiter := j.start(0)
		waiter.say("cmd=barrier_in")
		if !leavesFirst {
			j.await(msgEnter)
			j.connect(1).exit()
		}
		j.wantFailure("1 1 exited without reaching the MPI barrier")
		waiter.exit()
		j.wantFailure("0 1 exited without calling MPI_Finalize")
		j.await(msgExit)
		if len(j.failures) > 0 {
			t.Errorf("a rank was reported twice: %s", <-j.failures)
		}
	}
}

func TestAVictimsAbortDoesNotHideTheRankThatLeft(t *testing.T) {
	j := newJob(t, "a", "b")
	victim, leaver := j.start(0), j.start(1)
	victim.say("cmd=abort exitcode=101")
	j.wantFailure("0 101 called MPI_Abort")
	leaver.exit()
	j.await(msgExit)
	if len(j.failures) == 0 {
		t.Fatal("the rank that left was not reported")
	}
	j.wantFailure("1 1 exited without calling MPI_Finalize")
}

func TestLastWords(t *testing.T) {
	for line, want := range map[string]string{
		"cmd=get_appnum":                       "1 1 exited without calling MPI_Finalize",
		"cmd=abort exitcode=7":                 "1 7 called MPI_Abort with code 7",
		"cmd=abort exitcode=7 message=a cmd=b": "1 7 called MPI_Abort with code 7",
		"cmd=abort exitcode=0":                 "1 0 called MPI_Abort with code 0",
		"cmd=abort exitcode=-1":                "1 255 called MPI_Abort with code -1",
		"cmd=abort exitcode=256":               "1 1 called MPI_Abort with code 256",
		"cmd=abort":                            "1 1 called MPI_Abort",
		"cmd=init pmi_version=2":               `1 1 asked for PMI version "2"`,
		"cmd=dance":                            `1 1 sent the PMI request "cmd=dance"`,
		"":                                     `1 1 sent the PMI request ""`,
		strings.Repeat("x", maxLine+1):         "1 1 sent a PMI request of over",
	} {
		j := newJob(t, "a", "b")
		c := j.start(1)
		c.say(line)
		c.exit()
		j.wantFailure(want)
	}
}

func TestPutsAreBounded(t *testing.T) {
	j := newJob(t, "a", "b")
	c := j.start(0)
	go func() { _, _ = io.Copy(io.Discard, c.conn) }()
	for range maxPutBytes/1000 + 1 {
		c.say("cmd=put key=k value=" + strings.Repeat("v", 1000))
	}
	j.wantFailure("0 1 put over 4 MiB")
}

func TestProgramsThatAreNotInMPINeverFailTheJob(t *testing.T) {
	j := newJob(t, "a", "b")
	c := j.connect(0)
	c.say("a stray log line")
	if _, err := c.replies.ReadByte(); err != io.EOF {
		t.Errorf("read %v, want the connection closed", err)
	}
	c.exit()
	j.await(msgExit)

	alone := newJob(t, "a")
	alone.start(0).exit()
	alone.await(msgExit)
	if n := len(j.failures) + len(alone.failures); n > 0 {
		t.Errorf("%d failures", n)
	}
}

func TestProcessMapping(t *testing.T) {
	var ragged []int
	for host := range 200 {
		ragged = append(ragged, []int{host, host}[host%2:]...)
	}
	for want, hosts := range map[string][]int{
		"(vector,(0,1,1))":         {0},
		"(vector,(0,2,2),(2,2,4))": {0, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3},
		"(vector,(0,2,1),(0,2,1))": {0, 1, 0, 1},
		"":                         ragged,
	} {
		if got := processMapping(hosts); got != want {
			t.Errorf("processMapping(%v) = %q, want %q", hosts, got, want)
		}
	}
}

func TestMalformedMessages(t *testing.T) {
	peer := NewHub(hostfile.Place([]string{"a", "b"}), nil).Connect(0, nil)
	if err := peer.Receive([]byte("b0 ")); err != nil {
		t.Fatal(err)
	}
	for _, message := range []string{"", "b", "b0 ", "b1 ", "b-1 ", "b2 ", "?0 ", "a0 x"} {
		if peer.Receive([]byte(message)) == nil {
			t.Errorf("the hub took %q", message)
		}
	}
	for _, message := range []string{"", "b0 "} {
		if NewServer("j", "", 1, nil).Receive([]byte(message)) == nil {
			t.Errorf("the server took %q", message)
		}
	}
}

type script struct {
	io.Reader
	strings.Builder
}

func (*script) Close() error { return nil }

// Whatever a rank says, its server answers in whole lines and tells the hub
// nothing that the hub refuses.
func FuzzServe(f *testing.F) {
	f.Add("cmd=init pmi_version=1\ncmd=put key=a value=b c\ncmd=barrier_in\ncmd=get key=a\ncmd=finalize\n")
	f.Add("mcmd=spawn\ntotspawns=1\nspawnssofar=1\nendcmd\ncmd=abort exitcode=-3")
	f.Fuzz(func(t *testing.T, input string) {
		check := func(err error) {
			if err != nil {
				t.Error(err)
			}
		}
		var server *Server
		hub := NewHub(hostfile.Place([]string{"a"}), func(int, int, string) {})
		peer := hub.Connect(0, func(m []byte) { check(server.Receive(m)) })
		server = NewServer("j", hub.Mapping(), 1, func(m []byte) { check(peer.Receive(m)) })
		conn := &script{Reader: strings.NewReader(input)}
		server.Serve(0, conn)
		server.Exited(0)
		for line := range strings.Lines(conn.String()) {
			if !strings.HasPrefix(line, "cmd=") || !strings.HasSuffix(line, "\n") {
				t.Errorf("replied %q", line)
			}
		}
	})
}
