package record

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLog(t *testing.T) (Log, *LogWriter) {
	log := Store(t.TempDir()).Log("id")
	w, err := log.Create()
	check(t, err)
	return log, w
}

func read(t *testing.T, log Log, from, last int64) (text string, next int64) {
	t.Helper()
	next, err := log.Read(from, last, func(c Chunk) error {
		text += string(c.Data)
		return nil
	})
	check(t, err)
	return text, next
}

func TestAReaderGoesOnWhereverTheWriterWas(t *testing.T) {
	log, w := newLog(t)
	for _, line := range []string{"one\n", "two\n", "three\n"} {
		w.Put(Chunk{Data: []byte(line)})
	}
	if text, _ := read(t, log, 0, 3); text != "three\n" {
		t.Errorf("the tail is %q", text)
	}
	whole, err := os.ReadFile(log.file(0))
	check(t, err)
	for cut := range whole {
		check(t, os.WriteFile(log.file(0), whole[:cut], 0o600))
		before, next := read(t, log, 0, 0)
		check(t, os.WriteFile(log.file(0), whole, 0o600))
		if after, _ := read(t, log, next, 0); before+after != "one\ntwo\nthree\n" {
			t.Errorf("cut at %d: %q, then %q", cut, before, after)
		}
	}
}

func TestALogKeepsItsEndAndSaysSo(t *testing.T) {
	log, w := newLog(t)
	const chunks = 150
	for i := range chunks {
		w.Put(Chunk{Data: bytes.Repeat([]byte{byte(i)}, maxChunk)})
	}
	var got []byte
	_, err := log.Read(0, 0, func(c Chunk) error {
		if gap := bytes.Contains(c.Data[:40], []byte("no longer kept")); gap != (got == nil) {
			t.Errorf("after %d chunks: %.40q", len(got), c.Data)
		}
		got = append(got, c.Data[0])
		return nil
	})
	check(t, err)
	for i, number := range got[1:] {
		if int(number) != chunks-len(got)+1+i {
			t.Fatalf("the chunks are %v", got[1:])
		}
	}
	if size := log.Size(); size > 128<<20 || size < 100<<20 {
		t.Errorf("%d MiB are kept", size>>20)
	}
}

func TestALogNotesWhatAFullDiskCost(t *testing.T) {
	log, w := newLog(t)
	w.Put(Chunk{Data: []byte("before\n")})
	good := w.file
	w.file, _ = os.Open(good.Name())
	w.Put(Chunk{Data: []byte("lost\n")})
	w.file = good
	w.Put(Chunk{Data: []byte("after\n")})
	if text, _ := read(t, log, 0, 0); !strings.HasPrefix(text, "before\ngorun: warning: some output is missing") || !strings.HasSuffix(text, "\nafter\n") {
		t.Errorf("got %q", text)
	}
}

func prune(t *testing.T, s Store, now time.Time) {
	t.Helper()
	_, err := s.Prune(now, func(error) {})
	check(t, err)
}

