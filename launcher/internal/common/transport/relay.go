package transport

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"
)

// This file lets the agent cross a slow link once. The first host that needs a copy gets it from
// the launcher. Those that need one meanwhile wait, and then fetch it from that host. If the
// upload fails or stands still, one of them begins another, and the rest fetch from whichever ends
// first. A host whose fetch fails gets its copy from the launcher too.

const (
	// A link that takes half of the agent in this time is so fast that a relay would only add delay.
	fastUpload = 100 * time.Millisecond
	// relayPatience is how long the uploads may stand still before the waiting hosts look into it.
	relayPatience = 2 * time.Second
	// fetchTick is how often a fetch must show progress. It lets TCP repeat one lost SYN.
	fetchTick = 1500 * time.Millisecond
)

// canRelay prints something on a host that can both serve and fetch.
const canRelay = `if [ -n "$SSH_CONNECTION" ]; then command -v bash; fi; true`

// fetchScript is for bash, whose /dev/tcp has no time-out. It reads the secret on its input. Its
// arguments are the address, the port, the size, the file, a tick, and the least growth in each tick.
// It prints fetchMoved after each tick with that growth.
const fetchScript = `read -r secret
{ { exec 3<>"/dev/tcp/$1/$2" && echo "$secret" >&3 && exec head -c "$3" <&3 >"$4"; } & echo $!; wait $!; echo $?; } 2>/dev/null | {
  read -r fetcher
  had=0
  until read -r -t "$5" status; do
    has=$(wc -c <"$4")
    if ((has - had < $6)); then kill -9 "$fetcher"; echo "it is silent or slow"; exit 1; fi
    had=$has
    echo +
  done
  [ "$status" = 0 ] || { echo "the transfer failed"; exit 1; }
}`

const fetchMoved = "+\n"

// A relay is the hosts that need a copy at the same time. Some upload it, and the rest wait.
type relay struct {
	// settled is closed when the waiting is over. After that, offer does not change. It stays nil if
	// nothing is served.
	settled chan struct{}
	once    sync.Once
	offer   *offer
	// busy counts the hosts that may still fetch.
	busy sync.WaitGroup

	mu               sync.Mutex
	uploads, waiting int
	// moved is when an upload last made progress, or until when one is thought to.
	moved time.Time
	// closed is set once a copy has arrived. No host joins after that.
	closed bool
}

// An offer is where to fetch the agent, and how long that may take.
type offer struct {
	address netip.AddrPort
	secret  string
	allowed time.Duration
}

// join adds a waiting host to the relay that is open, or to a new one.
func (in *installer) join() *relay {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.relay == nil || !in.relay.admit() {
		in.relay = &relay{settled: make(chan struct{})}
	}
	return in.relay
}

func (r *relay) admit() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.waiting++
		r.busy.Add(1)
	}
	return !r.closed
}

// leave is for a host that will not fetch, or has done so.
func (r *relay) leave() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting--
	r.busy.Done()
}

// settle ends the waiting. Only the first call counts.
func (r *relay) settle(from *offer) {
	r.once.Do(func() {
		r.offer = from
		close(r.settled)
	})
}

func (r *relay) isSettled() bool {
	select {
	case <-r.settled:
		return true
	default:
		return false
	}
}

// stillFor returns how long no upload has made progress.
func (r *relay) stillFor() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.moved)
}

// claim reports whether the caller is to upload. That is so if nobody does, or if the uploads have
// made no progress since stuckSince. Of the hosts that ask together, one gets the turn.
func (r *relay) claim(stuckSince time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isSettled() || r.uploads > 0 && r.moved.After(stuckSince) {
		return false
	}
	r.uploads++
	r.moved = time.Now()
	return true
}

// await waits until the relay is settled or ctx ends, and returns "". Or it returns why the host is to
// upload. ping must return once the host has answered, with an error if it never will.
func (r *relay) await(ctx context.Context, ping func() error) (why string) {
	if r.claim(time.Time{}) {
		return "no other host is getting it"
	}
	for r.sleep(ctx, fastUpload) {
		if r.claim(time.Time{}) {
			return "the upload that it waited for has failed"
		}
		if r.stillFor() < relayPatience {
			continue
		}
		// If the launcher's own link is down, another upload would not help, and this host cannot answer
		// either. After an outage, TCP may take as long again to resume the upload.
		asked := time.Now()
		if ping() != nil || !r.sleep(ctx, relayPatience+time.Since(asked)) {
			break
		}
		if still := r.stillFor(); r.claim(asked) {
			return fmt.Sprintf("the upload that it waited for has stood still for %v", still.Round(time.Second))
		}
	}
	return ""
}

