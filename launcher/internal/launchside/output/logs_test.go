package output

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/hostfile"
)

func readFile(t *testing.T, dir, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// wantLogs compares the files under dir that are not empty.
func wantLogs(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && entry.Name() != messagesFile {
			if text := readFile(t, dir, name); text != "" {
				got[name] = text
			}
		}
		return err
	})
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("logs differ (error %v):\n%s", err, diff)
	}
}

func TestLogsArePaddedToTheHighestRank(t *testing.T) {
	for size, name := range map[int]string{1: "rank.0", 10: "rank.0", 11: "rank.00", 101: "rank.000"} {
		dir := filepath.Join(t.TempDir(), "new", "logs")
		p := newRig(t, Console{Config: Config{Dir: dir}})
		say(t, p.open(hostfile.Slot{Size: size}, 0), true, "1%\r2%")
		wantLogs(t, dir, map[string]string{name + "/stderr": "[0]<stderr>:1%\r[0]<stderr>:2%"})
		if got := readFile(t, dir, name+"/stdout"); got != "" {
			t.Errorf("a silent stream's log holds %q", got)
		}
		p.close()
	}
}

func TestEarlierAttemptsAreKept(t *testing.T) {
	dir := t.TempDir()
	for _, job := range []string{"old", "new"} {
		p := newRig(t, Console{Config: Config{Dir: dir, Prefix: new("")}})
		for attempt := range 3 {
			for _, r := range openRanks(p, 1, attempt) {
				say(t, r, false, fmt.Sprint(job, attempt))
				r.close()
			}
		}
		p.close()
	}
	wantLogs(t, dir, map[string]string{
		"run.0/attempt.0/rank.0/stdout": "old0\n",
		"run.0/attempt.1/rank.0/stdout": "old1\n",
		"run.0/rank.0/stdout":           "old2\n",
		"attempt.0/rank.0/stdout":       "new0\n",
		"attempt.1/rank.0/stdout":       "new1\n",
		"rank.0/stdout":                 "new2\n",
	})
}