func TestPruneKeepsTheBounds(t *testing.T) {
	const day = 24 * time.Hour
	s, now := Store(t.TempDir()), time.Now()
	for _, job := range []struct {
		Job
		age  time.Duration
		size int64
	}{
		{Job{ID: "running", State: Running, Detached: true}, 0, keepBytes},
		{Job{ID: "recent", State: Ended, Detached: true}, time.Hour, keepBytes / 2},
		{Job{ID: "killed", State: Running}, 2 * time.Hour, 0},
		{Job{ID: "forgotten", State: Running}, 2 * day, 0},
		{Job{ID: "lastweek", State: Ended, Detached: true}, 7 * day, 1},
		{Job{ID: "toomuch", State: Ended, Detached: true}, 8 * day, keepBytes / 2},
	} {
		check(t, s.Save(Record{Version: Version, Job: job.Job}))
		check(t, os.Chtimes(s.path(job.ID+ownSuffix), now, now.Add(-job.age)))
		if job.Detached {
			w, err := s.Log(job.ID).Create()
			check(t, err)
			check(t, w.file.Truncate(job.size))
		}
	}
	check(t, s.Save(Record{Version: Version + 1, Job: Job{ID: "later"}}))
	wantFiles := func(want string) {
		t.Helper()
		names, _ := filepath.Glob(s.path("*"))
		if got := strings.ReplaceAll(strings.Join(names, " "), string(s)+"/", ""); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	prune(t, s, now)
	wantFiles("forgotten.json killed.json lastweek.json lastweek.log later.json recent.json recent.log running.json running.log toomuch.json")
	prune(t, s, now.Add(31*day))
	wantFiles("later.json")
}

func TestPruneSparesWhatMayRunAndWhatIsNotItsOwn(t *testing.T) {
	s := Store(t.TempDir())
	for _, r := range []Record{
		{Job: Job{ID: "coordinated", State: Running, Detached: true}, Copy: true},
		{Job: Job{ID: "finished", State: Ended, Detached: true}, Copy: true},
		{Job: Job{ID: "suspended", State: Running}, Process: lineage.Self()},
	} {
		r.Version = Version
		check(t, s.Save(r))
	}
	for _, name := range []string{"train.log", "download.part", "abcdefghijklmnop.log", "abcdefghijklmnop.ABCDEFGH.part"} {
		check(t, os.WriteFile(s.path(name), nil, 0o600))
	}
	prune(t, s, s.Now().Add(2*keepFor))
	left, err := fs.Glob(os.DirFS(string(s)), "*")
	check(t, err)
	if want := []string{"coordinated.copy", "download.part", "suspended.json", "train.log"}; !slices.Equal(left, want) {
		t.Errorf("got %q, want %q", left, want)
	}
}

func TestTheLaterJobFollowsWhateverItsClockSays(t *testing.T) {
	s := Store(t.TempDir())
	first := Record{Version: Version, Job: Job{ID: "first", Name: "bert", Detached: true, Started: time.Now()}}
	second := Record{Version: Version, Job: Job{ID: "second", Name: "bert", Started: first.Started.Add(-time.Hour)}}
	s.Number(&first)
	for second.Serial <= first.Serial { // A file system's clock moves in steps.
		s.Number(&second)
	}
	if !second.Follows(first) || first.Follows(second) {
		t.Errorf("the records are %+v and %+v", first, second)
	}
}

// A hole may begin and end anywhere, in a header or in the output.
func TestAHoleIsNotedAndTheRestShown(t *testing.T) {
	log, w := newLog(t)
	const chunk = headerSize + len("a00\nb00\n")
	for i := range 12 {
		w.Put(Chunk{Data: fmt.Appendf(nil, "a%02d\nb%02d\n", i, i)})
	}
	whole, err := os.ReadFile(log.file(0))
	check(t, err)
	for from := 2 * chunk; from < 3*chunk; from++ {
		for to := 6 * chunk; to < 7*chunk; to++ {
			holed := slices.Clone(whole)
			clear(holed[from:to])
			check(t, os.WriteFile(log.file(0), holed, 0o600))
			text, next := read(t, log, 0, 0)
			before, after, _ := strings.Cut(text, holeNote)
			if !strings.HasPrefix(before, "a00\nb00\na01\nb01\n") || !strings.Contains(after, "a07\nb07\n") || !strings.HasSuffix(after, "b11\n") ||
				strings.Contains(after, holeNote) || strings.ContainsAny(text, "\x00\x01") || next != int64(len(whole)) {
				t.Fatalf("with zeros from %d to %d, got %q and position %d", from, to, text, next)
			}
			if to <= 6*chunk+headerSize && !strings.Contains(after, "b06\n") {
				t.Fatalf("with zeros from %d to %d, a whole line is left out of %q", from, to, text)
			}
		}
	}
}

func TestAFileThatHasLostItsEndIsNoted(t *testing.T) {
	log, w := newLog(t)
	w.Put(Chunk{Data: []byte("one\n")})
	w.Put(Chunk{Data: []byte("two\n")})
	check(t, w.nextFile())
	w.Put(Chunk{Data: []byte("three\n")})
	check(t, os.Truncate(log.file(0), 12))
	if text, _ := read(t, log, 0, 0); text != "one\n"+holeNote+"three\n" {
		t.Errorf("got %q", text)
	}
}

func TestZerosThatARankPrintedAreNoHole(t *testing.T) {
	log, w := newLog(t)
	zeros := string(make([]byte, 8192))
	w.Put(Chunk{Data: []byte(zeros)})
	w.Put(Chunk{Data: []byte(zeros)})
	if text, _ := read(t, log, 0, 0); text != zeros+zeros {
		t.Errorf("got %d bytes: %q", len(text), strings.Trim(text, "\x00"))
	}
}

func TestListSkipsWhatItCannotReadAndClosesTheStore(t *testing.T) {
	s := Store(t.TempDir())
	check(t, os.Chmod(string(s), 0o755))
	for name, text := range map[string]string{
		"good.json": `{"version":1,"id":"good","added_later":true}`, "good.copy": `{"version":1,"id":"good","name":"the copy"}`,
		"later.json": `{"version":3,"id":7}`, "torn.json": `{"version":1,"i`, "x.json": `{"version":1,"id":"../other"}`,
	} {
		check(t, os.WriteFile(s.path(name), []byte(text), 0o600))
	}
	var skipped []string
	records, err := s.List(func(err error) { skipped = append(skipped, strings.TrimPrefix(err.Error(), string(s))[:20]) })
	check(t, err)
	if len(records) != 1 || records[0].Title() != "job good" {
		t.Errorf("the records are %v", records)
	}
	if !slices.Equal(skipped, []string{"/later.json has form", "/torn.json is damage", "/x.json is damaged; "}) {
		t.Errorf("skipped %q", skipped)
	}
	if info, _ := os.Stat(string(s)); info.Mode().Perm() != 0o700 {
		t.Errorf("the store's mode is %v", info.Mode())
	}
}

func TestTheIndexListsWhatTheRecordsDo(t *testing.T) {
	s := Store(t.TempDir())
	for i := range 2 * indexLag {
		job := Job{ID: fmt.Sprint("job", i), Name: "bert", State: Ended, ExitCode: new(i % 2), Started: time.Unix(int64(i), 7).UTC(), Command: []string{"true"}}
		origin := lineage.Origin{SchedulerJob: "47", Processes: []lineage.Process{{Space: "here", PID: i, Start: 5}}}
		check(t, s.Save(Record{Version: Version, Job: job, Origin: origin, Serial: int64(i), LogBytes: 9, Unlisted: i == 3, Superseded: i == 4}))
	}
	list := func() []Record {
		records, err := s.List(func(err error) { t.Error(err) })
		check(t, err)
		return records
	}
	fromFiles := list()
	check(t, os.WriteFile(s.path("job7.json"), nil, 0o600)) // Only the index can now list it.
	s.Remove(fromFiles[0].Job)
	if diff := cmp.Diff(fromFiles[1:], list(), cmp.AllowUnexported(Record{})); diff != "" {
		t.Error(diff)
	}
}
