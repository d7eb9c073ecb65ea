package watch

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/capability/inspect"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/launchside/diagnose"
)

// noticeHangs takes the ranks' pulses until ctx ends, and says when they stand still.
func (w *Watcher) noticeHangs(ctx context.Context) {
	stillness, hosts := diagnose.Stillness{Least: w.hangNotice}, 0
	for last := time.Now(); ; {
		planned := pause(w.hangNotice, stillness.Suspect(), hosts)
		if !interrupt.Sleep(ctx, planned) {
			return
		}
		s, now := w.ask(ctx, inspect.Request{}), time.Now()
		// Any more time than this has passed with the whole job suspended.
		elapsed := min(now.Sub(last), planned+2*inspect.Patience)
		last, hosts = now, s.hosts
		change, news := stillness.Observe(elapsed, s.ranks)
		switch {
		case !news || ctx.Err() != nil:
		case change.Resumed:
			w.job.Log.Info().Msgf("the job has moved again, after %v", change.For.Round(time.Second))
		default:
			if stacks := w.Stacks(ctx); ctx.Err() == nil {
				text := notice(change, stacks)
				w.job.Log.Warn().Msg(text)
				w.job.Bus.Publish(event.StoodStill{Notice: text})
			}
		}
	}
}

// pause returns how long to wait for the next pulse. A job that seems to stand still
// is looked at more often, so that a brief movement is not missed. A large one is
// looked at less often, as each host costs the launcher a message.
func pause(least time.Duration, suspect bool, hosts int) time.Duration {
	const hostsPerPause = 128
	d := min(max(least/20, 50*time.Millisecond), 3*time.Second)
	if suspect {
		d = d * 2 / 3
	}
	d *= time.Duration(1 + hosts/hostsPerPause)
	// A fixed pause could fall into step with the job, and always find it at one place.
	return d/2 + rand.N(d)
}

func notice(c diagnose.Change, stacks diagnose.Stacks) string {
	text := fmt.Sprintf("the job has stood still for %v", c.For.Round(time.Second))
	if c.Usual >= time.Second {
		text += fmt.Sprintf("; its longest pause so far was %v", c.Usual.Round(time.Second))
	}
	return text + indented(stacks.Verdict()) + "\n  It is left running. \"gorun job stacks\" shows every thread."
}

// indented puts each line on a new one, under a heading.
func indented(text string) string { return strings.ReplaceAll("\n"+text, "\n", "\n    ") }
