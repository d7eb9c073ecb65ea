package snapshot

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestACopyKeepsModesLinksAndTimesAndGetsOnlyWhatItLacks(t *testing.T) {
	s := newSite(t, `mkdir -p a/b empty locked; printf 12345 >a/b/five; printf 12345 >twin; : >nothing; head -c 1000000 /dev/urandom >large
		printf abc >locked/three; chmod 444 locked/three; chmod 555 locked; chmod 2750 a; chmod 4777 twin
		printf x >"$(printf 'odd\n\377 name')"; ln -s a/b near; ln -s /etc/passwd far; ln -s ../missing loose`)
	s.run(1_000_009, ":")
	s.run(0, ":")
	s.edit("printf 54321 >twin")
	s.run(5, ":")
	s.edit("mv large a/moved; cp a/b/five again; chmod 700 twin a; touch -t 200102030405 nothing; chmod 755 locked; mv locked/three .; chmod 555 locked")
	s.run(0, ":")
	s.edit("rm -r a twin near; mkdir twin near; printf 1 >a; printf 12 >near/file; rmdir empty; ln -s twin empty")
	s.run(3, "rm again; chmod 600 three; chmod 500 near; touch a; mkdir -p made/nothing")
	s.run(0, ":")
	wantEqual(t, "the number of snapshots", len(s.snapshots("a")), 1+keptIdle)
}

func TestAHostIsNotSentAListOfFilesThatItHas(t *testing.T) {
	s := newSite(t, "printf 123 >file")
	s.run(3, "printf spoilt >file")
	j := s.start()
	j.host("a").before = func(r Request) error {
		if r.Update != nil {
			return errors.New("the manifest was sent")
		}
		return nil
	}
	j.bringWhole("a", 3)
}

func TestAnUnchangedTreeTakesOneRoundTrip(t *testing.T) {
	s := newSite(t, "printf 123 >file")
	s.run(3, ":")
	j := s.start()
	j.Take(func(error) {}) // The files are still being read when the host is reached.
	var requests atomic.Int64
	surveying := make(chan struct{})
	j.host("a").before = func(r Request) error {
		requests.Add(1)
		if r.Survey {
			close(surveying)
		}
		select {
		case <-surveying:
			return nil
		case <-time.After(10 * time.Second):
			return errors.New("the survey waits for the answer to the Open")
		}
	}
	j.bringWhole("a", 0)
	wantEqual(t, "the number of requests", requests.Load(), 2)
}

func TestNothingIsWrittenThroughALink(t *testing.T) {
	s := newSite(t, `mkdir ../outside; echo mine >../outside/file; ln -s "$PWD/../outside" dir; ln -s "$PWD/../outside/file" file`)
	before := describe(t, s.top+"/outside")
	s.run(0, ":")
	s.edit("rm dir file; mkdir dir; printf 1 >dir/file; printf 22 >file")
	j := s.start()
	sh(t, j.bringWhole("a", 3).Dir, "rm -r dir file; ln -s "+s.top+"/outside dir; ln -s "+s.top+"/outside/file file")
	s.edit("printf 333 >dir/file; printf 4444 >file")
	j.retake()
	j.bringWhole("a", 7)
	wantEqual(t, "the files outside", describe(t, s.top+"/outside"), before)

	link, dir := Entry{Path: "a", Mode: os.ModeSymlink, Content: "/tmp"}, Entry{Path: "a", Mode: os.ModeDir}
	for _, entries := range [][]Entry{
		{{Path: "../a"}}, {{Path: "/a"}}, {{Path: ""}}, {{Path: "a/b"}}, {link, {Path: "a/b"}}, {dir, link}, {dir, {Path: "a/.."}}, {dir, {Path: "a//b"}},
		{{Path: "a", Mode: os.ModeDevice}}, {{Path: "a", Size: -1}},
	} {
		if _, err := newManifest(entries); !errors.Is(err, errManifest) {
			t.Errorf("%v: got %v", entries, err)
		}
	}
}

func TestAHostThatJoinsLateGetsTheFilesAsTheyWere(t *testing.T) {
	s := newSite(t, "echo old >file")
	j := s.start()
	s.edit("echo new >file")
	wantEqual(t, "the file", sh(t, j.bring("a").Dir, "cat file"), "old")
}

func TestHostsThatShareAHomeGetOneCopy(t *testing.T) {
	s := newSite(t, "head -c 600000 /dev/zero >file")
	j, names := s.start(), []string{"a1", "a2", "a3", "a4", "b1", "b2"}
	var group sync.WaitGroup
	for _, name := range names {
		j.host(name)
	}
	for _, name := range names {
		group.Go(func() { wantEqual(t, name+"'s error", j.try(name), nil) })
	}
	group.Wait()
	total := int64(0)
	for _, h := range j.hosts {
		total += h.received.Load()
		wantEqual(t, "the copy", describe(t, h.Dir), describe(t, s.code))
	}
	wantEqual(t, "the bytes sent", total, 1_200_000)

	t.Log("the snapshot is the job's until the last of them has gone")
	for _, name := range names[:3] {
		j.hosts[name].Close()
	}
	s.run(0, ":")
	wantEqual(t, "the snapshots", s.snapshots("a"), []string{"job1", "job2"})
}

