package pmi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
)

// session is the conversation with one rank: a line of key=value words from the
// rank, then a line from us.
type session struct {
	server  *Server
	rank    int
	exited  chan struct{}
	drained chan struct{}
	inMPI   atomic.Bool // between init and finalize

	putBytes int
	spawn    request // the multi-line spawn command being read, if any
}

const noSuchKey = "get_result rc=-1 msg=no_such_key"

type request map[string]string

// parseRequest splits a line into its words. A value runs to the end of the
// line, since RFC 13 allows spaces in it.
func parseRequest(line string) request {
	r := request{}
	line, value, found := strings.Cut(line, " value=")
	if found {
		r["value"] = value
	}
	for word := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(word, "=")
		if _, seen := r[key]; !seen { // An abort's free text comes last.
			r[key] = value
		}
	}
	return r
}

// converse answers the rank's requests. It returns nil when the rank hangs up, and an error when
// the rank breaks the protocol.
func (c *session) converse(conn io.ReadWriter) error {
	lines := bufio.NewScanner(conn)
	lines.Buffer(make([]byte, 0, 128), maxLine)
	for lines.Scan() {
		reply, err := c.answer(lines.Text())
		if err != nil {
			return err
		}
		if reply != "" {
			// If the rank has gone, the next read says so.
			_, _ = io.WriteString(conn, "cmd="+reply+"\n")
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("sent a PMI request of over %d bytes", maxLine)
	}
	return nil
}

func (c *session) answer(line string) (string, error) {
	r, s := parseRequest(line), c.server
	if c.spawn != nil || r["mcmd"] == "spawn" {
		return c.refuseSpawn(r), nil
	}
	switch command := r["cmd"]; command {
	case "init":
		c.inMPI.Store(true)
		if version := r["pmi_version"]; version != "1" {
			return "", fmt.Errorf("asked for PMI version %.8q and gorun serves only 1; start it with --mpi or --srun", version)
		}
		// Subversion 2 would turn on MPICH's group barriers.
		return "response_to_init pmi_version=1 pmi_subversion=1 rc=0", nil
	case "get_maxes":
		return fmt.Sprintf("maxes kvsname_max=%d keylen_max=%d vallen_max=%d", maxName, maxKey, maxValue), nil
	case "get_appnum":
		return "appnum appnum=0", nil
	case "get_universe_size":
		return "universe_size size=" + strconv.Itoa(s.size), nil
	case "get_my_kvsname":
		return "my_kvsname kvsname=" + s.name, nil
	case "put":
		return c.put(r["key"], r["value"])
	case "get":
		// MPICH asks for optional keys, so a missing one fails at once.
		if value, ok := s.get(r["key"]); ok {
			return "get_result rc=0 value=" + value, nil
		}
		return noSuchKey, nil
	case "barrier_in":
		if s.AtBarrier != nil {
			s.AtBarrier()
		}
		return c.barrier(), nil
	case "finalize":
		c.inMPI.Store(false)
		return "finalize_ack", nil
	case "abort":
		status, why := r.abort()
		if s.Aborting != nil {
			s.Aborting(c.rank)
		}
		c.tell(msgAbort, fmt.Sprint(status, " ", why))
		return "", nil
	case "publish_name", "unpublish_name", "lookup_name":
		return strings.TrimSuffix(command, "name") + "result rc=1 msg=gorun_has_no_name_service", nil
	}
	return "", fmt.Errorf("sent the PMI request %.40q, which gorun does not serve; start it with --mpi", line)
}

func (c *session) put(key, value string) (string, error) {
	if key == "" || len(key) > maxKey || len(value) > maxValue {
		return "put_result rc=-1 msg=bad_length", nil
	}
	c.putBytes += len(key) + len(value)
	if c.putBytes > maxPutBytes {
		return "", fmt.Errorf("put over %d MiB of PMI keys; start it with --mpi", maxPutBytes>>20)
	}
	c.server.put(key, value)
	c.tell(msgPut, key+" "+value)
	return "put_result rc=0", nil
}

func (c *session) barrier() string {
	released := c.server.barrier()
	c.tell(msgEnter, "")
	select {
	case <-released:
		return "barrier_out"
	case <-c.exited:
		return ""
	}
}

// NoCode describes an abort whose request had no code, as PMI-2's has none.
const NoCode = "called MPI_Abort"

// abort returns the status that an abort asks for, and its description.
func (r request) abort() (status int, why string) {
	code, err := strconv.Atoi(r["exitcode"])
	if err != nil {
		return 1, NoCode
	}
	return Aborted(code)
}

// Aborted returns the exit status of a job whose rank called MPI_Abort with this
// code, and a description that completes a sentence which begins "rank 3 on a".
func Aborted(code int) (status int, why string) {
	// A code such as 256 must not wrap round to success.
	status = code & 0xff
	if status == 0 && code != 0 {
		status = 1
	}
	return status, fmt.Sprint(NoCode, " with code ", code)
}

// refuseSpawn reads one line of a spawn command. A command of several programs
// comes as several blocks, and gets one reply.
func (c *session) refuseSpawn(r request) string {
	if c.spawn == nil {
		c.spawn = request{}
	}
	for _, key := range []string{"totspawns", "spawnssofar"} {
		if value, ok := r[key]; ok {
			c.spawn[key] = value
		}
	}
	if _, end := r["endcmd"]; !end || len(r) > 1 {
		return ""
	}
	last := c.spawn["totspawns"] == c.spawn["spawnssofar"]
	c.spawn = nil
	if !last {
		return ""
	}
	return "spawn_result rc=-1"
}

func (c *session) tell(kind byte, body string) {
	c.server.send(fmt.Appendf([]byte{kind}, "%d %s", c.rank, body))
}
