// Package output owns what a job prints. Its readers of the job's events turn the
// ranks' raw bytes into prefixed lines on the console and in log files, never
// mixing two ranks in one line, and keep gorun's own messages clear of them.
package output

import (
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/common/tail"
	"github.com/gorun/gorun/launcher/internal/common/tty"
	"github.com/gorun/gorun/launcher/internal/launchside/display"
)

var streamNames = [2]string{"stdout", "stderr"}

// Console says where a job's output is shown.
type Console struct {
	Config
	Stdout, Stderr io.Writer
	// Level is the least of gorun's messages that is shown, and Format makes its lines.
	Level  zerolog.Level
	Format func(event.Message) string
	// Failed hears the first error in writing the ranks' output to each file. That
	// is syscall.EPIPE once the reader has gone.
	Failed func(error)
}

// Readers returns one reader for stdout and one for stderr, so that either may be stuck alone,
// or one for both if they are the same file. Config must be valid.
func (c Console) Readers() []event.Reader {
	var readers []event.Reader
	for _, p := range c.panes() {
		readers = append(readers, event.Reader{Name: "the reader of " + p.name(), Wants: p.wants, Read: p.read, Patience: event.Forever})
	}
	return readers
}

func (c Console) panes() []*pane {
	shown, _ := parseRanks(c.ShowRanks)
	newPane := func(w, other io.Writer, stdout, stderr bool) *pane {
		p := &pane{Console: c, shown: shown, takes: [2]bool{stdout, stderr}, streams: map[int]*[2]sink{}}
		if w == nil {
			w = io.Discard
		}
		p.user = tty.Of(w)
		if p.user != nil && c.AllowsEscapes() {
			p.display = display.New(terminal{p.user, w}, mayReachTerminal(other))
		} else {
			p.screen = &screen{w: w, holds: true, terminal: p.user != nil}
		}
		return p
	}
	if sameDestination(c.Stdout, c.Stderr) {
		return []*pane{newPane(c.Stderr, nil, true, true)}
	}
	return []*pane{newPane(c.Stdout, c.Stderr, true, false), newPane(c.Stderr, c.Stdout, false, true)}
}

// A sink is a stream on a screen, or a canvas on a display.
type sink interface {
	Write(chunk []byte) error
	Close() error
}

// A pane is one of the console's files.
type pane struct {
	Console
	shown rankSet
	// takes says whether it gets the ranks' stdout, and their stderr. gorun's own
	// messages go with stderr.
	takes [2]bool
	// user is nil unless the file is a terminal. It has either a screen or a display.
	user    *tty.User
	screen  *screen
	display *display.Display
	// prompted holds the ids of hidden ranks that are now shown, because they have had the keyboard.
	// Only wants uses it.
	prompted []int
	// streams are those of the ranks that have printed and not ended, by id.
	streams map[int]*[2]sink
	failed  bool
	// checked is set once --show-ranks has been compared with the job's size.
	checked bool
	// remindAfter is how long the wait from waitingSince must last to be logged again.
	waitingSince time.Time
	remindAfter  time.Duration
}

// StreamIndex returns 0 for stdout, and 1 for stderr.
func StreamIndex(stderr bool) int {
	if stderr {
		return 1
	}
	return 0
}

func (p *pane) name() string { return streamNames[StreamIndex(!p.takes[0])] }

func (p *pane) wants(e event.Event) bool {
	switch e := e.(type) {
	case event.Output:
		return p.takes[StreamIndex(e.Stderr)] && p.shows(e.Source)
	case event.OutputEnded:
		return p.shows(e.Source)
	case event.Keyboard:
		if p.user != nil && e.Source != nil && e.Prompt != "" && !p.shows(e.Source) {
			p.prompted = append(p.prompted, e.Source.ID)
		}
		return p.user != nil
	case event.Typed:
		return p.display != nil
	case event.Message:
		return p.takes[1] && e.Level >= p.Level
	case event.RankStarting:
		return p.takes[1] && e.Source.Slot.Rank == 0
	case event.ToolOutput, event.Waiting:
		return p.takes[1]
	}
	return false
}

func (p *pane) shows(source *event.Source) bool {
	if source.Service != "" {
		return len(p.shown) > 0
	}
	return p.shown.has(source.Slot.Rank) || slices.Contains(p.prompted, source.ID)
}