// interrupt has a host's connection break after the first part of the contents.
func (j *testJob) interrupt(name string) {
	h := j.host(name)
	h.before = func(r Request) error {
		if r.Put == nil || r.Put.Offset == 0 {
			return nil
		}
		return errors.New("cut off")
	}
	if err := j.try(name); !errors.Is(err, ErrCopy) {
		j.site.t.Fatalf("got %v", err)
	}
	h.Close()
}

func TestAnInterruptedCopyIsNeverUsed(t *testing.T) {
	s := newSite(t, "printf 1 >a; head -c 400000 /dev/urandom >b")
	first := s.start()
	first.interrupt("a1")
	t.Log("another job neither uses it nor leaves it")
	s.run(400_001, ":")
	wantEqual(t, "the snapshots", s.snapshots("a"), []string{"job2"})

	t.Log("another host of the same job makes it anew")
	j := s.start()
	j.interrupt("b1")
	dir := j.bringWhole("b2", 400_001).Dir

	t.Log("a restart's copy leaves no half file, and the next one mends it")
	s.edit("printf 2 >a; head -c 400000 /dev/urandom >b")
	j.retake()
	j.interrupt("b2")
	wantEqual(t, "the files", sh(t, dir, "ls"), "a")
	j.bringWhole("b3", 400_000)
	wantEqual(t, "what is beside the tree", sh(t, filepath.Dir(dir), "ls"), "code")

	t.Log("what such a copy left does not pass for a rank's version, if the edit is undone")
	s.edit("printf 3 >a; head -c 400000 /dev/urandom >b")
	j.retake()
	j.interrupt("b3")
	s.edit("printf 2 >a")
	j.retake()
	j.bringWhole("b4", 400_001)
}

func TestAHostThatWasGivenUpOnLeavesTheNextOnesCopyAlone(t *testing.T) {
	s := newSite(t, "printf 1 >a; printf 2 >b")
	j := s.start()
	slow, next := j.host("a1"), j.host("a2")
	slow.before = func(r Request) error {
		if r.Put != nil {
			return errNoAnswer
		}
		return nil
	}
	wantText(t, j.try("a1"), "no answer")
	next.before = func(r Request) error {
		if r.Put != nil {
			slow.mu.Lock()
			defer slow.mu.Unlock()
			slow.settle(errors.New("stale file handle"))
		}
		return nil
	}
	j.bringWhole("a2", 2)
}

func TestARestartTakesTheUsersEditsAndKeepsTheRanksFiles(t *testing.T) {
	s := newSite(t, "mkdir pkg out; for f in edited removed rewritten both pkg/module.py out/old; do echo sent $f >$f; done")
	j := s.start()
	dir := j.bring("a").Dir
	sh(t, dir, `for f in checkpoint both clash out/new; do echo rank >$f; done; mkdir waiting pkg/__pycache__; : >pkg/__pycache__/module.cpython-312.pyc
		cp -p rewritten ../.gorun/was; echo rank rewritten >rewritten; touch -r ../.gorun/was rewritten`)
	s.edit("rm -r removed out; for f in edited both clash; do echo user >$f; done")
	j.retake()
	wantEqual(t, "the directory", j.bring("a").Dir, dir)
	const show = "find . -type f | sort | xargs grep -H .; find . -type d -empty"
	wantEqual(t, "the tree", sh(t, dir, show), `./both:user
./checkpoint:rank
./clash:rank
./edited:user
./out/new:rank
./pkg/module.py:sent pkg/module.py
./rewritten:rank rewritten
./waiting`)
	wantEqual(t, "what was replaced", sh(t, dir+"/../replaced-1", show), "./both:rank")
	wantText(t, &j.log, "your edits replace files that the ranks wrote", "replaced-1: both", "do not get yours of the same names: clash")

	t.Log("a tree that can no longer be sent does not end the job")
	j.config.Limit = 1
	j.retake()
	wantEqual(t, "the bytes sent", j.bring("a").received.Load(), 0)
	wantText(t, &j.log, "the job keeps the files that it had")

	sh(t, dir, "rm -r checkpoint clash out ../replaced-1")
	j.config.Fetch = []string{"*"}
	must(t, j.end())
	wantText(t, &j.log, "such as rewritten, is kept in "+dir, "fetched 1 file")
}