func TestASecondRunSetsOnlyGorunsFilesAside(t *testing.T) {
	dir := t.TempDir()
	// The ranks' files are as the first release left them.
	want := map[string]string{"rank.00/checkpoint": "mine", "gorun.log": "mine", "run.4/rank.0/stdout": "oldest"}
	earlier := map[string]string{"rank.00/stdout": "a", "rank.10/stderr": "b", "attempt.0/rank.00/stdout": "c"}
	for _, files := range []map[string]string{want, earlier} {
		for name, text := range files {
			path := filepath.Join(dir, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
	}
	p := newRig(t, Console{Config: Config{Dir: dir, Prefix: new("")}})
	say(t, openRanks(p, 1, 0)[0], false, "new\n")
	p.close()
	for name, text := range earlier {
		want["run.5/"+name] = text
	}
	want["rank.0/stdout"] = "new\n"
	wantLogs(t, dir, want)
	if _, err := os.Stat(filepath.Join(dir, "rank.10")); err == nil {
		t.Error("an emptied folder is left")
	}
}

func TestAJobFollowsItsFilesWhenALaterOneMovesThem(t *testing.T) {
	config := Config{Dir: t.TempDir(), Prefix: new("")}
	first, second := newRig(t, Console{Config: config}), newRig(t, Console{Config: config})
	first.logs.spare = 0
	r := openRanks(first, 1, 0)[0]
	say(t, r, false, "one\n")
	say(t, openRanks(second, 1, 0)[0], false, "other\n")
	say(t, r, false, "two\n")
	r.close()
	say(t, openRanks(first, 1, 1)[0], false, "three\n")
	first.close()
	second.close()
	wantLogs(t, config.Dir, map[string]string{
		"run.0/attempt.0/rank.0/stdout": "one\ntwo\n", "run.0/rank.0/stdout": "three\n", "rank.0/stdout": "other\n"})
}

func TestAnElasticJobAppendsToARanksLog(t *testing.T) {
	dir := t.TempDir()
	p := newRig(t, Console{Config: Config{Dir: dir, Prefix: new("{host}:")}})
	first := p.open(hostfile.Slot{Host: "a", Size: 2}, 0)
	say(t, first, false, "unfinished")
	second := p.open(hostfile.Slot{Host: "b", Size: 20}, 0)
	say(t, second, false, "one\n")
	first.close()
	say(t, second, false, "two\n")
	p.close()
	wantLogs(t, dir, map[string]string{"rank.0/stdout": "a:unfinished\nb:one\nb:two\n"})
}

func TestAFullDiskIsWarnedOfOnce(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /dev/full")
	}
	dir := t.TempDir()
	for _, rank := range []string{"rank.0", "rank.1"} {
		if err := os.Mkdir(filepath.Join(dir, rank), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.Symlink("/dev/full", filepath.Join(dir, rank, "stdout")); err != nil {
			t.Fatal(err)
		}
	}
	var console recorder
	p := newRig(t, Console{Stdout: &console, Stderr: &console, Config: Config{Dir: dir, Prefix: new("")}})
	for _, r := range openRanks(p, 3, 0) {
		say(t, r, false, "line\n")
	}
	p.close()
	warning, rest, _ := strings.Cut(console.String(), "\n")
	if !strings.Contains(warning, "rank.0/stdout: no space left") || rest != "line\nline\nline\n" {
		t.Errorf("the console has %q", console.String())
	}
	wantLogs(t, dir, map[string]string{"rank.2/stdout": "line\n"})
}

func TestALogResumesOnANewLine(t *testing.T) {
	dir := t.TempDir()
	p := newRig(t, Console{Config: Config{Dir: dir}})
	r := openRanks(p, 1, 0)[0]
	say(t, r, false, "the disk fi")
	if err := p.logs.ranks["rank.0"][0].file.Close(); err != nil {
		t.Fatal(err)
	}
	say(t, r, false, "lls up\n")
	p.logs.ranks["rank.0"][0].release()
	say(t, r, false, "cleared\n")
	p.close()
	wantLogs(t, dir, map[string]string{"rank.0/stdout": "[0]<stdout>:the disk fi\n[0]<stdout>:cleared\n"})
}

func TestLogsKeepFewFilesOpen(t *testing.T) {
	openFiles := func() int {
		entries, err := os.ReadDir("/dev/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(entries)
	}
	dir := t.TempDir()
	p := newRig(t, Console{Config: Config{Dir: dir, Prefix: new("")}})
	p.logs.spare = 5
	before, want := openFiles(), map[string]string{}
	for rank, r := range openRanks(p, 50, 0) {
		say(t, r, false, "one\n")
		say(t, r, false, "two\n")
		want[fmt.Sprintf("rank.%02d/stdout", rank)] = "one\ntwo\n"
	}
	if n := openFiles() - before; n > 5 {
		t.Errorf("%d files are open, want 5", n)
	}
	p.close()
	if n := openFiles() - before; n > 0 {
		t.Errorf("%d files are open after Close", n)
	}
	wantLogs(t, dir, want)
}

func TestABadDirectoryIsRefused(t *testing.T) {
	_, err := Logs(Config{Dir: "/dev/null/logs"}, nil, nil)
	if err == nil || !strings.Contains(err.Error(), "/dev/null/logs: not a directory") {
		t.Errorf("got %v", err)
	}
}

func BenchmarkTenThousandRanksWithLogs(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for b.Loop() {
		before := heap()
		p := newRig(b, Console{Config: Config{Dir: b.TempDir()}})
		for _, r := range openRanks(p, 10_000, 0) {
			say(b, r, false, string(flood[:250]))
			say(b, r, true, string(flood[:250]))
		}
		b.ReportMetric((heap()-before)/10_000, "B/rank")
		p.close()
	}
}
