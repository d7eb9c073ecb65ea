package netprobe

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// checkTimeout lets TCP repeat a lost SYN three times, at 1, 3 and 7 seconds.
	checkTimeout = 8 * time.Second
	// linger is how long a silent address is waited for once another has answered.
	linger = 300 * time.Millisecond
)

// Request asks an agent to dial some of its peers.
type Request struct {
	Targets []Target
	// Timeout bounds the whole check.
	Timeout time.Duration
	// WaitForSilent says to wait for silent addresses even after another has answered.
	WaitForSilent bool
	// All says to go on after a Target's first address has answered. Otherwise its other
	// addresses no longer matter then.
	All bool
	// Names are host names to look up.
	Names []string
}

// Modest reports whether the request is no larger than one that Choose or Name makes.
func (r Request) Modest() bool {
	return len(r.Targets) <= allPairs && len(r.Names) <= maxNames && r.Timeout <= checkTimeout &&
		!slices.ContainsFunc(r.Targets, func(t Target) bool { return len(t.Addresses) > maxCandidates })
}

// Target is a peer's Responder.
type Target struct {
	Addresses []string
	Port      int
	Token     []byte
}

// Result holds an Outcome for each address of each Target, in their order.
type Result struct {
	Outcomes [][]Outcome
	// Resolved has the addresses of each of the request's Names.
	Resolved [][]string
}

// Outcome is what came of dialling one address: one of the constants, or else
// the reason for a failure.
type Outcome string

// These outcomes do not rule an address out for good.
const (
	untried Outcome = ""
	reached Outcome = "reached"
	outrun  Outcome = "slow to answer"
)

const (
	silent   Outcome = "no answer"
	stranger Outcome = "something else answered"
)

// Check dials every address in the request at once.
func Check(ctx context.Context, request Request) Result {
	ctx, cancel := context.WithTimeout(ctx, request.Timeout)
	defer cancel()
	result := Result{Outcomes: make([][]Outcome, len(request.Targets)), Resolved: make([][]string, len(request.Names))}
	var wg sync.WaitGroup
	for i, target := range request.Targets {
		wg.Go(func() { result.Outcomes[i] = race(ctx, target, request, dial) })
	}
	for i, name := range request.Names {
		wg.Go(func() { result.Resolved[i], _ = net.DefaultResolver.LookupHost(ctx, name) })
	}
	wg.Wait()
	return result
}

func race(ctx context.Context, target Target, request Request, try func(context.Context, Target, string) Outcome) []Outcome {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type finish struct {
		index   int
		outcome Outcome
	}
	finishes := make(chan finish, len(target.Addresses))
	for i, address := range target.Addresses {
		go func() { finishes <- finish{i, try(ctx, target, address)} }()
	}
	start := time.Now()
	outcomes := make([]Outcome, len(target.Addresses))
	var enough <-chan time.Time
	for range target.Addresses {
		select {
		case f := <-finishes:
			outcomes[f.index] = f.outcome
			if outcomes[0] == reached && !request.All {
				return outcomes
			}
			if f.outcome == reached && enough == nil && (!request.WaitForSilent || outcomes[0] == reached) {
				// Where even the first answer was slow, the others get longer too.
				enough = time.After(linger + time.Since(start))
			}
		case <-enough:
			for i := range outcomes {
				if outcomes[i] == untried {
					outcomes[i] = outrun
				}
			}
			return outcomes
		}
	}
	return outcomes
}

func dial(ctx context.Context, target Target, address string) Outcome {
	addr, err := netip.ParseAddr(address)
	if err != nil || len(target.Token) != 2*secretSize {
		return "malformed request"
	}
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr, uint16(target.Port)))
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return Outcome(errno.Error())
	} else if err != nil {
		return silent
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	answer := make([]byte, secretSize)
	_, err = conn.Write(target.Token[:secretSize])
	if err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	switch {
	case err == nil && bytes.Equal(answer, target.Token[secretSize:]):
		return reached
	case ctx.Err() != nil:
		return silent
	}
	return stranger
}
