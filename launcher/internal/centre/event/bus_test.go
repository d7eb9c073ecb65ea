package event

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var chunk = Output{Data: make([]byte, 64<<10)}

// gated is a reader that takes nothing until its gate is opened.
type gated struct {
	gate          chan struct{}
	chunks, drops int
	messages      string
}

func subscribe(t *testing.T, b *Bus, name string, patience time.Duration, open bool) *gated {
	g := &gated{gate: make(chan struct{})}
	if open {
		close(g.gate)
	}
	b.Subscribe(Reader{Name: name, Patience: patience, Read: func(e Event) {
		<-g.gate
		switch e := e.(type) {
		case Output:
			g.chunks++
		case Dropped:
			g.drops++
		case Message:
			g.messages += e.Text + "\n"
		}
	}})
	t.Cleanup(b.Close)
	return g
}

func flood(b *Bus, chunks int, urgent bool) {
	for range chunks {
		b.Print(chunk, func() bool { return urgent })
	}
}

func TestAStuckConsoleSlowsOutputAndLosesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBus()
		console, logs := subscribe(t, b, "console", Forever, false), subscribe(t, b, "logs", time.Second, true)
		go flood(b, 1000, false)
		time.Sleep(time.Hour)
		synctest.Wait()
		if !b.Holding() || logs.chunks > paceAt/len(chunk.Data) {
			t.Errorf("%d chunks got past it", logs.chunks)
		}
		close(console.gate)
		synctest.Wait()
		if !b.Flush(t.Context()) || console.chunks != 1000 || logs.chunks != 1000 || logs.messages != "" {
			t.Errorf("%+v and %+v", console, logs)
		}
	})
}

func TestUrgentOutputPassesAStuckConsoleWhoseQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBus()
		console, logs := subscribe(t, b, "console", Forever, false), subscribe(t, b, "logs", time.Second, true)
		for range 100 {
			flood(b, 10, true)
			synctest.Wait()
		}
		b.Publish(Message{Text: "the verdict"})
		close(console.gate)
		if b.Flush(t.Context()) || console.chunks > MaxBacklog/len(chunk.Data) || console.drops != 1 || logs.chunks != 1000 {
			t.Errorf("%+v and %+v", console, logs)
		}
		if !strings.HasPrefix(console.messages, "console fell over 32 MiB behind") || !strings.HasSuffix(console.messages, "output\nthe verdict\n") {
			t.Errorf("the console was told %q", console.messages)
		}
	})
}

func TestAStuckFileIsWarnedOfAndLeftBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBus()
		console, logs := subscribe(t, b, "console", Forever, true), subscribe(t, b, "logs", time.Second, false)
		flood(b, 100, false)
		if !b.Flush(t.Context()) || console.chunks != 100 || !strings.HasPrefix(console.messages, "writing logs has been blocked for 1s") {
			t.Errorf("%+v", console)
		}
		close(logs.gate)
		synctest.Wait()
		if logs.chunks != 100 {
			t.Errorf("the logs caught up with %d chunks", logs.chunks)
		}
	})
}

func TestAReaderWithNoPatienceHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBus()
		caller := subscribe(t, b, "", 0, false)
		flood(b, 1000, false)
		if !b.Flush(t.Context()) {
			t.Error("its loss counts as the console's")
		}
		close(caller.gate)
		synctest.Wait()
		if caller.drops != 1 || caller.messages != "" {
			t.Errorf("%+v", caller)
		}
	})
}

func TestCutLetsAMessagePassTheOutputBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBus()
		console := subscribe(t, b, "console", Forever, false)
		go flood(b, 100, false)
		synctest.Wait()
		if b.Cut() {
			t.Error("the output counts as whole")
		}
		b.Publish(Message{Text: "the verdict"})
		close(console.gate)
		b.Flush(t.Context())
		if console.chunks != 1 || console.messages != "not waiting for console, which will lack the last output\nthe verdict\n" {
			t.Errorf("%+v", console)
		}
	})
}
