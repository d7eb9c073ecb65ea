package transport

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
)

const (
	copyPrefix = "gorun-"
	// keptCopies is how many of the newest versions stay in a directory, in use or not.
	keptCopies = 3
	// A verified copy is given this time of modification, which any later write
	// would change. So a launch needs no hashing.
	verifiedTime = 1_000_000_000
	markVerified = `chmod 500 %[1]s && { TZ=UTC0 touch -m -t 200109090146.40 %[1]s; true; }`
)

var (
	errDamaged = errors.New("the copy arrived damaged")
	errNoRoom  = errors.New("No space left on device") //nolint:staticcheck // It reads like a failed write's reason.
)

// An installer sees to it that hosts have the launcher's binary.
type installer struct {
	binary   func() (*binary, error)
	close    func()
	distrust bool            // a file is hashed even if its size and date are right
	launch   string          // tells this launch's files from other jobs'
	log      *zerolog.Logger // needed only to deliver

	deliveries sync.Map // of *delivery, by id

	mu    sync.Mutex
	relay *relay // the one that hosts may still join, or nil
}

// delivery is one host's attempt to fill one directory, which others may share.
type delivery struct {
	done chan struct{}
	// refusal is why the directory is of no use.
	refusal error
}

func newInstaller(config Config) *installer {
	// The file is opened now, since the file may be rebuilt while an elastic job runs.
	file, err := os.Open(config.Self)
	return &installer{
		distrust: config.DisableCache,
		launch:   rand.Text(),
		close:    func() { _ = file.Close() },
		binary: sync.OnceValues(func() (*binary, error) {
			if err != nil {
				return nil, err
			}
			return describeBinary(file)
		}),
	}
}

// provide returns the path of an agent on sh's host, copying it there if need be.
func (in *installer) provide(ctx context.Context, sh *shell, waiting func(string)) (string, error) {
	b, err := in.binary()
	if err != nil {
		return "", err
	}
	output, err := sh.run(b.inventoryScript())
	if err != nil {
		return "", err
	}
	found := parseInventory(output)
	if found.foreign() {
		return found.installed(fmt.Errorf("the host is %s, and this gorun is for %s/%s", found.system, runtime.GOOS, runtime.GOARCH))
	}
	if path := found.ready(b); path != "" && !in.distrust {
		return path, nil
	}
	if found.mayHaveOwn(b) && verify(sh, b.whole, b.path) {
		return b.path, nil
	}
	waiting("copying gorun")
	sh.watchdog = watchdogOf(ctx)
	sh.watchdog.restart()
	var refusals []string
	for _, dir := range found.places {
		err := in.deliver(ctx, sh, b, dir)
		// Going on after an interruption would leave an empty directory in each place.
		if stop := cmp.Or(sh.lost, context.Cause(ctx)); err == nil || stop != nil {
			return dir + "/" + b.name, stop
		}
		refusals = append(refusals, fmt.Sprintf("%s: %v", dir, err))
	}
	return found.installed(fmt.Errorf("no directory can hold a copy (%s)", strings.Join(refusals, "; ")))
}

