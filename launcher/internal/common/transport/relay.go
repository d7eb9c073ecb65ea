package transport

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// This file lets the agent cross a slow link once. The first host that needs a copy gets it from
// the launcher. Those that need one meanwhile wait, and then fetch it from that host. Whenever
// that fails, they get it from the launcher too.

const (
	// A link that takes half of the agent in this time is so fast that a relay would only add delay.
	fastUpload = 100 * time.Millisecond
	// relayPatience is how long a host may stand still before the others stop waiting for it.
	relayPatience = 2 * time.Second
	// fetchTick is how often a fetch must show progress. It lets TCP repeat one lost SYN.
	fetchTick = 1500 * time.Millisecond
)

// canRelay prints something on a host that can both serve and fetch.
const canRelay = `if [ -n "$SSH_CONNECTION" ]; then command -v bash; fi; true`

// fetchScript is for bash, whose /dev/tcp has no time-out. It reads the secret on its input. Its
// arguments are the address, the port, the size, the file, a tick, and the least growth in each tick.
const fetchScript = `read -r secret
{ { exec 3<>"/dev/tcp/$1/$2" && echo "$secret" >&3 && exec head -c "$3" <&3 >"$4"; } & echo $!; wait $!; echo $?; } 2>/dev/null | {
  read -r fetcher
  had=0
  until read -r -t "$5" status; do
    has=$(wc -c <"$4")
    if ((has - had < $6)); then kill -9 "$fetcher"; echo "it is silent or slow"; exit 1; fi
    had=$has
  done
  [ "$status" = 0 ] || { echo "the transfer failed"; exit 1; }
}`

// A relay is one upload, and the hosts that wait for it.
type relay struct {
	began time.Time
	// moved is when the upload last made progress, as the time since began.
	moved atomic.Int64
	// fast is set if nobody is to wait for the upload.
	fast atomic.Bool
	// settle closes settled, after which offer does not change. It stays nil if nothing is served.
	settle  func()
	settled chan struct{}
	offer   *offer
	// followers counts all who joined, under installer.mu. busy has those who may still fetch.
	followers int
	busy      sync.WaitGroup
}

// An offer is where to fetch the agent, and how long that may take.
type offer struct {
	address netip.AddrPort
	secret  string
	allowed time.Duration
}

// join returns the relay whose upload is under way, or begins one that the caller must lead.
func (in *installer) join() (r *relay, leads bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.relay != nil {
		in.relay.followers++
		in.relay.busy.Add(1)
		return in.relay, false
	}
	settled := make(chan struct{})
	in.relay = &relay{began: time.Now(), settled: settled, settle: sync.OnceFunc(func() { close(settled) })}
	return in.relay, true
}

// relayCopy puts a verified copy at path, from the launcher or from another host.
func (in *installer) relayCopy(ctx context.Context, sh *shell, want content, path string) error {
	r, leads := in.join()
	if leads {
		return in.lead(ctx, r, sh, want, path)
	}
	from := r.await(ctx)
	if from == nil {
		r.busy.Done()
		return uploadCopy(sh, want, want.reader(), path)
	}
	err := from.fetch(sh, want.size, path)
	r.busy.Done()
	if err == nil && verify(sh, want, path) {
		return nil
	} else if err == nil {
		err = errDamaged
	}
	in.log.Debug().Msgf("%s cannot fetch gorun from %s, so the launcher sends it: %v", sh.route.Address, from.address, err)
	return uploadCopy(sh, want, want.reader(), path)
}

// lead uploads the copy, and then has the host serve it until the followers have it.
func (in *installer) lead(ctx context.Context, r *relay, sh *shell, want content, path string) error {
	defer r.settle()
	err := uploadCopy(sh, want, &watchedUpload{relay: r, from: want.reader(), untilHalf: want.size / 2}, path)
	if r.fast.Load() {
		return err // The relay stays in place, so that later hosts do not wait either.
	}
	in.mu.Lock()
	in.relay = nil
	in.mu.Unlock()
	if err != nil || r.followers == 0 {
		return err
	}
	// A fetch is not worth more time than the uploads that it saves.
	allowed := min(time.Since(r.began)*time.Duration(r.followers), extendTimeout(ctx)/3)
	lifetime := allowed + relayPatience
	sh.send(quotef("{ %s %s %s; echo; } 2>/dev/null; ", path, RelayRole, lifetime.String()) + reportStatus + "\n")
	line, _ := sh.readUntil("\n") // The last read meets the same error.
	r.offer = parseOffer(line, allowed)
	r.settle()
	serving, stop := context.WithTimeout(ctx, lifetime)
	defer stop()
	go func() {
		r.busy.Wait()
		stop()
	}()
	<-serving.Done()
	// An empty line ends the server, and means nothing to the shell if that has ended already.
	sh.send("\n")
	_, _ = sh.result()
	return sh.lost
}

// watchedUpload tells a relay how its upload is going.
type watchedUpload struct {
	*relay
	from      io.Reader
	untilHalf int64
	firstRead time.Time
}

func (u *watchedUpload) Read(p []byte) (int, error) {
	if u.firstRead.IsZero() {
		u.firstRead = time.Now()
	}
	u.moved.Store(int64(time.Since(u.began)))
	if u.untilHalf <= 0 && time.Since(u.firstRead) < fastUpload {
		u.fast.Store(true)
		u.settle()
	}
	n, err := u.from.Read(p)
	u.untilHalf -= int64(n)
	return n, err
}

// await returns the first host's offer, or nil if there is none worth waiting for.
func (r *relay) await(ctx context.Context) *offer {
	for {
		select {
		case <-r.settled:
			return r.offer
		case <-ctx.Done():
			return nil
		case <-time.After(2 * fastUpload):
		}
		// The patience grows with the upload, whose last megabytes drain from SSH's window unseen.
		spent, moved := time.Since(r.began), time.Duration(r.moved.Load())
		if spent > extendTimeout(ctx)*2/3 || spent-moved > relayPatience+moved/4 {
			return nil
		}
	}
}

// parseOffer returns nil unless line is what ServeCopy prints.
func parseOffer(line string, allowed time.Duration) *offer {
	found := offerLine().FindStringSubmatch(line)
	if found == nil {
		return nil
	}
	address, err := netip.ParseAddrPort(found[1])
	if err != nil {
		return nil
	}
	return &offer{address, found[2], allowed}
}

// fetch writes at most size bytes to path. The options keep bash from reading any start-up file.
func (o *offer) fetch(sh *shell, size int64, path string) error {
	least := 1 + int64(float64(size)*fetchTick.Seconds()/o.allowed.Seconds())
	command := Quote([]string{"bash", "--norc", "-p", "-c", fetchScript, "gorun", o.address.Addr().String(),
		fmt.Sprint(o.address.Port()), fmt.Sprint(size), path, fmt.Sprint(fetchTick.Seconds()), fmt.Sprint(least)})
	_, err := sh.run(command + " <<'end'\n" + o.secret + "\nend")
	return err
}
