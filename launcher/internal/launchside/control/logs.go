package control

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/common/tty"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

const (
	// attachBytes is how much earlier output attach shows on a terminal.
	attachBytes = 16 << 10
	// tailBytes is how much of the end --tail reads at first.
	tailBytes = 256 << 10

	exitInterrupted = 130
)

// A replay shows a job's chunks with the code of a foreground job's console.
type replay struct {
	Command
	readers []event.Reader
	shown   func(rank int) bool
	// stamped says that lines start with their time, which is that of the current chunk.
	stamped bool
	now     atomic.Int64
	// err is the first failure to write.
	err error
}

func (c Command) newReplay(r record.Record) *replay {
	p := &replay{Command: c, stamped: c.Timestamps}
	look := output.Config{Prefix: r.Look.Prefix, Timestamps: c.Timestamps || r.Look.Timestamps, Environ: c.Environ,
		Now: func() time.Time { return time.UnixMilli(p.now.Load()) }}
	p.shown = output.Config{ShowRanks: cmp.Or(c.Ranks, r.Look.ShowRanks)}.Shown()
	p.readers = output.Console{Config: look, Stdout: c.Stdout, Stderr: c.Stderr, Failed: func(err error) { p.err = cmp.Or(p.err, err) }}.Readers()
	return p
}

// wants applies --rank and --since.
func (p *replay) wants(c record.Chunk) bool {
	switch s := c.Stamp; {
	case s == nil || s.Last:
		return true
	case s.Time < p.Since.UnixMilli():
		return false
	case s.Process == 0 || s.Service != "":
		return p.Ranks == ""
	default:
		return p.shown(s.Rank)
	}
}

func (p *replay) show(c record.Chunk) error {
	s := c.Stamp
	switch {
	case !p.wants(c):
	case s == nil:
		p.endLines()
		to := p.Stdout
		if c.Stderr {
			to = p.Stderr
		}
		_, err := to.Write(c.Data)
		return err
	case s.Last && s.Process == 0:
		p.endLines()
	case s.Last:
		p.pass(event.OutputEnded{Source: sourceOf(s)})
	case s.Process == 0 && p.stamped:
		p.pass(event.ToolOutput{Text: string(output.AppendRows(nil, time.UnixMilli(s.Time).Format(time.ANSIC+" "), '\n', c.Data))})
	case s.Process == 0:
		p.pass(event.ToolOutput{Text: string(c.Data)})
	default:
		p.now.Store(s.Time)
		p.pass(event.Output{Source: sourceOf(s), Stderr: c.Stderr, Data: c.Data})
	}
	return p.err
}

func (p *replay) pass(e event.Event) {
	for _, r := range p.readers {
		if r.Wants(e) {
			r.Read(e)
		}
	}
}

// endLines prints the lines that the ranks have left unfinished.
func (p *replay) endLines() {
	for _, r := range p.readers {
		r.Read(event.Dropped{})
	}
}

// play shows what q asks for. On a terminal, Ctrl-C ends it with the cursor below the bars.
func (p *replay) play(ctx context.Context, r record.Record, q request) (last reply, err error) {
	if tty.Of(p.Stdout) != nil && q.Follow && !signal.Ignored(os.Interrupt) {
		var stop func()
		ctx, stop = signal.NotifyContext(ctx, os.Interrupt)
		defer stop()
		defer context.AfterFunc(ctx, stop)() // A second Ctrl-C ends a write that is stuck.
	}
	c := p.Command
	c.output = p.show
	if q.Follow {
		last, err = c.follow(ctx, r, q)
	} else {
		last, err = c.askOnce(ctx, r, q)
	}
	p.endLines()
	if ctx.Err() != nil {
		return last, errInterrupted
	}
	return last, cmp.Or(err, p.err)
}

var errInterrupted = errors.New("interrupted")

