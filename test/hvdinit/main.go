// Hvdinit stands in for hvd.init() in a Horovod built with Gloo, which no
// package provides. It makes the requests of Horovod's C++ client, one
// connection each, and checks every value that it reads.
//
// The HOROVOD_* variables configure it. Its one optional argument is the number
// of rounds, as if hvd.shutdown() and hvd.init() were called between them.
package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"
)

// addressSize is what Gloo publishes for each peer.
const addressSize = 136

func main() {
	rounds := 1
	if len(os.Args) > 1 {
		rounds = must(strconv.Atoi(os.Args[1]))
	}
	number := func(name string) int { return must(strconv.Atoi(os.Getenv("HOROVOD_" + name))) }
	meetings := []meeting{
		{"global", number("RANK"), number("SIZE")},
		{"local_" + os.Getenv("HOROVOD_HOSTNAME"), number("LOCAL_RANK"), number("LOCAL_SIZE")},
		{"cross_" + os.Getenv("HOROVOD_LOCAL_RANK"), number("CROSS_RANK"), number("CROSS_SIZE")},
	}
	for round := range rounds {
		for _, suffix := range []string{"", "_process_set_hash_5eed"} {
			for _, m := range meetings {
				m.scope += suffix
				m.meet(round)
			}
		}
	}
	fmt.Printf("rank %d of %d: initialised\n", meetings[0].rank, meetings[0].size)
}

type meeting struct {
	scope      string
	rank, size int
}

// meet follows gloo::rendezvous::Context::connectFullMesh and Horovod's Rendezvous.
func (m meeting) meet(round int) {
	own := m.scope + "/" + strconv.Itoa(m.rank)
	request("PUT", fmt.Sprintf("%s/rank_%d", m.scope, m.rank), []byte(must(os.Hostname())))
	for i := range m.rank {
		request("GET", fmt.Sprintf("%s/rank_%d", m.scope, i), nil)
	}

	// Rank 0 publishes where it holds the barrier, in place of Gloo's addresses.
	var listener net.Listener
	barrier := ""
	if m.rank == 0 && m.size > 1 {
		listener = must(net.Listen("tcp", net.JoinHostPort(interfaceAddress(), "0")))
		barrier = listener.Addr().String()
	}
	request("PUT", own, m.value(round, m.rank, barrier))

	for i := range m.size {
		if i == m.rank {
			continue
		}
		key := m.scope + "/" + strconv.Itoa(i)
		for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
			if _, found := request("GET", key, nil); found {
				break
			}
			if time.Since(start) > timeout() {
				fail("%s did not appear within HOROVOD_GLOO_TIMEOUT_SECONDS", key)
			}
		}
		value, _ := request("GET", key, nil)
		address, _, _ := bytes.Cut(value, []byte{0})
		if !bytes.Equal(value, m.value(round, i, string(address))) {
			fail("in round %d, %s holds %d bytes that begin %.80q", round, key, len(value), value)
		}
		if i == 0 {
			barrier = string(address)
		}
	}
	m.barrier(listener, barrier)
	request("DELETE", own, nil)
}

// value returns what a rank publishes: as long as Gloo's value, and different
// for each round, scope and rank. With no peers it is empty.
func (m meeting) value(round, rank int, address string) []byte {
	entry := make([]byte, addressSize)
	copy(entry, fmt.Sprintf("%s\x00\xff%d %d %s", address, round, rank, m.scope))
	return bytes.Repeat(entry, m.size-1)
}

// barrier returns once all ranks have connected to rank 0, which then hangs up.
func (m meeting) barrier(listener net.Listener, address string) {
	var conns []net.Conn
	if m.rank > 0 {
		conns = append(conns, must(net.Dial("tcp", address)))
		_, _ = conns[0].Read(make([]byte, 1))
	} else if listener != nil {
		for range m.size - 1 {
			conns = append(conns, must(listener.Accept()))
		}
		_ = listener.Close()
	}
	for _, conn := range conns {
		_ = conn.Close()
	}
}

// interfaceAddress returns the first address of the interface that Gloo would use.
func interfaceAddress() string {
	name := os.Getenv("HOROVOD_GLOO_IFACE")
	addresses := must(must(net.InterfaceByName(name)).Addrs())
	if len(addresses) == 0 {
		fail("the interface %s has no address", name)
	}
	return addresses[0].(*net.IPNet).IP.String()
}

func timeout() time.Duration {
	if seconds := os.Getenv("HOROVOD_GLOO_TIMEOUT_SECONDS"); seconds != "" {
		return must(time.ParseDuration(seconds + "s"))
	}
	return 30 * time.Second
}

func must[T any](value T, err error) T {
	if err != nil {
		fail("%v", err)
	}
	return value
}

func fail(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "hvdinit: "+format+"\n", args...)
	os.Exit(1)
}