func TestARanksFileStaysTheirsWhenTheUserHasTheSameForAWhile(t *testing.T) {
	s := newSite(t, "echo user >code")
	j := s.start()
	dir := j.bring("a").Dir
	sh(t, dir, "echo weights >best.pt")
	for _, edit := range []string{"cp -p " + dir + "/best.pt .", "rm best.pt"} {
		s.edit(edit)
		j.retake()
		j.bring("a")
	}
	wantEqual(t, "the ranks' file", sh(t, dir, "cat best.pt"), "weights")
}

func TestWhatRanksWroteStaysAndReachesNoOtherJob(t *testing.T) {
	for name, rank := range map[string]string{
		"a new file":                     "mkdir -p x/y; echo rank >x/y/z",
		"a new file in an old directory": "touch -r old ../.gorun/was; echo rank >old/new; touch -r ../.gorun/was old",
		"a rewrite in an old directory":  "echo rank >>old/empty",
		"a rewrite":                      "echo rank >>file",
		"a rewrite of the same stamp":    "cp -p file ../.gorun/was; echo rank >file; touch -r ../.gorun/was file",
		"a link":                         "ln -s rank link",
		"a changed link":                 "ln -sf rank sent-link",
		"a file beside the tree":         "echo rank >../output",
		"a file among Python's caches":   "mkdir __pycache__; echo rank >__pycache__/model.pt",
		"a compiled file out of caches":  "echo rank >module.pyc",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "echo user >file; ln -s file sent-link; mkdir old; : >old/empty")
			bystander, writer := s.start(), s.start()
			theirs := bystander.bringWhole("a", 5).Dir
			dir := writer.bringWhole("a", 0).Dir
			// The seal is later than any directory, whose time therefore shows no change.
			sh(t, dir, `until [ ../.gorun/sealed -nt old ]; do touch ../.gorun/sealed; done; `+rank)
			written := describe(t, dir)
			writer.abandon() // as when gorun is killed, so that nothing is noted
			wantEqual(t, "the other job's files", describe(t, theirs), describe(t, s.code))
			for _, project := range []string{"code", "p1", "p2", "p3"} {
				if project != "code" {
					must(t, os.Rename(s.code, s.top+"/"+project))
					s.code = s.top + "/" + project
				}
				s.run(0, ":")
			}
			wantEqual(t, "the ranks' files", describe(t, dir), written)
			wantEqual(t, "the snapshots", s.snapshots("a"), []string{"job1", "job2", "job4", "job5", "job6"})
		})
	}
}

func TestSnapshotsWithOnlyCachesDoNotPileUp(t *testing.T) {
	s := newSite(t, "mkdir pkg; echo user >pkg/file")
	var jobs []*testJob
	for range 5 {
		j := s.start()
		sh(t, j.bring("a").Dir, "mkdir __pycache__ pkg/__pycache__; : >__pycache__/a.cpython-39.pyc; : >pkg/__pycache__/b.cpython-39.pyc.1402")
		jobs = append(jobs, j)
	}
	t.Log("a host that crashed counts as gone after a day")
	must(t, jobs[0].hosts["a"].inUse.Close())
	jobs[0].hosts["a"].Host = NewHost(nil, nil)
	sh(t, jobs[0].hosts["a"].Dir, "touch -t 200102030405 ../.gorun/users/* ../.gorun/manifest")
	for _, j := range jobs[1:] {
		must(t, j.end())
	}
	wantEqual(t, "the number of snapshots", len(s.snapshots("a")), 1+keptIdle)

	t.Log("one whose output the user has removed goes too")
	dir := s.run(0, "echo rank >output")
	must(t, os.Remove(dir+"/output"))
	sh(t, dir, "touch -t 200102030405 ../.gorun/manifest")
	s.run(0, ":")
	if _, err := os.Stat(dir); err == nil {
		t.Errorf("%s is still there", dir)
	}
}

func TestASnapshotOfAnotherFormatIsLeftAlone(t *testing.T) {
	s := newSite(t, "echo user >file")
	dir := s.run(5, ":")
	sh(t, dir, "printf 'gorun snapshot 2\nX\ncode' >../.gorun/about")
	s.run(5, ":")
	wantEqual(t, "the snapshots", s.snapshots("a"), []string{"job1", "job2"})
}

func TestSearchPathsFollowTheFiles(t *testing.T) {
	s := newSite(t, "mkdir -p src bin .venv/bin; echo '*' >.venv/.gitignore")
	j := s.start()
	c := j.bring("a").Copy
	given := strings.ReplaceAll("PATH=@/.venv/bin:@/bin:/bin PYTHONPATH=@/src/:@:@-other:src: LD_LIBRARY_PATH=/lib DATA=@/src", "@", s.code)
	wantEqual(t, "the variables", c.Variables(j.config, strings.Fields(given)), []string{
		"PATH=" + s.code + "/.venv/bin:" + c.Dir + "/bin:/bin", "PYTHONPATH=" + c.Dir + "/src:" + c.Dir + ":" + s.code + "-other:src:"})
	wantEqual(t, "the variables", c.Variables(j.config, nil), nil)
}
