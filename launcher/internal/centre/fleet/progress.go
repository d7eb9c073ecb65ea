package fleet

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
)

// This file tells the user what the fleet is doing.

// heldLog keeps the messages from before the job had a console, as when the planner
// reaches a host.
type heldLog struct {
	mu   sync.Mutex
	held []event.Message
	to   *zerolog.Logger
}

// Run is a zerolog.Hook.
func (l *heldLog) Run(e *zerolog.Event, level zerolog.Level, text string) {
	e.Discard()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.to == nil {
		l.held = append(l.held, event.Message{Level: level, Text: text})
	} else {
		l.to.WithLevel(level).Msg(text)
	}
}

// LogTo sends the fleet's messages to log, beginning with those that have been held.
func (f *Fleet) LogTo(log zerolog.Logger) {
	l := &f.messages
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range l.held {
		log.WithLevel(m.Level).Msg(m.Text)
	}
	l.held, l.to = nil, &log
}

// waits lists the calls of Await that are not done yet, oldest first.
type waits struct {
	mu   sync.Mutex
	list []*wait
}

type wait struct {
	what  func() string
	since time.Time
}

// Await has Waiting return the text of what, until done is called.
func (f *Fleet) Await(what func() string) (done func()) {
	w := &wait{what, time.Now()}
	f.waits.mu.Lock()
	defer f.waits.mu.Unlock()
	f.waits.list = append(f.waits.list, w)
	return func() {
		f.waits.mu.Lock()
		defer f.waits.mu.Unlock()
		f.waits.list = slices.DeleteFunc(f.waits.list, func(other *wait) bool { return other == w })
	}
}

// AwaitText is Await for a text that does not change.
func (f *Fleet) AwaitText(what string) (done func()) { return f.Await(func() string { return what }) }

// Waiting says what is being waited for, if anything. Since is zero where that is not known.
func (f *Fleet) Waiting() event.Waiting {
	f.waits.mu.Lock()
	list := slices.Clone(f.waits.list)
	f.waits.mu.Unlock()
	if len(list) == 0 {
		return event.Waiting{What: f.awaitedStage()}
	}
	latest := list[len(list)-1]
	return event.Waiting{What: latest.what(), Since: latest.since}
}

// awaitedStage finds the first host that is in a stage. It names that stage, all hosts that are in it,
// and the latest line that one of them has printed.
func (f *Fleet) awaitedStage() string {
	hosts := f.Hosts()
	slices.SortFunc(hosts, func(a, b *Host) int { return strings.Compare(a.Name, b.Name) })
	var first *Stage
	var names []string
	printed := ""
	for _, h := range hosts {
		h.mu.Lock()
		first = cmp.Or(first, h.stage)
		if first != nil && h.stage == first {
			names, printed = append(names, h.Name), cmp.Or(printed, h.printed)
		}
		h.mu.Unlock()
	}
	if first == nil {
		return ""
	}
	what := first.Name
	if first.Progress != nil {
		what = first.Progress()
	}
	return strings.TrimSuffix(what+" on "+hostfile.Fold(names)+": "+printed, ": ")
}