func (p *pane) read(e event.Event) {
	switch e := e.(type) {
	case event.Output:
		i := StreamIndex(e.Stderr)
		p.check(i, p.stream(e.Source, i).Write(e.Data))
	case event.OutputEnded:
		p.end(e.Source.ID)
	case event.Dropped:
		for id := range p.streams {
			p.end(id) // or the text after the gap would join an unfinished line
		}
	case event.Message:
		p.say(p.Format(e))
	case event.ToolOutput:
		p.say(e.Text)
	case event.Keyboard:
		p.showKeyboard(e)
	case event.Typed:
		p.display.Typed(e.Line)
	case event.Waiting:
		p.showWait(e)
	case event.RankStarting:
		p.checkShown(e.Source.Slot.Size)
	}
}

func (p *pane) say(lines string) {
	if p.display != nil {
		p.display.Say(lines)
	} else {
		p.screen.say(lines)
	}
}

func (p *pane) setStatus(text string) {
	if p.display != nil {
		p.display.SetStatus(tail.Printable([]byte(text)))
	}
}

func (p *pane) showKeyboard(keyboard event.Keyboard) {
	prompt := display.Prompt{Rank: -1}
	if source := keyboard.Source; source != nil {
		prompt = display.Prompt{Rank: source.Slot.Rank, Editing: keyboard.Editing}
		if keyboard.Moved {
			p.log(zerolog.InfoLevel, fmt.Sprintf("rank %d on %s has the keyboard", source.Slot.Rank, source.Slot.Host))
		}
		if p.takes[0] && keyboard.Prompt != "" && !p.shown.has(source.Slot.Rank) && p.streams[source.ID] == nil {
			p.check(0, p.stream(source, 0).Write([]byte(keyboard.Prompt))) // it was printed while the rank was hidden
		}
	}
	if p.display != nil {
		p.display.SetPrompt(prompt)
	}
}

func (p *pane) stream(source *event.Source, i int) sink {
	if p.streams[source.ID] == nil {
		p.streams[source.ID] = new([2]sink)
	}
	s := &p.streams[source.ID][i]
	if *s != nil {
		return *s
	}
	prefix, rank := p.labelOf(source, i), source.Slot.Rank
	if source.Service != "" {
		rank = math.MaxInt32 + source.ID // Its rows come after the ranks', and it has a colour of its own.
	}
	if p.display == nil {
		*s = &stream{screen: p.screen, prefix: prefix}
	} else {
		*s = p.display.Open(rank, i, func() display.Prefix { return prefix.onDisplay(rank) })
	}
	return *s
}

func (p *pane) end(id int) {
	if streams := p.streams[id]; streams != nil {
		delete(p.streams, id)
		for i, s := range streams {
			if s != nil {
				p.check(i, s.Close())
			}
		}
	}
}

func (p *pane) check(stream int, err error) {
	if err != nil && !p.failed {
		p.failed = true
		p.Failed(fmt.Errorf("cannot write to %s: %w", streamNames[stream], err))
	}
}

func (p *pane) log(level zerolog.Level, text string) {
	if m := (event.Message{Level: level, Text: text}); p.wants(m) {
		p.read(m)
	}
}

func (p *pane) checkShown(size int) {
	if !p.checked && len(p.shown) > 0 && !slices.ContainsFunc(p.shown, func(r rankRange) bool { return r.first < size }) {
		p.log(zerolog.WarnLevel, fmt.Sprintf("--show-ranks %s shows nothing: the highest rank is %d", p.ShowRanks, size-1))
	}
	p.checked = true
}

// showWait keeps a live line on a terminal, unless NO_COLOR is set or gorun is in
// a shell's background. Elsewhere it logs a wait of over 2 s, ever more seldom.
func (p *pane) showWait(w event.Waiting) {
	const first = 2 * time.Second
	if !w.Since.Equal(p.waitingSince) {
		p.waitingSince, p.remindAfter = w.Since, 0
	}
	switch {
	case w.What == "":
		p.setStatus("")
	case p.display != nil && p.user.InForeground():
		p.setStatus("gorun: waiting for " + w.What)
	case time.Since(w.Since) >= max(p.remindAfter, first):
		p.remindAfter = 4 * max(p.remindAfter, first)
		p.setStatus("")
		p.log(zerolog.InfoLevel, "waiting for "+w.What)
	}
}