// tail shows the last lines, and returns the position after them. It reads ever more of
// the log's end, until that has enough lines or is the whole.
func (p *replay) tail(ctx context.Context, r record.Record, lines int) (last reply, next int64, err error) {
	for window, before := int64(tailBytes), int64(-1); ; window *= 16 {
		var chunks []record.Chunk
		first := int64(-1)
		c := p.Command
		c.output = func(chunk record.Chunk) error {
			if first < 0 {
				first = chunk.Next
			}
			next = chunk.Next
			if p.wants(chunk) {
				chunks = append(chunks, chunk)
			}
			return nil
		}
		last, err = c.askOnce(ctx, r, request{Question: askLogs, Last: window})
		if err != nil {
			return last, 0, err
		}
		if enough := keepLastLines(chunks, lines); enough || first == before || next <= window {
			for _, chunk := range chunks {
				if len(chunk.Data) > 0 || chunk.Stamp != nil {
					err = cmp.Or(err, p.show(chunk))
				}
			}
			return last, next, err
		}
		before = first
	}
}

// keepLastLines cuts the chunks' data down to so many lines, and reports whether there were
// more. A line may lie in several chunks, with other ranks' between them.
func keepLastLines(chunks []record.Chunk, lines int) (more bool) {
	type stream struct {
		process int
		stderr  bool
	}
	// keeping says, for each stream, whether the earliest line that has been seen stays.
	keeping := map[stream]bool{}
	for i, c := range slices.Backward(chunks) {
		s := stream{stderr: c.Stderr}
		if c.Stamp != nil {
			s.process = c.Stamp.Process
		}
		cut := len(c.Data)
		for cut > 0 {
			keep, seen := keeping[s]
			if !seen || c.Data[cut-1] == '\n' {
				keep, lines = lines > 0, lines-1
				keeping[s] = keep
			}
			if !keep {
				break
			}
			cut = bytes.LastIndexByte(c.Data[:cut-1], '\n') + 1
		}
		chunks[i].Data = c.Data[cut:]
	}
	return lines < 0
}

// checkLogOptions refuses what a job's log cannot answer.
func (c Command) checkLogOptions(r record.Record) error {
	if r.Version == 1 && (c.Ranks != "" || c.Timestamps || !c.Since.IsZero()) {
		return fmt.Errorf("%s: an older gorun ran it, and kept no ranks or times for --rank, --since or --timestamps", r.Title())
	}
	return nil
}

func (c Command) logs(ctx context.Context, r record.Record) error {
	p := c.newReplay(r)
	q := request{Question: askLogs, Follow: c.Follow}
	var last reply
	var err error
	if c.Tail != nil {
		last, q.From, err = p.tail(ctx, r, *c.Tail)
	}
	if err == nil && (c.Tail == nil || c.Follow) {
		last, err = p.play(ctx, r, q)
	}
	p.endLines()
	switch {
	case err != nil:
	case !last.Done && (r.Copy || !last.Job.Detached && (r.Version == 1 || r.Transient || last.Job.State == record.Ended)):
		err = notRunning(last.Job)
	case last.Job.State == record.Stale || last.Job.State == record.Unreachable:
		c.Log.Warn().Msgf("%s: %v", r.Title(), notRunning(last.Job))
	default:
		c.warnOfLostOutput(last.Job)
		c.warnOfAbsentRanks(last.Job, p.shown)
	}
	return cmp.Or(err, p.err)
}

func (c Command) warnOfAbsentRanks(job *record.Job, shown func(int) bool) {
	for rank := range job.Size {
		if shown(rank) {
			return
		}
	}
	if c.Ranks != "" && job.Size > 0 {
		c.Log.Warn().Msgf("--rank %s: the highest rank of %s is %d", c.Ranks, job.Title(), job.Size-1)
	}
}

func (c Command) attach(ctx context.Context, r record.Record) (int, error) {
	q := request{Question: askLogs, Follow: true}
	if tty.Of(c.Stdout) != nil {
		q.Last = attachBytes
		if !r.Over() {
			c.Log.Info().Msgf("attached to %s; Ctrl-C leaves it running", r.Title())
		}
	}
	last, err := c.newReplay(r).play(ctx, r, q)
	if err != nil {
		return 0, err
	}
	c.warnOfLostOutput(last.Job)
	return statusOf(last.Job)
}

func (c Command) warnOfLostOutput(job *record.Job) {
	if job.LogIncomplete {
		c.Log.Warn().Msgf("%s: %s", job.Title(), logIncomplete)
	}
}
