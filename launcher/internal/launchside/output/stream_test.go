package output

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
)

// A recorder is a console that may be read while timers write to it.
type recorder struct {
	mu     sync.Mutex
	data   bytes.Buffer
	writes int
}

func (r *recorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writes++
	return r.data.Write(p)
}

func (r *recorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.data.String()
}

// A rig hands events straight to the readers of a console and its logs.
type rig struct {
	// turn makes ranks that print side by side take turns, as the bus does.
	turn   sync.Mutex
	panes  []*pane
	logs   *logDir
	opened []rank
	// failure is what the console has reported.
	failure error
}

type rank struct {
	*rig
	source *event.Source
}

func newRig(t testing.TB, c Console) *rig {
	t.Helper()
	r := &rig{}
	c.Format = func(m event.Message) string { return m.Text + "\n" }
	c.Failed = func(err error) { r.failure = err }
	r.panes = c.panes()
	if c.Dir != "" {
		var err error
		r.logs, err = newLogDir(c.Config, func(text string) { r.publish(event.Message{Text: text}) })
		if err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func (r *rig) publish(e event.Event) {
	if r.logs != nil && r.logs.wants(e) {
		r.logs.read(e)
	}
	for _, p := range r.panes {
		if p.wants(e) {
			p.read(e)
		}
	}
}

func (r *rig) open(slot hostfile.Slot, attempt int) rank {
	opened := rank{r, &event.Source{ID: len(r.opened), Slot: slot, Attempt: attempt}}
	r.opened = append(r.opened, opened)
	r.publish(event.RankStarting{Source: opened.source})
	return opened
}

func (r *rig) close() {
	for _, opened := range r.opened {
		opened.close()
	}
	r.publish(event.Waiting{})
}

func (r rank) write(stderr bool, data []byte) error {
	r.turn.Lock()
	defer r.turn.Unlock()
	r.publish(event.Output{Source: r.source, Stderr: stderr, Data: data})
	return r.failure
}

func (r rank) close() {
	r.turn.Lock()
	defer r.turn.Unlock()
	r.publish(event.OutputEnded{Source: r.source})
}

func openRanks(p *rig, size, attempt int) []rank {
	ranks := make([]rank, size)
	for i := range ranks {
		ranks[i] = p.open(hostfile.Slot{Host: "node", Rank: i, Size: size}, attempt)
	}
	return ranks
}

func say(t testing.TB, r rank, stderr bool, text string) {
	t.Helper()
	if err := r.write(stderr, []byte(text)); err != nil {
		t.Error(err)
	}
}

// play runs steps such as "0 text" (rank 0 prints), "1! text" (on stderr), "0."
// (rank 0 exits), "pause" and "message text" against a console that is a pipe,
// and returns what it has received.
func play(t *testing.T, steps ...string) (got string) {
	synctest.Test(t, func(t *testing.T) {
		var console recorder
		p := newRig(t, Console{Stdout: &console, Stderr: &console, Config: Config{Prefix: new("{rank}:")}})
		ranks := openRanks(p, 2, 0)
		for _, step := range steps {
			switch who, text, _ := strings.Cut(step, " "); who {
			case "pause":
				time.Sleep(time.Second)
			case "message":
				p.publish(event.Message{Text: text})
			case "0.", "1.":
				ranks[who[0]-'0'].close()
			default:
				say(t, ranks[who[0]-'0'], strings.HasSuffix(who, "!"), text)
			}
		}
		got = console.String()
		p.close()
	})
	return got
}

func TestRowsInAPipe(t *testing.T) {
	for _, c := range []struct {
		name, want string
		steps      []string
	}{
		{"every line has a prefix", "0:a\n0:\n0:b\n", []string{"0 a\n\nb\n"}},
		{"a slow line stays whole", "1:x\n0:ab\n", []string{"0 a", "pause", "1 x\n", "0 b\n"}},
		{"stderr does not enter stdout's line", "0:x\n0:ab\n", []string{"0 a", "0! x\n", "0 b\n"}},
		{"the last line gets its newline", "0:a\n1:x\n", []string{"0 a", "0.", "0.", "1 x\n"}},
		{"bytes are not text", "0:\xff\x00\xc3\n", []string{"0 \xff\x00", "0 \xc3\n"}},
		{"CRLF is one line end", "0:a\r\n0:b\r\r\n", []string{"0 a\r\nb\r\r\n"}},
		{"a CRLF cut in two", "1:x\n0:a\r\n", []string{"0 a\r", "1 x\n", "0 \n"}},
		{"a CRLF cut by a pause", "0:a\r\n1:x\n0:b\n", []string{"0 a\r", "pause", "1 x\n", "0 \nb\n"}},
		{"a frame that ends in CR moves", "0:1%\r0:2%\r", []string{"0 1%\r", "pause", "0 2%\r", "pause"}},
		{"a frame that follows CR moves", "0:\r0:1%\r0:2%", []string{"0 \r1%", "pause", "0 \r2%", "pause"}},
		{"a bar that never pauses moves", "0:1%\r0:2%\r", []string{"0 1%", "0 \r2%", "0 \r3%"}},
		{"a bar makes way", "0:\r0:1%\n1:x\n0:2%\n", []string{"0 \r1%", "pause", "1 x\n", "0 \r2%", "pause", "0 \n"}},
		{"a bar's last frame is not repeated", "0:\r0:9%\n1:x\n", []string{"0 \r9%", "pause", "1 x\n", "0 \r", "0 \n", "0."}},
		{"a frame that goes on is drawn whole", "0:\r0:a\n1:x\n0:ab\n", []string{"0 \ra", "pause", "1 x\n", "0 b\n"}},
		{"a bar left by its rank is ended", "0:1%\r\n", []string{"0 1%\r", "pause", "0."}},
		{"a message starts its own line", "0:1%\r\nnote\n", []string{"0 1%\r", "pause", "message note"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := play(t, c.steps...); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func randomLine(random *rand.Rand) string {
	line := make([]byte, []int{0, 1, 80, 80, 5000, 200_000}[random.IntN(6)])
	for i := range line {
		line[i] = byte(random.Uint32())
		if line[i] == '\n' || line[i] == '\r' {
			line[i] = ' '
		}
	}
	return string(line) + []string{"\n", "\n", "\r\n"}[random.IntN(3)]
}

func TestNoLineIsLostOrMixed(t *testing.T) {
	for seed := range uint64(5) {
		var console recorder
		dir := t.TempDir()
		p := newRig(t, Console{Stdout: &console, Stderr: &console, Config: Config{Dir: dir}})
		want := map[string]string{}
		var writers sync.WaitGroup
		for rank, r := range openRanks(p, 4, 0) {
			for i, name := range streamNames {
				random := rand.New(rand.NewPCG(seed, uint64(2*rank+i)))
				prefix := fmt.Sprintf("[%d]<%s>", rank, name)
				var text string
				for range 10 {
					line := randomLine(random)
					text, want[prefix] = text+line, want[prefix]+prefix+":"+line
				}
				text, want[prefix] = text+"end", want[prefix]+prefix+":end\n"
				writers.Go(func() {
					for text != "" {
						n := min(len(text), 1+random.IntN(1<<random.IntN(17)))
						say(t, r, i == 1, text[:n])
						text = text[n:]
					}
				})
			}
		}
		writers.Wait()
		p.close()

		got := map[string]string{}
		for line := range strings.Lines(console.String()) {
			prefix, _, _ := strings.Cut(line, ":")
			got[prefix] += line
		}
		if !cmp.Equal(got, want) {
			t.Errorf("seed %d: the console's lines are not the ranks'", seed)
		}
		if readFile(t, dir, "rank.3/stderr") != want["[3]<stderr>"] {
			t.Errorf("seed %d: the log's lines are not the rank's", seed)
		}
	}
}

// FuzzRows has rank 0 print 'a' and rank 1 'b' among line ends, cuts and pauses.
func FuzzRows(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		script := make([]byte, 40)
		for i := range script {
			script[i] = byte(random.Uint32())
		}
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		var steps []string
		var sent [2]string
		for _, b := range script {
			rank, piece := int(b&1), ""
			for _, bits := range []byte{b >> 1, b >> 3, b >> 5} {
				piece += []string{"", "ab"[rank : rank+1], "\r", "\n"}[bits&3]
			}
			sent[rank] += piece
			steps = append(steps, fmt.Sprint(rank, " ", piece))
			if b>>7 == 1 {
				steps = append(steps, "pause")
			}
		}
		raw := play(t, append(steps, "0.", "1.")...)
		var got [2]string
		for line := range strings.Lines(raw) {
			rank := int(line[0]-'0') & 1
			text := strings.ReplaceAll(line, fmt.Sprint(rank, ":"), "")
			if text == line || !strings.HasSuffix(text, "\n") || strings.Trim(text, "ab"[rank:rank+1]+"\r\n") != "" {
				t.Fatalf("line %q is not one rank's, after %q", line, steps)
			}
			got[rank] += text
		}
		// Frames may be overwritten or repeated, but each line's last one must appear, in order.
		for rank, text := range sent {
			frames := strings.Fields(got[rank])
			for line := range strings.Lines(text) {
				own := strings.Fields(line)
				for len(own) > 0 {
					if len(frames) == 0 {
						t.Fatalf("rank %d's line %q is missing from %q, after %q", rank, line, raw, steps)
					}
					if frames[0] == own[len(own)-1] {
						own = nil
					}
					frames = frames[1:]
				}
			}
		}
	})
}

func TestAnEndlessLineIsNotHeld(t *testing.T) {
	var console recorder
	p := newRig(t, Console{Stdout: &console, Config: Config{Prefix: new("{rank}:")}})
	ranks := openRanks(p, 2, 0)
	piece := strings.Repeat("a", maxLine/4)
	for range 4 {
		say(t, ranks[0], false, piece)
	}
	if console.writes != 0 {
		t.Fatal("a line within the limit was not held")
	}
	say(t, ranks[0], false, "a")
	say(t, ranks[0], false, "a")
	say(t, ranks[1], false, "x\n")
	say(t, ranks[0], false, "rest\n")
	if got, want := console.String(), "0:"+strings.Repeat(piece, 4)+"aa\n1:x\n0:rest\n"; got != want {
		t.Errorf("got %d bytes ending %q, want %d", len(got), got[max(0, len(got)-20):], len(want))
	}
}

func TestManyLongLinesShareOneLimit(t *testing.T) {
	p := newRig(t, Console{})
	const others = maxHeld - 4*longLine
	p.panes[0].screen.held = others
	ranks := openRanks(p, 4, 0)
	for i, size := range []int{2 * longLine, 2 * longLine, 2 * longLine, longLine} {
		say(t, ranks[i], false, strings.Repeat("a", size))
		if held, want := len(p.panes[0].streams[i][0].(*stream).row) > 0, i != 2; held != want {
			t.Errorf("line %d is held: %v, want %v", i, held, want)
		}
	}
	p.close()
	if held := p.panes[0].screen.held - others; held != 0 {
		t.Errorf("%d bytes are held after Close", held)
	}
}

var flood = bytes.Repeat([]byte(strings.Repeat("x", 99)+"\n"), 656)[:64<<10]

func TestAChunkIsOneWrite(t *testing.T) {
	var console recorder
	r := openRanks(newRig(t, Console{Stdout: &console}), 1, 0)[0]
	allocations := testing.AllocsPerRun(19, func() { _ = r.write(false, flood) })
	if console.writes != 20 || allocations > 20 {
		t.Errorf("20 chunks of 655 lines took %d writes, and %.0f allocations each", console.writes, allocations)
	}
}

func BenchmarkShortLines(b *testing.B) {
	r := openRanks(newRig(b, Console{}), 1, 0)[0]
	b.SetBytes(int64(len(flood)))
	b.ReportAllocs()
	for b.Loop() {
		if err := r.write(false, flood); err != nil {
			b.Fatal(err)
		}
	}
}
