// Package nccl asks a job's own NCCL, 2.24 or later, how many collectives each
// rank has launched. GPU work is asynchronous, so all stacks can be equal while
// one rank is behind. The protocol is that of NCCL's src/ras/client_support.cc.
package nccl

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Status is NCCL's view of the whole job. It is zero if the job has no NCCL that offers one.
type Status struct {
	// Answered says that NCCL replied. If there are no Gaps then, no rank was behind.
	Answered bool
	// Problem says why a job's NCCL gave no answer.
	Problem string
	Gaps    []Gap
	// Silent lists the processes that did not answer NCCL itself.
	Silent []Process
}

// Gap is a communicator whose ranks have launched different numbers of an operation.
type Gap struct {
	Communicator, Operation string
	// Counts start with the lowest.
	Counts []Count
}

// Count says how many Ranks have launched the operation exactly Launched times.
type Count struct {
	Launched uint64
	Ranks    int
	// Processes is empty for a majority, which NCCL does not list.
	Processes []Process
}

// Process is a rank as NCCL names it: by its pid and its host's address.
type Process struct {
	PID     int
	Address string
}

// Ask queries the NCCL that runs in these processes, and never any other.
func Ask(ctx context.Context, pids []int) Status {
	const pause = 300 * time.Millisecond
	address, err := findListener(pids)
	if err != nil {
		return Status{Problem: err.Error()}
	} else if !address.IsValid() {
		return Status{}
	}
	first, err := query(ctx, address)
	if err != nil {
		return Status{Problem: err.Error()}
	}
	if len(first.Gaps) > 0 {
		// Counts differ in a healthy job too, but do not stay as they are.
		time.Sleep(pause)
		if second, err := query(ctx, address); err == nil {
			first.Gaps = slices.DeleteFunc(first.Gaps, func(g Gap) bool { return !slices.ContainsFunc(second.Gaps, g.same) })
		}
	}
	return first
}

func (g Gap) same(h Gap) bool {
	return g.Communicator == h.Communicator && g.Operation == h.Operation &&
		slices.EqualFunc(g.Counts, h.Counts, func(a, b Count) bool { return a.Launched == b.Launched && a.Ranks == b.Ranks })
}

func query(ctx context.Context, address netip.AddrPort) (Status, error) {
	// NCCL is told to wait 1 s for its peers, and then needs a moment to answer.
	const maxAnswer, timeout = 8 << 20, 2500 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return Status{}, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, _ = io.WriteString(conn, "CLIENT PROTOCOL 2\nTIMEOUT 1\nVERBOSE STATUS\n") // a failure shows as no answer
	answer, _ := io.ReadAll(io.LimitReader(conn, maxAnswer))
	if !strings.Contains(string(answer), "\nWarnings\n") {
		return Status{}, errors.New("it gave no full answer")
	}
	return parse(string(answer)), nil
}

func parse(answer string) Status {
	var (
		heading   = regexp.MustCompile(`^(?:#\S+ \((\w+)\) )?([A-Z]+)$`)
		operation = regexp.MustCompile(`different (\w+) operation counts`)
		count     = regexp.MustCompile(`^  (?:(\d+) ranks have|Rank \d+ has) (?:launched up to operation (\d+)|not launched)`)
		process   = regexp.MustCompile(`[Pp]rocess (\d+) on node ([\w.:]+)`)
	)
	s := Status{Answered: true}
	var communicator, section string
	var gap *Gap
	for line := range strings.SplitSeq(answer, "\n") {
		if m := heading.FindStringSubmatch(line); m != nil {
			communicator, section, gap = m[1], m[2], nil
		} else if m := operation.FindStringSubmatch(line); m != nil {
			s.Gaps = append(s.Gaps, Gap{Communicator: communicator, Operation: m[1]})
			gap = &s.Gaps[len(s.Gaps)-1]
		} else if m := count.FindStringSubmatch(line); m != nil && gap != nil {
			ranks, _ := strconv.Atoi(m[1])
			launched, _ := strconv.ParseUint(m[2], 10, 64)
			gap.Counts = append(gap.Counts, Count{Launched: launched, Ranks: max(ranks, 1)})
		}
		m := process.FindStringSubmatch(line)
		if m == nil {
			continue
		}
		pid, _ := strconv.Atoi(m[1])
		p := Process{pid, m[2]}
		if gap != nil && len(gap.Counts) > 0 {
			last := &gap.Counts[len(gap.Counts)-1]
			last.Processes = append(last.Processes, p)
		} else if (section == "INCOMPLETE" || section == "DEAD") && !slices.Contains(s.Silent, p) {
			s.Silent = append(s.Silent, p)
		}
	}
	s.Gaps = slices.DeleteFunc(s.Gaps, func(g Gap) bool { return len(g.Counts) < 2 })
	for _, g := range s.Gaps {
		slices.SortFunc(g.Counts, func(a, b Count) int { return cmp.Compare(a.Launched, b.Launched) })
	}
	return s
}

// Admits reads NCCL's notation for interfaces and cards: a list of the beginnings of names, or after
// "=" of whole names, each perhaps with ":PORT". A leading "^" turns it into those to leave out.
// An empty port matches any.
func Admits(list, device, port string) bool {
	list, negated := strings.CutPrefix(list, "^")
	list, exact := strings.CutPrefix(list, "=")
	return list == "" || negated != slices.ContainsFunc(strings.Split(list, ","), func(entry string) bool {
		name, wanted, _ := strings.Cut(entry, ":")
		return (device == name || !exact && name != "" && strings.HasPrefix(device, name)) && (wanted == "" || port == "" || wanted == port)
	})
}
