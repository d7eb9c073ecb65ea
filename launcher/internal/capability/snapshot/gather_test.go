package snapshot

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/hostfile"
)

func (j *testJob) replica(name string) *replica {
	h := j.bring(name)
	return &replica{Group: Group{Hosts: []hostfile.Host{{Name: name}}, Token: h.Token}, call: h.call}
}

func (j *testJob) tryGather(sources, targets []*replica) error {
	ctx := j.site.t.Context()
	for _, r := range slices.Concat(sources, targets) {
		_, err := r.list(ctx, List{})
		must(j.site.t, err)
		if r.Hosts == nil {
			r.Hosts = []hostfile.Host{{Name: "elsewhere"}}
		}
	}
	assignHeirs(sources, targets)
	return j.gather(ctx, sources, targets)
}

func (j *testJob) gatherFrom(sources, targets []*replica) {
	j.site.t.Helper()
	must(j.site.t, j.tryGather(sources, targets))
}

// restart goes from an attempt on some hosts to one on others. Each host's name is one letter.
func (j *testJob) restart(from, to string) error {
	replicas := map[rune]*replica{}
	pick := func(names string) (picked []*replica) {
		for _, name := range names {
			if replicas[name] == nil {
				replicas[name] = j.replica(string(name))
			}
			picked = append(picked, replicas[name])
		}
		return picked
	}
	for _, r := range pick(from) {
		_, err := r.call(j.site.t.Context(), Request{Keep: &Ledger{}})
		must(j.site.t, err)
	}
	return j.tryGather(pick(from), pick(to))
}

func (j *testJob) on(name, script string) string { return sh(j.site.t, j.bring(name).Dir, script) }

func (j *testJob) wantFiles(name, want string) {
	j.site.t.Helper()
	got := j.on(name, "find . ! -type d ! -name code | sort | xargs -r grep -H .; find . -type d -empty")
	wantEqual(j.site.t, name+"'s files", strings.Join(strings.Fields(strings.ReplaceAll(got, "./", "")), " "), want)
}

func TestHostsEndUpWithWhatASharedFileSystemWouldHave(t *testing.T) {
	j := newSite(t, "echo user >code").start("*")
	j.on("a", `mkdir -p step1 empty; echo one >step1/0; ln -s "$PWD/step1/0" last; echo a >own; echo a1 >x.log`)
	j.on("b", "mkdir step1; echo one >step1/1; echo b >own; echo b1 >x.log; touch -r "+j.bring("a").Dir+"/own own")
	must(t, j.restart("ab", "ab"))
	j.wantFiles("a", "last:one own:a step1/0:one step1/1:one x.log:a1 empty")
	j.wantFiles("b", "last:one own:b step1/0:one step1/1:one x.log:b1 empty")
	wantText(t, &j.log, "different versions of own, and")

	t.Log("removals travel, a host with a slow clock still has the newer file, and a spare inherits")
	j.on("a", "rm -r step1 last; echo two >last; touch -t 200102030405 last; echo a2 >x.log")
	j.on("b", "rmdir empty; echo file >empty")
	j.on("c", "echo set-up >tool")
	must(t, j.restart("ab", "ac"))
	j.wantFiles("a", "empty:file last:two own:a x.log:a2")
	j.wantFiles("c", "empty:file last:two own:b tool:set-up x.log:b1")

	t.Log("a host that comes back brings nothing old into the job, and loses nothing")
	j.on("b", "echo stale >last2")
	must(t, j.restart("ac", "bc"))
	j.wantFiles("b", "empty:file last:two own:a tool:set-up x.log:a2")
	wantEqual(t, "what b had", j.on("b", "cat ../replaced-1/last2 ../replaced-1/own"), "stale\nb")

	t.Log("nothing is sent that a host has")
	for _, h := range j.hosts {
		h.before = func(r Request) error {
			if r.Write != nil {
				return errors.New("it has that")
			}
			return nil
		}
	}
	must(t, j.restart("bc", "bc"))
}

func TestAGatherThatFailsChangesNothingAndTheNextOneMendsIt(t *testing.T) {
	for name, fails := range map[string]func(Request) bool{
		"in mid-copy":      func(r Request) bool { return r.Write != nil && r.Write.Offset > 0 },
		"at the install":   func(r Request) bool { return r.Install != nil },
		"at the last step": func(r Request) bool { return r.Agree != nil },
	} {
		t.Run(name, func(t *testing.T) {
			j := newSite(t, "echo user >code").start()
			j.on("b", "echo old >ckpt")
			must(t, j.restart("abc", "abc"))
			want := j.on("b", "head -c 700000 /dev/urandom >ckpt; cksum ckpt")
			j.hosts["a"].before = func(r Request) error {
				if fails(r) {
					return unix.ENOSPC
				}
				return nil
			}
			wantText(t, j.restart("abc", "abc"), "a: --sync cannot copy the other hosts' files there: no space left")
			if name == "in mid-copy" {
				wantEqual(t, "what a has", j.on("a", "cat ckpt; find ../.gorun -name arriving"), "old")
			}
			j.hosts["a"].before = nil
			must(t, j.restart("abc", "abc"))
			for host := range j.hosts {
				wantEqual(t, host+"'s checkpoint", j.on(host, "cksum ckpt"), want)
			}
		})
	}
}