// deliver makes dir hold a verified copy. Of the hosts that share dir, the one
// that first puts a link to its id there makes the copy, and the others wait for it.
func (in *installer) deliver(ctx context.Context, sh *shell, b *binary, dir string) error {
	id, mine := rand.Text(), &delivery{done: make(chan struct{})}
	in.deliveries.Store(id, mine)
	defer close(mine.done)
	claim, part, final := dir+"/.claim-"+in.launch, dir+"/.part-"+id, dir+"/"+b.name

	if _, err := sh.runf(`(umask 077; mkdir -p %[1]s) &&
if [ -h %[1]s ] || [ ! -O %[1]s ]; then echo it is a link or belongs to another user; false; else chmod 700 %[1]s; fi`, dir); err != nil {
		return err
	}
	// The traps clean up after a launcher that goes away, so they come before the claim.
	// Another host's claim is left for that host to remove.
	cleanUp := quotef("rm -f %s; case $(ls -ld %[2]s 2>/dev/null) in *%[3]s*) rm -f %[2]s;; esac", part, claim, id)
	_, _ = sh.runf("trap %s 0; trap exit HUP PIPE", cleanUp)
	defer func() { _, _ = sh.run(cleanUp + "; trap - 0 HUP PIPE") }()

	link, _ := sh.runf(`ln -s %s %[2]s 2>/dev/null; ls -ld %[2]s`, id, claim)
	owner := strings.Trim(link[strings.LastIndexByte(link, ' ')+1:], `"'`)
	if other, ok := in.deliveries.Load(owner); ok && owner != id {
		sh.watchdog.pause()
		select {
		case <-other.(*delivery).done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		sh.watchdog.restart()
		if err := other.(*delivery).refusal; err != nil {
			return err
		}
	}

	if in.holds(sh, b, dir) {
		return nil
	}
	err := in.writeCopy(ctx, sh, b, part)
	if err == nil {
		// Another job's copy may have arrived, and be running: on NFS, replacing
		// it would crash that job's agents.
		_, err = sh.runf("[ ! -d %[2]s ] && ln %[1]s %[2]s", part, final)
		if err != nil && in.holds(sh, b, dir) {
			return nil
		} else if err != nil {
			// gorun makes no directory there, so one that holds anything is the user's.
			_, err = sh.runf("{ [ ! -d %[2]s ] || rmdir %[2]s; } && mv -f %[1]s %[2]s", part, final)
		}
	}
	if err == nil {
		// The copy is marked only now. Another job would take a partial copy with that old date for a
		// leftover, and remove it.
		_, err = sh.runf(markVerified, final)
	}
	if err == nil {
		prune(sh, dir, b.name)
	} else if sh.lost == nil {
		mine.refusal = err
	}
	return err
}

// holds reports whether dir, which is private, has a true copy of b.
func (in *installer) holds(sh *shell, b *binary, dir string) bool {
	path := dir + "/" + b.name
	output, _ := sh.run(b.inventoryScript())
	found := parseInventory(output)
	if found.hasCopy(b, dir) && !in.distrust {
		return true
	}
	if file := found.files[path]; !file.mine || !file.runs || !verify(sh, b.copied, path) {
		return false
	}
	_, err := sh.runf("[ ! -h %[1]s ] && "+markVerified, path)
	return err == nil
}

// writeCopy makes a new file at path, and verifies it.
func (in *installer) writeCopy(ctx context.Context, sh *shell, b *binary, path string) error {
	relays, err := sh.runf(`head -c 1 /dev/null && true >%[1]s && chmod 700 %[1]s &&
if [ ! -x %[1]s ]; then echo it is mounted noexec; false; else `+canRelay+`; fi`, path)
	if err != nil {
		return err
	}
	if report, _ := sh.runf("df -Pk %s", path); lacksRoom(report, b.copied.size) {
		return errNoRoom
	}
	if relays == "" {
		return uploadCopy(sh, b.copied, path, nil)
	}
	return in.relayCopy(ctx, sh, b.copied, path)
}

// diskSpace finds the free kilobytes in what "df -Pk" prints. It does not match a file system that
// gives its size as 0, which means that it has no limit or does not know it.
var diskSpace = lazy.Regexp(`\s[1-9]\d*\s+\d+\s+(-?\d+)\s+\d+%\s+/`)

// lacksRoom reports whether the output of "df -Pk" shows that size bytes will not fit.
func lacksRoom(report string, size int64) bool {
	found := diskSpace().FindStringSubmatch(report)
	if found == nil {
		return false
	}
	free, err := strconv.ParseInt(found[1], 10, 64)
	return err == nil && free < (size+1023)/1024
}

func uploadCopy(sh *shell, want content, path string, watch func(sent int64, unseen time.Duration)) error {
	if err := sh.upload(path, want, watch); err != nil {
		return err
	}
	if !verify(sh, want, path) {
		return errDamaged
	}
	return nil
}

// verify reports whether the file at path has that content. A host with no tool
// for SHA-256 sends the file back. OpenSSL comes first, as it takes a quarter of
// sha256sum's time, which is the largest cost of a first launch.
func verify(sh *shell, want content, path string) bool {
	if output, err := sh.runf("openssl dgst -sha256 <%[1]s || sha256sum <%[1]s || shasum -a 256 <%[1]s", path); err == nil {
		return strings.Contains(output, want.digest())
	}
	sum := sha256.New()
	return sh.download(path, sum, want.size) == nil && hex.EncodeToString(sum.Sum(nil)) == want.digest()
}

// These are the names that gorun gives its files. Whatever else is in the directory is the
// user's.
var (
	copyName  = lazy.Regexp(`^` + copyPrefix + `[0-9a-f]{16}$`)
	scrapName = lazy.Regexp(`^\.(part|claim)-[A-Z2-7]{26,}$`) // as rand.Text makes them
)

// prune removes the older copies that are not in use, and what crashes left over a day ago.
func prune(sh *shell, dir, current string) {
	listing, _ := sh.runf("ls -Atc %s", dir)
	names := strings.Split(listing, "\n")
	used := copiesInUse(sh, dir, names)
	script := "true"
	seen := 1
	for _, name := range names {
		if scrapName().MatchString(name) {
			script += quotef("; find %s -prune -mtime +0 -exec rm -f {} +", dir+"/"+name)
		} else if name != current && copyName().MatchString(name) {
			seen++
			if seen > keptCopies && !used[name] {
				script += quotef("; rm -f %s", dir+"/"+name)
			}
		}
	}
	_, _ = sh.run(script)
}