// sleep reports whether there is still something to wait for after that time.
func (r *relay) sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-r.settled:
	case <-ctx.Done():
	case <-time.After(d):
		return true
	}
	return false
}

// watch returns the function by which an upload of size bytes reports its progress.
func (r *relay) watch(size int64) func(sent int64, unseen time.Duration) {
	var began time.Time
	return func(sent int64, unseen time.Duration) {
		if began.IsZero() {
			began = time.Now()
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if until := time.Now().Add(unseen); until.After(r.moved) {
			r.moved = until
		}
		if sent >= size/2 && time.Since(began) < fastUpload {
			r.settle(nil)
		}
	}
}

// arrived notes that an upload is complete, and returns how many hosts wait for it.
func (r *relay) arrived() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isSettled() {
		return 0 // The relay of a fast link stays open, so that later hosts do not wait either.
	}
	r.closed = true
	return r.waiting
}

// release ends the turn that claim gave.
func (r *relay) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.uploads--
}

// relayCopy puts a verified copy at path, from the launcher or from another host.
func (in *installer) relayCopy(ctx context.Context, sh *shell, want content, path string) error {
	r := in.join()
	sh.watchdog.pause()
	why := r.await(ctx, func() error {
		sh.watchdog.restart()
		defer sh.watchdog.pause()
		_, err := sh.run("true")
		return err
	})
	sh.watchdog.restart()
	if why != "" {
		r.leave()
		defer r.release()
		in.log.Debug().Msgf("%s gets gorun from the launcher: %s", sh.route.Address, why)
		return r.lead(ctx, sh, want, path)
	}
	if err := cmp.Or(sh.lost, context.Cause(ctx)); err != nil {
		r.leave()
		return err
	}
	if r.offer == nil {
		r.leave()
		in.log.Debug().Msgf("%s gets gorun from the launcher: the link is fast, or no host can pass it on", sh.route.Address)
		return uploadCopy(sh, want, path, nil)
	}
	in.log.Debug().Msgf("%s fetches gorun from %s", sh.route.Address, r.offer.address)
	err := r.offer.fetch(sh, want.size, path)
	r.leave()
	if err == nil && verify(sh, want, path) {
		return nil
	}
	in.log.Debug().Msgf("%s cannot fetch gorun from %s, so the launcher sends it: %v", sh.route.Address, r.offer.address, cmp.Or(err, errDamaged))
	return uploadCopy(sh, want, path, nil)
}

// lead uploads the copy, and then has the host serve it until those who wait have it.
func (r *relay) lead(ctx context.Context, sh *shell, want content, path string) error {
	began := time.Now()
	if err := uploadCopy(sh, want, path, r.watch(want.size)); err != nil {
		return err
	}
	followers := r.arrived()
	if followers == 0 {
		return nil
	}
	// A fetch is not worth more time than the uploads that it saves.
	allowed := time.Since(began) * time.Duration(followers)
	lifetime := allowed + relayPatience
	sh.send(quotef("{ %s %s %s; echo; } 2>/dev/null; ", path, RelayRole, lifetime.String()) + reportStatus + "\n")
	line, err := sh.readUntil("\n")
	if err != nil {
		sh.lost = err
		return err
	}
	r.settle(parseOffer(line, allowed))
	serving, stop := context.WithTimeout(ctx, lifetime)
	defer stop()
	go func() {
		r.busy.Wait()
		stop()
	}()
	sh.watchdog.pause()
	<-serving.Done()
	sh.watchdog.restart()
	// An empty line ends the server, and means nothing to the shell if that has ended already.
	sh.send("\n")
	_, _ = sh.result()
	return sh.lost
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
	sh.begin(command + " <<'end'\n" + o.secret + "\nend")
	for {
		next, _ := sh.out.Peek(len(fetchMoved)) // The last read meets the same error.
		if string(next) != fetchMoved {
			break
		}
		_, _ = sh.out.Discard(len(fetchMoved))
		sh.watchdog.restart()
	}
	_, err := sh.result()
	return err
}