// inMemory returns a directory on a file system that hides writes through mmap.
func inMemory(t *testing.T) string {
	under, err := os.MkdirTemp("/dev/shm", "snapshot-test-")
	if err != nil {
		t.Skip("there is no file system in memory")
	}
	t.Cleanup(func() { _ = removeAll(under) })
	return under
}

func TestAWriteThroughMmapToACopiedFileTravels(t *testing.T) {
	j := newSite(t, "echo user >code").start()
	j.hosts["a"] = &testHost{Host: NewHost([]string{"HOME=" + inMemory(t)}, nil)}
	j.hosts["b"] = &testHost{Host: NewHost([]string{"HOME=" + inMemory(t)}, nil)}
	j.on("a", "head -c 700000 /dev/urandom >ckpt")
	must(t, j.restart("ab", "ab"))
	for _, writer := range []string{"b", "a", "a"} {
		file, err := os.OpenFile(j.bring(writer).Dir+"/ckpt", os.O_RDWR, 0)
		must(t, err)
		mapped, err := unix.Mmap(int(file.Fd()), 0, 700000, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		changed := mapped[chunkSize+1] + 1
		mapped[chunkSize+1] = changed
		must(t, errors.Join(unix.Munmap(mapped), file.Close()))
		want := j.on(writer, "cksum ckpt")
		must(t, j.restart("ab", "ab"))
		wantEqual(t, "the files after a write on "+writer, j.on("a", "cksum ckpt")+j.on("b", "cksum ckpt"), want+want)
	}
}

func TestAWriteThroughMmapInMemoryCounts(t *testing.T) {
	s, under := newSite(t, "printf old >code"), inMemory(t)
	start := func() *testJob {
		j := s.start("code")
		j.config.Under = under
		return j
	}
	j := start()
	file, err := os.OpenFile(j.bring("a").Dir+"/code", os.O_RDWR, 0)
	must(t, err)
	// The seal is then later than the file's last change that shows.
	j.on("a", "until [ ../.gorun/sealed -nt ../.gorun/manifest ]; do touch ../.gorun/sealed; done")
	mapped, err := unix.Mmap(int(file.Fd()), 0, 3, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	wantEqual(t, "the file", string(mapped), "old")
	copy(mapped, "new")
	must(t, errors.Join(unix.Munmap(mapped), file.Close(), j.end()))
	wantEqual(t, "the fetched file", sh(t, s.top, "cat gorun-fetched/latest/a/code"), "new")
	wantEqual(t, "the next job's file", start().on("a", "cat code"), "old")
}

func TestWhenAJobMayGoOnWithoutAHostsFiles(t *testing.T) {
	for name, c := range map[string]struct {
		// survivor has its fresh files, and lost those that the lost host was seen to have.
		survivor, lost string
		rank           int
		// watched says that the lost host answered after the survivor's files were seen.
		watched, safe bool
	}{
		"rank 0 alone saves":                 {survivor: "model.pt", safe: true},
		"beside logs":                        {survivor: "model.pt rank0.log", safe: true},
		"a name with a zero, seen in time":   {survivor: "version_0/model.pt", watched: true, safe: true},
		"rank 0 is lost":                     {survivor: "rank1.log", lost: "model.pt", rank: 1, watched: true, safe: true},
		"each host saves under one name":     {survivor: "model.pt", lost: "model.pt", watched: true, safe: true},
		"shards that were seen":              {survivor: "first", lost: "second", watched: true},
		"shards that were not":               {survivor: "ckpt/__0_0.distcp"},
		"shards by host":                     {survivor: "ckpt-a.pt"},
		"another rank's shard, not rank 0's": {survivor: "second", rank: 1},
	} {
		fresh := func(paths string) (files []Output) {
			for _, path := range strings.Fields(paths) {
				files = append(files, Output{Entry: Entry{Path: path}, Fresh: true})
			}
			return files
		}
		survivor := &replica{Group: Group{Hosts: []hostfile.Host{{Name: "a"}}, Token: "a", FirstRank: c.rank}, outputs: map[string]*Output{}}
		for _, o := range fresh(c.survivor) {
			survivor.outputs[o.Path] = &o
		}
		seen := &sightings{by: map[string]sighting{}}
		if c.watched {
			seen.note("a", 1, fresh(c.survivor))
			seen.note("b", 2, fresh(c.lost))
		}
		_, err := seen.judgeLoss(&replica{Group: Group{Hosts: []hostfile.Host{{Name: "b"}}, Token: "b"}}, []*replica{survivor})
		wantEqual(t, name+" is safe", err == nil, c.safe)
	}
}
