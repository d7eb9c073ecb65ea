package snapshot

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/rs/zerolog"
)

// sh runs a script in a directory, which it makes.
func sh(t *testing.T, dir, script string) string {
	t.Helper()
	must(t, os.MkdirAll(dir, 0o755))
	cmd := exec.Command("sh", "-ec", "umask 022; "+script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=/nonexistent"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual[V any](t *testing.T, what string, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantText(t *testing.T, got any, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(fmt.Sprint(got), text) {
			t.Errorf("want %q in: %v", text, got)
		}
	}
}

// describe lists all that a copy must keep of a tree.
func describe(t *testing.T, dir string) (lines []string) {
	t.Helper()
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		line := fmt.Sprint(path[len(dir):], " ", info.Mode())
		if target, err := os.Readlink(path); err == nil {
			line += " -> " + target
		} else if info.Mode().IsRegular() {
			line += fmt.Sprint(" ", info.ModTime().UnixNano(), " ", hashOf(path, info.Size()))
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

// A site is a user's directory, and the homes of hosts.
type site struct {
	t         *testing.T
	top, code string
	jobs      int
}

func newSite(t *testing.T, script string) *site {
	t.Parallel()
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	t.Cleanup(func() { _ = removeAll(top) })
	s := &site{t: t, top: top, code: top + "/code"}
	s.edit(script)
	return s
}

func (s *site) edit(script string) { s.t.Helper(); sh(s.t, s.code, script) }

// snapshots lists what is in a home's store.
func (s *site) snapshots(home string) []string {
	return strings.Fields(sh(s.t, filepath.Join(s.top, home, ".local/share/gorun/snapshots"), "ls -A"))
}

// A testJob calls its hosts directly.
type testJob struct {
	*Job
	site  *site
	log   bytes.Buffer
	hosts map[string]*testHost
}

type testHost struct {
	*Host
	Copy
	received atomic.Int64
	// before, if set, can refuse a request or wait.
	before func(Request) error
	// after, if set, can change a reply.
	after func(*Reply)
}

func (h *testHost) call(_ context.Context, r Request) (Reply, error) {
	if h.before != nil {
		if err := h.before(r); err != nil {
			return Reply{}, err
		}
	}
	if r.Put != nil {
		h.received.Add(int64(len(r.Put.Data)))
	}
	reply, err := h.Answer(r)
	if reply.Ticket != "" { // The tests dial only loopback, and none of this machine's other addresses.
		reply.Ticket = reply.Ticket[:strings.LastIndexByte(reply.Ticket, '.')+1] + base64.RawURLEncoding.EncodeToString([]byte("127.0.0.1"))
	}
	if h.after != nil {
		h.after(&reply)
	}
	return reply, err
}

func (h *testHost) reach() (Call, error) { return h.call, nil }

func (s *site) start(fetch ...string) *testJob {
	s.jobs++
	j := &testJob{site: s, hosts: map[string]*testHost{}}
	config := &Config{Dir: s.code, Limit: DefaultLimit, Timeout: time.Minute, Fetch: fetch, FetchDir: s.top + "/" + FetchedName}
	j.Job = NewJob(config, fmt.Sprint("job", s.jobs), zerolog.New(zerolog.SyncWriter(&j.log)))
	j.retake()
	s.t.Cleanup(j.abandon)
	return j
}

func (j *testJob) retake() {
	j.Take(func(error) {})
	<-j.latest.done
}

// host returns the one of that name, whose home is named by its first letter.
func (j *testJob) host(name string) *testHost {
	if j.hosts[name] == nil {
		home := filepath.Join(j.site.top, name[:1])
		must(j.site.t, os.MkdirAll(home, 0o755))
		j.hosts[name] = &testHost{Host: NewHost([]string{"HOME=" + home}, nil)}
	}
	return j.hosts[name]
}

func (j *testJob) try(name string) (err error) {
	h := j.host(name)
	h.received.Store(0)
	h.Copy, err = j.Bring(context.Background(), name, h.call)
	return err
}

func (j *testJob) bring(name string) *testHost {
	j.site.t.Helper()
	must(j.site.t, j.try(name))
	return j.hosts[name]
}

// bringWhole also checks the copy, and how many bytes it took.
func (j *testJob) bringWhole(name string, bytes int64) *testHost {
	t := j.site.t
	t.Helper()
	h := j.bring(name)
	wantEqual(t, "the copy", describe(t, h.Dir), describe(t, j.site.code))
	wantEqual(t, "the bytes sent", h.received.Load(), bytes)
	return h
}

func (j *testJob) abandon() {
	j.Stop()
	for _, h := range j.hosts {
		h.Close()
	}
}

func (j *testJob) end() error {
	defer j.abandon()
	var holders []Holder
	for name, h := range j.hosts {
		holders = append(holders, Holder{Hosts: []string{name}, Place: h.Place, Reach: h.reach})
	}
	_, err := j.End(context.Background(), holders)
	return err
}

// run is a whole job on host a, whose rank is a script. It returns the snapshot's tree.
func (s *site) run(bytes int64, rank string) string {
	s.t.Helper()
	j := s.start()
	dir := j.bringWhole("a", bytes).Dir
	sh(s.t, dir, rank)
	must(s.t, j.end())
	return dir
}
